"""The layers as a picture, with the first failing one marked."""

from typing import NamedTuple

from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.receipts import DiagnosisReceipt
from runbook_lib.report.markup import COLOURS, View
from runbook_lib.report.words import Tone, basis_of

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
