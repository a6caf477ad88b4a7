"""Numbers, times and notes as a reader wants them."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rich.filesize import decimal

from runbook_lib.gate.reasons import ReasonReceipt
from runbook_lib.gate.vocabulary import RESOLVED, Layer, State
from runbook_lib.incident.receipts import DiagnosisReceipt

Tone = Literal["good", "warn", "bad", "plain", "wait"]

BASES = {
    "observed": "observed in the install",
    "suspected": "suspected from the files, not certain",
    "asserted": "asserted by the operator, not observed",
}
GATEWAY = {
    "not_running": "The plan found no gateway running.",
    "left_running": "The plan leaves the gateway running.",
    "stopped_and_restarted": "The plan stops the gateway service, and starts it again afterwards.",
    "in_the_way": "A running gateway is in the way, and has to be stopped by hand.",
}

_OUTSIDE = "This is a drill: commands at your own terminal would see your real install, not this one."
_UNITS = ((86_400, "d"), (3_600, "h"), (60, "min"), (1, "s"))
_BAD = (State.OVER_SCOPED, State.RESET_PLAN_BLOCKED, State.WORKSPACE_UNPROTECTED, State.MEMORY_UNVERIFIED)


def size(amount: int) -> str:
    return decimal(amount)


def count(amount: int, one: str, many: str = "") -> str:
    return f"{amount:,} {one if amount == 1 else many or one + 's'}"


def duration(seconds: float) -> str:
    """The two largest units, such as `3 min 20 s`."""
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f} s"
    whole = round(seconds)
    place = next(place for place, (length, _) in enumerate(_UNITS) if whole >= length)
    parts = []
    for length, unit in _UNITS[place : place + 2]:
        amount, whole = divmod(whole, length)
        parts += [f"{amount:,} {unit}"] if amount else []
    return " ".join(parts)


def lower_first(text: str) -> str:
    return text[0].lower() + text[1:]


def tone_of(state: State) -> Tone:
    return "good" if state in RESOLVED else "bad" if state in _BAD else "warn"


def basis_of(diagnosis: DiagnosisReceipt) -> str:
    """A key of BASES. A layer whose faults are all suspicions has not been seen to fail."""
    certain = [f.certain for f in diagnosis.findings if f.layer is diagnosis.layer and f.severity == "fault"]
    return "suspected" if certain and not any(certain) and diagnosis.layer is not Layer.NONE else diagnosis.basis


def in_a_drill(step: str) -> str:
    """A next step for someone whose terminal is outside the sandbox, less the command that stands for a stage."""
    return f"{step.partition(' At a terminal: ')[0]} {_OUTSIDE}"


def sentence(note: ReasonReceipt) -> str:
    """A note's words, with its subject and amount."""
    about = [f"`{note.subject}`"] if note.subject else []
    if note.amount is not None:
        counted = count(note.amount, note.unit.removesuffix("s"), note.unit) if note.unit else f"{note.amount:,}"
        about.append(size(note.amount) if note.unit == "bytes" else counted)
    return f"{note.text.removesuffix('.')} ({', '.join(about)})." if about else note.text


def sentences(notes: Sequence[ReasonReceipt]) -> list[str]:
    """Notes that differ only in their subject become one sentence, unless each has an amount of its own."""
    alike: dict[object, list[ReasonReceipt]] = {}
    for place, note in enumerate(notes):
        alike.setdefault(note.text if note.amount is None else place, []).append(note)
    return [sentence(group[0].model_copy(update={"subject": _subjects(group)})) for group in alike.values()]


def _subjects(notes: Sequence[ReasonReceipt]) -> str:
    return "`, `".join(dict.fromkeys(note.subject for note in notes if note.subject))


COLOURS = {"good": "46,160,67", "warn": "210,140,0", "bad": "229,72,77", "plain": "128,128,128"}
CODE = re.compile(r"`([^`]+)`")


class Verbatim(str):
    """What a person typed, or a folder's name. In any other string, backticks mark code."""


@dataclass(frozen=True)
class View:
    html: str
    text: str

    def _repr_html_(self) -> str:
        # The classes keep MathJax from typesetting whatever stands between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.html}</div>'

    def __repr__(self) -> str:
        return self.text


def inline(text: str) -> str:
    """Escaped text, with `code` set as code."""
    escaped = html.escape(text, quote=False)
    return escaped if isinstance(text, Verbatim) else CODE.sub(r"<code>\1</code>", escaped)


def box(content: str, tone: str) -> str:
    colour = COLOURS[tone]
    style = f"border-left:6px solid rgb({colour});background:rgba({colour},0.12);padding:10px 14px;margin:6px 0"
    return f'<div style="{style};max-width:62em;line-height:1.5">{content}</div>'
