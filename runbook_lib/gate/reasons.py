"""A reason says why: a stable code, fixed words, and the next step. Findings are reasons about a layer."""

from collections.abc import Collection, Iterable
from typing import Literal, LiteralString, Self

from pydantic import BaseModel, ConfigDict

from runbook_lib.gate.vocabulary import Layer


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class ReasonReceipt(Model):
    """The shareable part of a reason."""

    code: str
    text: str
    next: str = ""  # `{id}` stands for the incident
    subject: str = ""  # a role such as `<workspace 2>`, never a path or a name
    amount: int | None = None
    unit: str = ""  # of the amount: `files`, `bytes`, `chats`


class Option(Model):
    """A choice that is on offer, and the parts of a request that would make it."""

    label: str
    request: dict[str, str]

    def __hash__(self) -> int:
        return hash(self.label)


class Reason(ReasonReceipt):
    detail: str = ""  # private: paths, names and tool output
    options: tuple[Option, ...] = ()  # private too

    def about(self, subject: str = "", detail: object = "", *, amount: int | None = None) -> Self:
        return self.model_copy(update={"subject": subject, "detail": str(detail), "amount": amount})

    def listing(self, items: Collection[str], subject: str = "") -> Self:
        """How many there are may be shared; which they are is private."""
        return self.about(subject, "\n".join(items), amount=len(items))

    def offering(self, options: Iterable[Option]) -> Self:
        offered = tuple(options)
        lines = filter(None, (self.detail, *(option.label for option in offered)))
        return self.but(options=offered, detail="\n".join(lines))


def reason(code: LiteralString, text: LiteralString, next: LiteralString = "", *, unit: LiteralString = "") -> Reason:
    """Declare a reason. Its words are literals, so that nothing private can get into them."""
    return Reason.model_construct(code=code, text=text, next=next, unit=unit)


class FindingReceipt(ReasonReceipt):
    layer: Layer
    severity: Literal["fault", "notice"]
    certain: bool  # otherwise a suspicion
    action: str | None  # the narrowest one that can fix it, if any does


class Finding(FindingReceipt, Reason):
    agent: str | None = None  # private, like `paths`
    paths: tuple[str, ...] = ()
    setting: str = ""  # KEY=JSON, as --set takes it, where that one change is the remedy
    quotes: tuple[str, ...] = ()  # the lines of notes or chats that it is about
