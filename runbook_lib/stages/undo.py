"""Puts an action's targets back from its snapshot. It needs no working OpenClaw, and can itself be undone."""

import os
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Literal, NamedTuple

from runbook_lib import snapshot
from runbook_lib.actions import procedure_for
from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.files import TEMPORARY_PREFIX
from runbook_lib.incident.case import Case
from runbook_lib.incident.inventory import starts_as
from runbook_lib.incident.record import MemoryFile, Undo
from runbook_lib.incident.store import now
from runbook_lib.progress import progress_bar
from runbook_lib.rules.targets import owners
from runbook_lib.rules.vocabulary import ACTIONS
from runbook_lib.stages import canary, traces
from runbook_lib.stages.execute import files_changing, tidy
from runbook_lib.stages.writers import require_no_writers, service_stopped, sole_actor

Direction = Literal["undo", "redo"]


class Reversal(NamedTuple):
    source: snapshot.Snapshot
    put_back: list[str]
    take_away: list[str]  # after they have been snapshotted
    leave: list[str]  # written since, among files that the action had kept


def preview(case: Case, direction: Direction) -> Reversal | None:
    """None if the action never started, and there is only tidying up to do."""
    record = case.record
    return None if not record.execution and record.has_loose_ends else _reversal(case, direction)


def _reversal(case: Case, direction: Direction) -> Reversal:
    source = _source(case, direction)
    changes = snapshot.changes(source, case.plan.paths)
    if _changed_nothing(case):
        return Reversal(source, put_back=[], take_away=[], leave=[*changes.added, *changes.modified])
    kept = owners(changes.modified, case.plan.restore)
    edited = [path for path in kept if direction == "redo" or _is_newer_work(case, source.entries[path])]
    traced = case.record.side_effects
    leave = [path for path in (*owners(changes.added, case.plan.restore), *edited) if not _is_our_trace(path, traced)]
    ours = set(case.execution.planted)
    settled = ours.union(leave)
    return Reversal(
        source,
        put_back=[path for path in (*changes.removed, *changes.modified) if path not in settled],
        take_away=[path for path in (*changes.added, *changes.modified) if path not in settled],
        leave=leave,
    )


def revert(case: Case, direction: Direction) -> Reversal | None:
    """Do what `preview` shows."""
    # The record is read under the lock: a kernel whose command was killed goes on for a moment.
    with sole_actor(case):
        if not case.record.execution and case.record.has_loose_ends:
            tidy(case)
            return None
        source = _source(case, direction)
        with progress_bar("Checking the snapshot") as progress:
            snapshot.verify(source.archive, progress=progress)
        with service_stopped(case):
            require_no_writers(case)
            return _revert(case, direction)


def _revert(case: Case, direction: Direction) -> Reversal:
    canary.remove(case)
    before = case.take_snapshot(case.plan.paths, f"before-{direction}", live=False)
    reversal = _reversal(case, direction)
    late = snapshot.changes(snapshot.read_index(Path(before.archive)), case.plan.paths)
    if unsaved := sorted({*late.added, *late.modified}.intersection(reversal.take_away)):
        raise files_changing(unsaved)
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
    if not _changed_nothing(case):
        _apply(case, reversal, direction)
    if direction == "undo":
        traces.take_back(case)
    case.update(undos=(*earlier, entry.model_copy(update={"finished_at": now()})))
    return reversal


def _changed_nothing(case: Case) -> bool:
    """The action was interrupted before its first change, so whatever differs is the user's own work."""
    if case.execution.finished_at or any(entry.put_back or entry.taken_away for entry in case.record.undos):
        return False
    is_reset = ACTIONS[case.diagnosis.action or ""].is_reset
    return not (procedure_for(case).has_begun() if is_reset else case.execution.journal)


def _is_newer_work(case: Case, was: snapshot.Entry) -> bool:
    """Whether a kept file that differs grew out of the original. If not, it may be a template seeded in its place."""
    execution = case.execution
    if execution.finished_at and not any(was.path in note.detail for note in execution.deviations):
        return True
    original = MemoryFile(size=was.size, sha256=was.sha256)
    return was.kind == "file" and os.path.isfile(was.path) and starts_as(Path(was.path), original)


def _apply(case: Case, reversal: Reversal, direction: Direction) -> None:
    record, paths = case.record, case.plan.paths
    snapshot.remove(reversal.take_away)
    written = {path: reversal.source.entries[path].mtime_ns for path in owners(reversal.put_back, case.plan.restore)}
    case.update(side_effects=record.side_effects | written)  # first, so that a crash cannot make us forget them
    with progress_bar("Putting back") as progress:
        if direction == "undo" and (migrated := list(owners(record.migrated_away, paths))):
            with suppress(snapshot.SnapshotError):  # without these, the migrated database still has what they held
                snapshot.put_back(snapshot.read_index(Path(case.diagnosis.opening_snapshot.archive)), migrated)
        conflicts = snapshot.put_back(
            reversal.source, paths, exclude=_only_ours(case, reversal.source), progress=progress
        )
    if stuck := sorted(set(conflicts) - set(reversal.leave)):
        raise RunbookError(
            "undo_incomplete",
            "Some files could not be put back, because others stand in their place.",
            "Move those aside, then run the same command again.",
            detail="\n".join(stuck),
        )


def _only_ours(case: Case, source: snapshot.Snapshot) -> list[str]:
    """The canary's notes, and the folders made for them unless they have been used since."""
    planted = case.execution.planted
    used = {folder for path, folder in owners(source.entries, planted).items() if path not in planted}
    return [path for path in planted if path not in used and not os.path.isdir(path)]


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
    if os.path.basename(path).startswith(TEMPORARY_PREFIX) and path.endswith(".part"):
        return True  # half of a file, from a restore that was killed
    return path in side_effects and (os.path.isdir(path) or os.lstat(path).st_mtime_ns == side_effects[path])
