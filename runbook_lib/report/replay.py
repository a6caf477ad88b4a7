"""Does the result that a folder of receipts states follow from them? No I/O.

Receipts are not signed: this finds what is missing or inconsistent, not a forgery that is consistent throughout.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from runbook_lib.gate.rules import Rule
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.assessment import Assessment, assess
from runbook_lib.incident.publish import SECTION_FILES, Folder, Published

CLOCK_SLACK = timedelta(seconds=2)  # some times are rounded, and clocks get adjusted

_RESTS_ON = {
    "plan": ("diagnosis",),
    "backup": ("diagnosis", "plan"),
    "approval": ("diagnosis", "plan"),
    "execution": ("diagnosis", "plan", "backup", "approval"),
    "verification": ("execution",),
    "undos": ("execution",),
}
_OPENING, _STATEMENT = "the opening of the incident", "the statement of the result"
_START, _END = "the start of the action", "the end of the action"
_ORDER = (
    ("the opening snapshot", "the plan"),
    ("the plan", _START),
    ("the backup", _END),  # it is taken again if an action is resumed before its first step
    ("the approval", "the use of the approval"),
    ("the approval", _START),
    ("the use of the approval", _END),
    (_START, _END),
    (_END, "the verification"),
    (_START, "the first undo"),
)


class Flaw(NamedTuple):
    code: str
    text: str


class Replay(NamedTuple):
    receipts: Published
    found: Assessment  # what the gate says of them, at the time when the result was stated
    flaws: list[Flaw]


def replay(folder: Folder) -> Replay:
    receipts = folder.receipts
    found = assess(receipts, receipts.stated_at)
    flaws = [Flaw("foreign_receipt", f"{name} belongs to another incident.") for name in folder.foreign]
    flaws += [Flaw("missing_receipt", text) for text in _missing(folder)]
    if found.state is not receipts.state:
        flaws.append(Flaw("state_differs", f"The stated result is {receipts.state}; the receipts give {found.state}."))
    elif found.reasons != list(receipts.reasons):
        flaws.append(Flaw("reasons_differ", "The stated reasons are not those that the receipts give."))
    flaws += [Flaw("inconsistent", text) for text in _contradictions(receipts, found)]
    flaws += [Flaw("out_of_order", text) for text in _disorder(receipts)]
    return Replay(receipts, found, flaws)


def _missing(folder: Folder) -> Iterator[str]:
    receipts = folder.receipts
    needed = {section for later, earlier in _RESTS_ON.items() if getattr(receipts, later) for section in earlier}
    last_runs = {f"{step.name}.json": step for step in receipts.timeline}
    ran = {name for name, step in last_runs.items() if step.finished_at and not step.error}
    for section, name in SECTION_FILES.items():
        if getattr(receipts, section) or name in folder.foreign:
            continue
        if section in needed:
            yield f"{name} is missing, though a later receipt rests on it."
        elif name in ran and section in ("diagnosis", "execution", "verification") and not receipts.undos:
            yield f"{name} is missing, though its stage ran to the end."


def _contradictions(receipts: Published, found: Assessment) -> Iterator[str]:
    diagnosis, plan, backup = receipts.diagnosis, receipts.plan, receipts.backup
    approval, execution, verification = receipts.approval, receipts.execution, receipts.verification
    if diagnosis and diagnosis.basis == "observed" and diagnosis.layer not in (None, Layer.NONE):
        faults = {finding.layer for finding in diagnosis.findings if finding.severity == "fault"}
        if diagnosis.layer not in faults:
            yield "The layer is called observed, but no finding is a fault in it."
    if backup and found.evidence.backup_verified:
        if not backup.snapshot:
            yield "The backup is called verified, but there is no snapshot."
        if any(row.in_snapshot < row.files for row in backup.coverage):
            yield "The backup is called verified, but it lacks files of one layer."
    if not execution:
        return
    if not (found.evidence.approved and found.verdict.rule > Rule.NOT_EXECUTED):
        yield f"The action ran, though these receipts stop at {found.state}."
    if approval and not approval.spent_at:
        yield "The action ran, but the approval was never used."
    if execution.finished_at and any(not step.finished_at for step in execution.journal[-1:]):
        yield "The action is called finished, but its last step is not."
    if plan and execution.removed_files.keys() - {target.role for target in plan.targets}:
        yield "Files were removed from a target that is not in the plan."
    # Only a change of config can change how many agents there are.
    same_agents = diagnosis and diagnosis.layer in (Layer.SESSION, Layer.INDEX, Layer.WORKSPACE)
    if verification and diagnosis and same_agents and verification.agents < diagnosis.agents:
        yield "Fewer agents were verified than were diagnosed."


def _disorder(receipts: Published) -> Iterator[str]:
    times = {name: time for name, time in _moments(receipts) if time}
    pairs = [*_ORDER, *((_OPENING, name) for name in times), *((name, _STATEMENT) for name in times)]
    times |= {_OPENING: receipts.opened_at, _STATEMENT: receipts.stated_at}
    for first, second in (*pairs, (_OPENING, _STATEMENT)):
        if first in times and second in times and times[first] - times[second] > CLOCK_SLACK:
            yield f"{second.capitalize()} is dated before {first}."
    approval, execution = receipts.approval, receipts.execution
    if approval and execution and execution.started_at - approval.expires_at > CLOCK_SLACK:
        yield "The action started after the approval had expired."
    steps = (*receipts.timeline, *(execution.journal if execution else ()))
    periods = [(s.started_at, s.finished_at) for s in steps] + [(u.started_at, u.finished_at) for u in receipts.undos]
    if any(end and start - end > CLOCK_SLACK for start, end in periods):
        yield "A step ends before it starts."


def _moments(receipts: Published) -> Iterator[tuple[str, datetime | None]]:
    if receipts.timeline:
        yield "the first stage", min(step.started_at for step in receipts.timeline)
        yield "the last stage", max(step.finished_at or step.started_at for step in receipts.timeline)
    if receipts.diagnosis:
        yield "the opening snapshot", receipts.diagnosis.opening_snapshot.taken_at
    if receipts.plan:
        yield "the plan", receipts.plan.made_at
    if receipts.backup and receipts.backup.snapshot:
        yield "the backup", receipts.backup.snapshot.taken_at
    if receipts.approval:
        yield "the approval", receipts.approval.at
        yield "the use of the approval", receipts.approval.spent_at
    if receipts.execution:
        yield _START, receipts.execution.started_at
        yield _END, receipts.execution.finished_at
    if receipts.verification:
        yield "the verification", receipts.verification.at
    if receipts.undos:
        yield "the first undo", receipts.undos[0].started_at
