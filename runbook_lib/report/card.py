"""The state card: where the gate stands, why, and the next step. Stages, cases and lessons all show this one."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from runbook_lib.gate.rules import Evidence, Verdict, judge
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.assessment import assess
from runbook_lib.incident.receipts import DiagnosisReceipt, Receipts
from runbook_lib.report.words import COLOURS, Tone, View, basis_of, box, in_a_drill, inline, sentences, tone_of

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


_HOLDS = {
    Layer.SESSION: "the chat's own history",
    Layer.INDEX: "what search reads, derived from the Markdown",
    Layer.WORKSPACE: "the Markdown: the durable memory",
    Layer.CREDENTIALS: "keys and channel logins",
    Layer.CONFIG: "where everything is, and how to reach it",
    Layer.STATE: "the databases",
}


class _Band(NamedTuple):
    layer: Layer
    status: str
    tone: Tone
    first: bool = False


def layer_picture(diagnosis: DiagnosisReceipt) -> View:
    ending = {None: " The failing one is not known.", Layer.NONE: " None of them is named as failing."}
    caption = "Each layer rests on those below it." + ending.get(diagnosis.layer, "")
    bands = [_band(diagnosis, layer) for layer in _HOLDS]
    picture = "".join(_html(band, inset=8 * (len(bands) - n)) for n, band in enumerate(bands, 1))
    below = f'<div style="margin-top:6px;text-align:center">{caption}</div>'
    lines = [f"{'>' if band.first else ' '} {band.layer:<12}{band.status}" for band in bands]
    return View(f'<div style="max-width:780px;line-height:1.4">{picture}{below}</div>', "\n".join([*lines, caption]))


def _band(diagnosis: DiagnosisReceipt, layer: Layer) -> _Band:
    findings = [finding for finding in diagnosis.findings if finding.layer is layer]
    faults = [finding for finding in findings if finding.severity == "fault"]
    if layer is diagnosis.layer:
        return _Band(layer, f"first failing layer ({basis_of(diagnosis)})", "bad", first=True)
    if faults:
        return _Band(layer, "fault found" if any(fault.certain for fault in faults) else "fault suspected", "warn")
    if layer in (Layer.SESSION, Layer.CREDENTIALS):
        return _Band(layer, "files cannot tell", "plain")
    depth = list(Layer).index
    # A deeper fault, or one that fits no layer, can hide this layer's own.
    hiding = (f for f in diagnosis.findings if f.layer is Layer.NONE or (f.action and depth(f.layer) > depth(layer)))
    if any(finding.severity == "fault" for finding in hiding):
        return _Band(layer, "not settled", "plain")
    return _Band(layer, "no fault; see the notice" if findings else "no fault found", "good")


def _html(band: _Band, inset: int) -> str:
    colour = COLOURS[band.tone]
    border = f"2px solid rgb({colour})" if band.first else f"1px solid rgba({colour},0.5)"
    tint = f"rgba({colour},{0.22 if band.first else 0.1})"
    status = f"<b>&#9664; {band.status}</b>" if band.first else band.status
    return (
        f'<div style="display:flex;flex-wrap:wrap;margin:3px {inset}px;padding:6px 12px;border-radius:5px;'
        f'border:{border};background-color:{tint}">'
        f'<b style="width:7.5em">{band.layer}</b><span style="flex:1">{_HOLDS[band.layer]}</span>'
        f'<span style="margin-left:12px">{status}</span></div>'
    )
