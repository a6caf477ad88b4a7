"""The state card and the picture of the layers. Stages, cases and lessons all show this one card."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from runbook_lib.gate.rules import Evidence, Rule, Verdict, judge
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.assessment import assess
from runbook_lib.incident.receipts import DiagnosisReceipt, Receipts
from runbook_lib.report.words import (
    COLOURS,
    LAYERS,
    STATES,
    Mark,
    Tone,
    View,
    basis_of,
    box,
    failed_checks,
    inline,
    sentences,
    standing,
    upper_first,
)

# Each milestone, with the first rule that lies beyond it.
_MILESTONES = {
    "diagnosis": Rule.UNPLANNED,
    "plan": Rule.NO_BACKUP,
    "backup": Rule.UNAPPROVED,
    "approval": Rule.NOT_EXECUTED,
    "action": Rule.UNVERIFIED,
    "checks": Rule.VERIFIED,
}


def verdict_card(evidence: Evidence) -> View:
    verdict = judge(evidence)
    particulars = [f"Not shown: {check}." for check in failed_checks(verdict)]
    return _card(STATES[verdict.state], verdict, verdict.rule, particulars, verdict.next, _facts(evidence))


def state_card(receipts: Receipts, now: datetime) -> View:
    found = assess(receipts, now)
    headline, facts = standing(receipts, found), _facts(found.evidence)
    if diagnosis := receipts.diagnosis:
        facts.append(f"OpenClaw {diagnosis.version}{'' if diagnosis.version_tested else ', an untested version'}")
    facts.append(f"incident {receipts.incident}")
    particulars = [text for text in sentences(found.notes) if text != f"{headline.word}."]
    # The gate counts an action from its start. The reader counts it once it has ended, and for as long as it stands.
    unfinished = receipts.execution and (receipts.undone or not receipts.execution.finished_at)
    reached = Rule.NOT_EXECUTED if unfinished else found.verdict.rule
    return _card(headline, found.verdict, reached, particulars, found.next, facts)


def _facts(evidence: Evidence) -> list[str]:
    return [f"layer `{evidence.layer or 'unknown'}`", f"action `{evidence.action or 'none'}`"]


def _card(
    headline: Mark, verdict: Verdict, reached: Rule, particulars: Sequence[str], step: str, facts: Sequence[str]
) -> View:
    small_print = " · ".join([f"state `{verdict.state}`", *facts])
    parts = [
        f'<div style="font-size:1.3em;font-weight:bold">{headline.word}</div>',
        f"<div>{inline(verdict.meaning)}</div>",
    ]
    if particulars:
        parts.append(f'<ul style="margin:6px 0">{"".join(f"<li>{inline(line)}</li>" for line in particulars)}</ul>')
    if reached is not Rule.NOTHING_BROKEN:
        parts.append(f'<div style="margin:8px 0">{_track(reached, headline.tone)}</div>')
    parts.append(f"<div><b>Next:</b> {inline(step)}</div>")
    parts.append(f'<div style="opacity:0.75;font-size:0.9em;margin-top:4px">{inline(small_print)}</div>')
    lines = [f"{headline.word}. {verdict.meaning}", *(f"  - {line}" for line in particulars), f"Next: {step}"]
    return View(box("".join(parts), headline.tone), "\n".join([*lines, small_print]))


def _track(reached: Rule, tone: Tone) -> str:
    current = next((name for name, beyond in _MILESTONES.items() if reached < beyond), None)
    chips = []
    for name, beyond in _MILESTONES.items():
        mark, colour = ("✓ ", "good") if reached >= beyond else ("▶ ", tone) if name == current else ("", "plain")
        style = f"display:inline-block;padding:1px 9px;margin:2px 4px 2px 0;border:1px solid rgb({COLOURS[colour]})"
        chips.append(f'<span style="{style};border-radius:10px;opacity:{1 if mark else 0.6}">{mark}{name}</span>')
    return "".join(chips)


class _Band(NamedTuple):
    layer: Layer
    status: str
    tone: Tone
    first: bool = False


_FAILING = {"observed": "the fault is here", "suspected": "the fault is likely here", "asserted": "here, on your word"}


def layer_picture(diagnosis: DiagnosisReceipt) -> View:
    ending = {None: " The failing one is not known.", Layer.NONE: " None of them is named as failing."}
    caption = "Each layer rests on those below it." + ending.get(diagnosis.layer, "")
    bands = [_band(diagnosis, layer) for layer in LAYERS]
    picture = "".join(_html(band, inset=8 * (len(bands) - n)) for n, band in enumerate(bands, 1))
    below = f'<div style="margin-top:6px;text-align:center">{caption}</div>'
    lines = [f"{'>' if band.first else ' '} {band.layer:<12}{band.status}" for band in bands]
    return View(f'<div style="max-width:780px;line-height:1.4">{picture}{below}</div>', "\n".join([*lines, caption]))


def _band(diagnosis: DiagnosisReceipt, layer: Layer) -> _Band:
    findings = [finding for finding in diagnosis.findings if finding.layer is layer]
    faults = [finding for finding in findings if finding.severity == "fault"]
    if layer is diagnosis.layer:
        return _Band(layer, _FAILING[basis_of(diagnosis)], "bad", first=True)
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
        f'<span style="flex:1"><b>{upper_first(LAYERS[band.layer])}</b> <code>{band.layer}</code></span>'
        f'<span style="margin-left:12px">{status}</span></div>'
    )
