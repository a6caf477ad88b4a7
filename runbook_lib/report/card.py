"""The state card: where the gate stands, why, and the next step. Stages, cases and lessons all show this one."""

from collections.abc import Sequence
from datetime import datetime

from runbook_lib.gate.rules import Evidence, Verdict, judge
from runbook_lib.incident.assessment import assess
from runbook_lib.incident.receipts import Receipts
from runbook_lib.report.markup import COLOURS, View, box, inline
from runbook_lib.report.words import in_a_drill, sentences, tone_of

# Each milestone, with the first rule that lies beyond it.
_MILESTONES = {"layer": 3, "plan": 6, "backup": 8, "approval": 9, "action": 10, "checks": 11}


def verdict_card(evidence: Evidence) -> View:
    verdict = judge(evidence)
    return _card(evidence, verdict, [], verdict.next, "")


def state_card(receipts: Receipts, now: datetime) -> View:
    found = assess(receipts, now)
    context = f"incident {receipts.incident}"
    if diagnosis := receipts.diagnosis:
        untested = "" if diagnosis.version_tested else ", an untested version"
        context = f"{diagnosis.basis} · OpenClaw {diagnosis.version}{untested} · {context}"
    step = in_a_drill(found.next) if receipts.drill else found.next
    return _card(found.evidence, found.verdict, sentences(found.notes), step, context)


def _card(evidence: Evidence, verdict: Verdict, particulars: Sequence[str], step: str, context: str) -> View:
    facts = f"layer {evidence.layer or 'unknown'} · action {evidence.action or 'none'}"
    facts = " · ".join(filter(None, (f"rule {verdict.rule}", facts, context)))
    failed = [reason.removeprefix("not_") for reason in verdict.reasons[1:]]
    particulars = [*particulars, *([f"Not proven: {', '.join(f'`{check}`' for check in failed)}."] if failed else [])]
    tone = tone_of(verdict.state)
    items = "".join(f"<li>{inline(line)}</li>" for line in particulars)
    content = (
        f'<div style="font-size:1.3em;font-weight:bold">{verdict.state}</div>'
        f"<div>{inline(verdict.meaning)}</div>"
        + (f'<ul style="margin:6px 0">{items}</ul>' if items else "")
        + (f'<div style="margin:8px 0">{_track(verdict.rule, tone)}</div>' if verdict.rule else "")
        + f"<div><b>Next:</b> {inline(step)}</div>"
        f'<div style="opacity:0.7;font-size:0.9em;margin-top:4px">{inline(facts)}</div>'
    )
    lines = [f"{verdict.state}: {verdict.meaning}", *(f"  - {line}" for line in particulars), f"Next: {step}", facts]
    return View(box(content, tone), "\n".join(lines))


def _track(rule: int, tone: str) -> str:
    current = next((name for name, beyond in _MILESTONES.items() if rule < beyond), None)
    chips = []
    for name, beyond in _MILESTONES.items():
        mark, colour = ("✓ ", "good") if rule >= beyond else ("▶ ", tone) if name == current else ("", "plain")
        style = f"display:inline-block;padding:1px 9px;margin:2px 4px 2px 0;border:1px solid rgb({COLOURS[colour]})"
        chips.append(f'<span style="{style};border-radius:10px;opacity:{1 if mark else 0.6}">{mark}{name}</span>')
    return "".join(chips)
