"""States, reasons, numbers and times as a reader wants them, and the scraps of HTML that a notebook shows them in."""

import html
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rich.filesize import decimal

from runbook_lib.gate.reasons import ReasonReceipt
from runbook_lib.gate.rules import Rule, Verdict
from runbook_lib.gate.vocabulary import ACTIONS, Layer, State
from runbook_lib.incident import assessment
from runbook_lib.incident.receipts import DiagnosisReceipt, Receipts

Tone = Literal["good", "warn", "bad", "plain", "wait"]  # `wait` is ordinary progress


class Mark(NamedTuple):
    """A result: always words, with colour only to help."""

    word: str
    tone: Tone


class Verbatim(str):
    """What a person typed, or a folder's name. In any other string, backticks mark code."""


LAYERS = {
    Layer.SESSION: "the chat",
    Layer.INDEX: "the search index",
    Layer.WORKSPACE: "the memory files",
    Layer.CREDENTIALS: "the keys and logins",
    Layer.CONFIG: "the config",
    Layer.STATE: "the databases",
}
BASES = {
    "observed": "the install shows it",
    "suspected": "the files point to it, but do not prove it",
    "asserted": "the operator said so, and the files do not show it",
}
CHECKS = {
    "config_valid": "OpenClaw accepts its config",
    "memory_files_verified": "The memory files hold what they should",
    "index_ready": "The search index is up to date",
    "canary_found": "Search finds a test phrase",
    "outcome_verified": "The complaint is gone, and the agent works",
}
GATEWAY = {
    "not_running": "The plan found no gateway running.",
    "left_running": "The plan leaves the gateway running.",
    "stopped_and_restarted": "The plan stops the gateway service, and starts it again afterwards.",
    "in_the_way": "A running gateway is in the way, and has to be stopped by hand.",
}
STATES = {
    State.NO_INCIDENT: Mark("No fault found", "good"),
    State.UNCERTAIN: Mark("It is not clear what to do", "warn"),
    State.OVER_SCOPED: Mark("Refused: the action does not fit the fault", "bad"),
    State.DRY_RUN_REQUIRED: Mark("Not planned yet", "wait"),
    State.RESET_PLAN_BLOCKED: Mark("The plan is blocked", "bad"),
    State.BACKUP_UNVERIFIED: Mark("The backup is not proven", "bad"),
    State.WORKSPACE_UNPROTECTED: Mark("The backup lacks the memory files", "bad"),
    State.APPROVAL_REQUIRED: Mark("Waiting for a decision", "wait"),
    State.READY_TO_RESET: Mark("Approved, and ready to reset", "wait"),
    State.READY_TO_REPAIR: Mark("Approved, and ready to repair", "wait"),
    State.MEMORY_UNVERIFIED: Mark("Recovery is not proven", "bad"),
    State.VERIFIED_RESET: Mark("Reset and verified", "good"),
    State.VERIFIED_REPAIR: Mark("Repaired and verified", "good"),
}
# One state can stand for both a failure and a step that is merely still to come. The first reason tells them apart.
_BY_REASON = {
    **dict.fromkeys(("fact_near_match", "wrong_fact_near_match"), Mark("Not found as it was typed", "warn")),
    assessment.NOT_DIAGNOSED.code: Mark("Not diagnosed yet", "wait"),
    assessment.BACKUP_OUTDATED.code: Mark("The new plan needs a new backup", "wait"),
    assessment.CLOSED.code: Mark("Closed, with no proven recovery", "plain"),
    assessment.REJECTED.code: Mark("The plan was rejected", "plain"),
    assessment.REVOKED.code: Mark("The approval was withdrawn", "plain"),
    assessment.EXPIRED.code: Mark("The approval has expired", "warn"),
    assessment.UNFINISHED.code: Mark("The action has not finished", "bad"),
    assessment.NOT_CHECKED.code: Mark("Done, and not checked yet", "wait"),
    assessment.UNDONE.code: Mark("The action was undone", "plain"),
    assessment.UNDO_UNFINISHED.code: Mark("The undo has not finished", "bad"),
}

_UNITS = ((86_400, "d"), (3_600, "h"), (60, "min"), (1, "s"))


def standing(receipts: Receipts, found: assessment.Assessment) -> Mark:
    """Where an incident stands, in a few plain words."""
    reason = assessment.REJECTED.code if receipts.rejected else found.reasons[0]
    if reason not in _BY_REASON and found.verdict.rule is Rule.NO_BACKUP and not receipts.backup:
        return Mark("Planned, and not backed up yet", "wait")
    return state_in_words(found.state, reason)


