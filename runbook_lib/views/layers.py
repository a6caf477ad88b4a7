"""The layers as a picture, with the first failing one marked."""

from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from runbook_lib.incident.receipts import DiagnosisReceipt
from runbook_lib.rules.vocabulary import Layer

_HOLDS = {
    Layer.SESSION: "the chat's own history",
    Layer.INDEX: "what search reads, derived from the Markdown",
    Layer.WORKSPACE: "the Markdown: the durable memory",
    Layer.CREDENTIALS: "keys and channel logins",
    Layer.CONFIG: "where everything is, and how to reach it",
    Layer.STATE: "the databases",
}
# Translucent tints under inherited text are readable in both themes.
_RED, _AMBER, _GREEN, _GREY = "220,60,50", "220,150,20", "50,160,90", "128,128,128"
_CAPTION = "Each layer rests on those below it."


class _Band(NamedTuple):
    layer: Layer
    status: str
    colour: str
    first: bool = False


@dataclass(frozen=True, repr=False)
class LayerPicture:
    bands: tuple[_Band, ...]
    caption: str

    def __repr__(self) -> str:
        lines = (f"{'>' if band.first else ' '} {band.layer:<12}{band.status}" for band in self.bands)
        return "\n".join((*lines, self.caption))

    def _repr_html_(self) -> str:
        bands = "".join(_html(band, inset=8 * (len(self.bands) - n)) for n, band in enumerate(self.bands, 1))
        caption = f'<div style="margin-top:6px;text-align:center">{escape(self.caption)}</div>'
        return f'<div style="max-width:780px;line-height:1.4">{bands}{caption}</div>'


def layer_picture(diagnosis: DiagnosisReceipt) -> LayerPicture:
    ending = {None: " The failing one is not known.", Layer.NONE: " None of them is failing."}
    return LayerPicture(tuple(_band(diagnosis, layer) for layer in _HOLDS), _CAPTION + ending.get(diagnosis.layer, ""))


def _band(diagnosis: DiagnosisReceipt, layer: Layer) -> _Band:
    findings = [finding for finding in diagnosis.findings if finding.layer is layer]
    faults = [finding for finding in findings if finding.severity == "fault"]
    if layer is diagnosis.layer:
        return _Band(layer, f"first failing layer ({diagnosis.basis})", _RED, first=True)
    if faults:
        return _Band(layer, "fault found" if any(fault.certain for fault in faults) else "fault suspected", _AMBER)
    if layer in (Layer.SESSION, Layer.CREDENTIALS):
        return _Band(layer, "files cannot tell", _GREY)
    depth = list(Layer).index
    # A deeper fault, or one that fits no layer, can hide this layer's own.
    hiding = (f for f in diagnosis.findings if f.layer is Layer.NONE or (f.action and depth(f.layer) > depth(layer)))
    if any(finding.severity == "fault" for finding in hiding):
        return _Band(layer, "not settled", _GREY)
    return _Band(layer, "no fault; see the notice" if findings else "no fault found", _GREEN)


def _html(band: _Band, inset: int) -> str:
    border = f"2px solid rgb({band.colour})" if band.first else f"1px solid rgba({band.colour},0.5)"
    tint = f"rgba({band.colour},{0.22 if band.first else 0.1})"
    status = f"<b>&#9664; {band.status}</b>" if band.first else band.status
    return (
        f'<div style="display:flex;flex-wrap:wrap;margin:3px {inset}px;padding:6px 12px;border-radius:5px;'
        f'border:{border};background-color:{tint}">'
        f'<b style="width:7.5em">{band.layer}</b><span style="flex:1">{escape(_HOLDS[band.layer])}</span>'
        f'<span style="margin-left:12px">{status}</span></div>'
    )
