"""Finds report folders, and turns each into one row. A folder that cannot be trusted is named and left out."""

import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.incident.publish import FILE_MODELS, read_published
from runbook_lib.postmortem.check import Replay, replay
from runbook_lib.postmortem.timeline import seconds_waiting, spans_of
from runbook_lib.rules.choice import first_failing
from runbook_lib.rules.vocabulary import RESOLVED, VERIFIED

UNKNOWN = "unknown"


class Row(NamedTuple):
    """One incident: the columns of the table and of the CSV file."""

    incident: str
    install: str
    drill: bool
    opened_at: datetime
    stated_at: datetime
    version: str
    layer: str
    basis: str
    finding: str
    action: str
    state: str
    gate_rule: int
    reason: str
    resolved: bool
    executed: bool
    undone: bool
    seconds_to_verified: float | None
    seconds_waiting: float
    files_removed: int
    last_rehearsal: datetime | None
    folder: str


class LeftOut(NamedTuple):
    folder: str
    problem: str  # `damaged`, `does_not_follow`, `duplicate` or `unreadable`
    why: str


def gather(roots: Sequence[Path]) -> tuple[list[Row], list[LeftOut]]:
    """Of several copies of an incident, the one stated last counts."""
    if absent := [str(root) for root in roots if not root.is_dir()]:
        raise UsageError("no_such_folder", "There is no such folder.", "Name folders of reports.", detail=absent[0])
    rows: dict[tuple[str, str], Row] = {}
    left_out: list[LeftOut] = []
    for path, name in _report_folders(roots, left_out):
        row = _read(path, name)
        if isinstance(row, LeftOut):
            left_out.append(row)
            continue
        if other := rows.get((row.incident, row.install)):
            row, older = (row, other) if row.stated_at > other.stated_at else (other, row)
            left_out.append(LeftOut(older.folder, "duplicate", "A copy that is at least as new was counted."))
        rows[row.incident, row.install] = row
    return sorted(rows.values(), key=lambda row: (row.opened_at, row.incident)), left_out


def _report_folders(roots: Sequence[Path], left_out: list[LeftOut]) -> Iterator[tuple[str, str]]:
    """Each folder once, with a name that starts where the roots part: the path above that is private."""
    tops = [os.path.abspath(root) for root in roots]
    base = os.path.commonpath([os.path.dirname(top) for top in tops] or [os.sep])
    seen = set()

    def name_of(path: str) -> str:
        return os.fsencode(path.removeprefix(base).lstrip(os.sep)).decode(errors="replace")

    def unreadable(error: OSError) -> None:
        left_out.append(LeftOut(name_of(error.filename), "unreadable", "The folder cannot be listed."))

    for top in tops:
        for path, folders, files in os.walk(top, onerror=unreadable, followlinks=True):
            status = os.stat(path)
            if (identity := (status.st_dev, status.st_ino)) in seen:
                folders.clear()
                continue
            seen.add(identity)
            folders[:] = sorted(folder for folder in folders if not folder.startswith("."))
            if not FILE_MODELS.keys().isdisjoint(files) or (os.path.basename(path).startswith("inc-") and not folders):
                yield path, name_of(path)


def _read(path: str, name: str) -> Row | LeftOut:
    try:
        replayed = replay(read_published(path))
        if replayed.flaws:
            return LeftOut(name, "does_not_follow", " ".join(flaw.text for flaw in replayed.flaws[:2]))
        return _row(replayed, name)
    except RunbookError as error:
        return LeftOut(name, "damaged", error.message)
    except OverflowError:
        return LeftOut(name, "damaged", "A time is out of range.")


def _row(replayed: Replay, folder: str) -> Row:
    receipts, found = replayed.receipts, replayed.found
    diagnosis, execution = receipts.diagnosis, receipts.execution
    fault = first_failing([f for f in diagnosis.findings if f.layer is diagnosis.layer]) if diagnosis else None
    verified_at = receipts.verification.at if receipts.verification and found.state in VERIFIED else None
    return Row(
        incident=receipts.incident,
        install=receipts.install,
        drill=receipts.drill,
        opened_at=receipts.opened_at.astimezone(UTC),
        stated_at=receipts.stated_at.astimezone(UTC),
        version=diagnosis.version if diagnosis else UNKNOWN,
        layer=str(found.evidence.layer or UNKNOWN),
        basis=diagnosis.basis if diagnosis else UNKNOWN,
        finding=fault.code if fault else "",
        action=found.evidence.action or "none",
        state=found.state.value,
        gate_rule=found.verdict.rule,
        reason=found.reasons[0],
        resolved=found.state in RESOLVED,
        executed=execution is not None,
        undone=receipts.undone,
        seconds_to_verified=(verified_at - receipts.opened_at).total_seconds() if verified_at else None,
        seconds_waiting=seconds_waiting(spans_of(receipts), until=verified_at),
        files_removed=sum(execution.removed_files.values()) if execution else 0,
        last_rehearsal=receipts.last_rehearsal and receipts.last_rehearsal.astimezone(UTC),
        folder=folder,
    )
