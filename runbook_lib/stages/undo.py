"""Puts an action's targets back from its snapshot. It needs no working OpenClaw, and can itself be undone."""

import os
from itertools import takewhile
from pathlib import Path
from typing import Literal, NamedTuple

from runbook_lib import snapshot
from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.incident.case import Case
from runbook_lib.incident.record import Undo
from runbook_lib.incident.store import now
from runbook_lib.progress import progress_bar
from runbook_lib.rules.targets import owners
from runbook_lib.stages import canary, traces
from runbook_lib.stages.execute import tidy
from runbook_lib.stages.writers import require_no_writers, service_stopped, sole_actor

Direction = Literal["undo", "redo"]


class Reversal(NamedTuple):
    source: snapshot.Snapshot
    put_back: list[str]
    take_away: list[str]  # after they have been snapshotted
    leave: list[str]  # written since, among files that the action had kept


def preview(case: Case, direction: Direction) -> Reversal:
    record = case.record
    source = _source(case, direction)
    changes = snapshot.changes(source, case.plan.paths)
    # Only a reset that put its kept layers back whole can vouch that a changed file there is newer work.
    whole = direction == "redo" or (case.execution.finished_at and not case.execution.deviations)
    candidates = [*changes.added, *changes.modified] if whole else changes.added
    leave = [path for path in owners(candidates, case.plan.restore) if not _is_our_trace(path, record.side_effects)]
    ours = set(case.execution.planted)
    settled = ours.union(leave)
    return Reversal(
        source,
        put_back=[path for path in (*changes.removed, *changes.modified) if path not in settled],
        take_away=[path for path in (*changes.added, *changes.modified) if path not in settled],
        leave=leave,
    )


def revert(case: Case, direction: Direction) -> Reversal | None:
    """Do what `preview` shows. None if the action never started, and there was only tidying up to do."""
    if not case.record.execution and case.record.has_loose_ends:
        with sole_actor(case):
            tidy(case)
        return None
    source = _source(case, direction)
    with sole_actor(case), service_stopped(case):
        require_no_writers(case)
        with progress_bar("Checking the snapshot") as progress:
            snapshot.verify(source.archive, progress=progress)
        canary.remove(case)
        before = case.take_snapshot(case.plan.paths, f"before-{direction}", live=False)
        reversal = preview(case, direction)
        entry = Undo(
            direction=direction,
            started_at=now(),
            before=before,
            put_back=len(reversal.put_back),
            taken_away=len(reversal.take_away),
            left_alone=len(reversal.leave),
        )
        earlier = case.record.undos
        case.update(undos=(*earlier, entry), verification=None)
        _apply(case, reversal, direction)
        if direction == "undo":
            traces.take_back(case)
        written = {path: source.entries[path].mtime_ns for path in owners(reversal.put_back, case.plan.restore)}
        case.update(undos=(*earlier, entry.model_copy(update={"finished_at": now()})), side_effects=written)
    return reversal


def _apply(case: Case, reversal: Reversal, direction: Direction) -> None:
    record, paths = case.record, case.plan.paths
    snapshot.remove(reversal.take_away)
    with progress_bar("Putting back") as progress:
        if direction == "undo" and (migrated := list(owners(record.migrated_away, paths))):
            snapshot.put_back(snapshot.read_index(Path(case.diagnosis.opening_snapshot.archive)), migrated)
        conflicts = snapshot.put_back(reversal.source, paths, exclude=_only_ours(case), progress=progress)
    if stuck := sorted(set(conflicts) - set(reversal.leave)):
        raise RunbookError(
            "undo_incomplete",
            "Some files could not be put back, because others stand in their place.",
            "Move those aside, then run the same command again.",
            detail="\n".join(stuck),
        )


def _only_ours(case: Case) -> list[str]:
    """The canary's notes, and the folders made for them unless they have been used since."""
    return [path for path in case.execution.planted if not os.path.isdir(path)]


def _source(case: Case, direction: Direction) -> snapshot.Snapshot:
    record = case.record
    if not record.execution:
        raise UsageError("nothing_to_undo", "This incident has not changed the install.", "There is nothing to do.")
    last = record.undos[-1] if record.undos else None
    if direction == "undo" and last and last.direction == "undo" and last.finished_at:
        raise UsageError(
            "already_undone", "This incident is undone already.", f"`runbook undo {case.id} --redo` takes that back."
        )
    if direction == "undo":
        return case.snapshot
    if not record.undone:
        raise UsageError("nothing_to_redo", "There is no undo to take back.", "There is nothing to do.")
    # An undo that was interrupted has several entries, and the first saw the install as it was.
    entries = [entry for entry in reversed(record.undos) if entry.direction == "undo" or entry.finished_at]
    *_, first = takewhile(lambda entry: entry.direction == "undo", entries)
    return snapshot.read_index(Path(first.before.archive))


def _is_our_trace(path: str, side_effects: dict[str, int]) -> bool:
    return path in side_effects and (os.path.isdir(path) or os.lstat(path).st_mtime_ns == side_effects[path])