def state_in_words(state: State, reason: str) -> Mark:
    return _BY_REASON.get(reason, STATES[state])


def failed_checks(verdict: Verdict) -> list[str]:
    return [f"{words} (`{check}`)" for check, words in CHECKS.items() if f"not_{check}" in verdict.reasons]


def basis_of(diagnosis: DiagnosisReceipt) -> str:
    """A key of BASES. A layer whose faults are all suspicions has not been seen to fail."""
    certain = [f.certain for f in diagnosis.findings if f.layer is diagnosis.layer and f.severity == "fault"]
    return "suspected" if certain and not any(certain) and diagnosis.layer is not Layer.NONE else diagnosis.basis


def is_wish(diagnosis: DiagnosisReceipt | None) -> bool:
    """Nobody has seen or claimed a fault: the operator only asked for an action that needs none."""
    if not diagnosis or diagnosis.basis != "asserted" or diagnosis.symptom or not diagnosis.layer:
        return False
    action = ACTIONS.get(diagnosis.action or "")
    # A restore is as often a move to another machine as a repair.
    return bool(
        action and (action.by_choice or diagnosis.action == "restore") and diagnosis.layer in action.permitted_by
    )


def sentence(reason: ReasonReceipt) -> str:
    """A reason's words, with its subject and amount."""
    return _said_once([reason])


def sentences(reasons: Iterable[ReasonReceipt]) -> list[str]:
    """Reasons with the same words are said once, with the subject and the amount of each."""
    alike: dict[str, list[ReasonReceipt]] = {}
    for reason in reasons:
        alike.setdefault(reason.text, []).append(reason)
    return [_said_once(group) for group in alike.values()]


def _said_once(reasons: Sequence[ReasonReceipt]) -> str:
    particulars = dict.fromkeys(filter(None, map(_particulars, reasons)))
    separator = ", " if all(reason.amount is None for reason in reasons) else "; "
    text = reasons[0].text
    return f"{text.removesuffix('.')} ({separator.join(particulars)})." if particulars else text


def _particulars(reason: ReasonReceipt) -> str:
    about = [f"`{reason.subject}`"] if reason.subject else []
    if reason.amount is not None:
        unit = reason.unit
        counted = count(reason.amount, unit.removesuffix("s"), unit) if unit else f"{reason.amount:,}"
        about.append(size(reason.amount) if unit == "bytes" else counted)
    return ", ".join(about)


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
        if amount:
            parts.append(f"{amount:,} {unit}")
    return " ".join(parts)


def listed(items: Iterable[str], last: str = "and") -> str:
    """As in `one, two and three`."""
    *others, final = items
    return f"{', '.join(others)} {last} {final}" if others else final


def lower_first(text: str) -> str:
    return text[0].lower() + text[1:]


def upper_first(text: str) -> str:
    return text[0].upper() + text[1:]


# JupyterLab strips style sheets from a saved output, so every style is inline. The tints suit either theme.
COLOURS = {"good": "46,160,67", "warn": "210,140,0", "bad": "229,72,77", "plain": "128,128,128", "wait": "56,132,232"}
CODE = re.compile(r"`([^`]+)`")


@dataclass(frozen=True)
class View:
    html: str
    text: str

    def _repr_html_(self) -> str:
        # The classes keep MathJax from typesetting whatever stands between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.html}</div>'

    def __repr__(self) -> str:
        return self.text


def inline(text: str | Mark) -> str:
    """Escaped text, with `code` set as code."""
    if isinstance(text, Mark):
        style = f"padding:1px 7px;border-radius:4px;background:rgba({COLOURS[text.tone]},0.22)"
        return f'<b style="{style};white-space:nowrap">{html.escape(text.word)}</b>'
    escaped = html.escape(text, quote=False)
    return escaped if isinstance(text, Verbatim) else CODE.sub(r"<code>\1</code>", escaped)


def box(content: str, tone: str) -> str:
    colour = COLOURS[tone]
    style = f"border-left:6px solid rgb({colour});background:rgba({colour},0.12);padding:10px 14px;margin:6px 0"
    return f'<div style="{style};max-width:62em;line-height:1.5">{content}</div>'


def paragraph(text: str) -> View:
    return View(f'<div style="margin:4px 0;line-height:1.5">{inline(text)}</div>', text)


def stack(views: Iterable[View]) -> View:
    parts = list(views)
    return View("".join(part.html for part in parts), "\n".join(part.text for part in parts))
