"""Numbers, times and notes as a reader wants them."""

from datetime import UTC, datetime
from typing import Literal

from rich.filesize import decimal

from runbook_lib.rules.notes import NoteReceipt
from runbook_lib.rules.vocabulary import RESOLVED, State

Tone = Literal["good", "warn", "bad"]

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


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def tone_of(state: State) -> Tone:
    return "good" if state in RESOLVED else "bad" if state in _BAD else "warn"


def sentence(note: NoteReceipt) -> str:
    """A note's words, with its subject and amount."""
    about = [f"`{note.subject}`"] if note.subject else []
    if note.amount is not None:
        counted = count(note.amount, note.unit.removesuffix("s"), note.unit) if note.unit else f"{note.amount:,}"
        about.append(size(note.amount) if note.unit == "bytes" else counted)
    return f"{note.text.removesuffix('.')} ({', '.join(about)})." if about else note.text
