"""Puts an action's targets back from its snapshot. It needs no working OpenClaw, and can itself be undone."""

import os
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Literal, NamedTuple

from runbook_lib import snapshot
from runbook_lib.actions import procedure_for
from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.files import PARTIAL
from runbook_lib.incident.case import Case
from runbook_lib.incident.inventory import starts_as
from runbook_lib.incident.record import MemoryFile, Undo
from runbook_lib.incident.store import now
from runbook_lib.paths import anchor, owners
from runbook_lib.progress import progress_bar
from runbook_lib.stages import canary, traces
from runbook_lib.stages.execute import files_changing, tidy
from runbook_lib.stages.writers import require_no_writers, service_stopped, sole_actor, tell_neighbours

Direction = Literal["undo", "redo"]


class Reversal(NamedTuple):
    """Every path that an undo or a redo changes. It does nothing else, except that folders get their times back."""

    canary: Sequence[str] = ()  # our own files, which go unsaved
    put_back: Sequence[str] = ()
    take_away: Sequence[str] = ()  # after they have been snapshotted
    leave: Sequence[str] = ()  # written since, among files that the action had kept
    unmigration: traces.Unmigration | None = None  # its paths are among those above


def preview(case: Case, direction: Direction) -> Reversal:
    ours = canary.on_disk(case.read())
    if _only_tidying(case):
        return Reversal(canary=ours)
    found = _reversal(case, direction, _source(case, direction))
    take_away, leave = ([path for path in paths if path not in ours] for paths in (found.take_away, found.leave))
    return found._replace(canary=ours, take_away=take_away, leave=leave)


def revert(case: Case, direction: Direction) -> Reversal:
    """Do what `preview` shows."""
    # The record is read under the lock: a kernel whose command was killed goes on for a moment.
    with sole_actor(case):
        ours = canary.on_disk(case.read())
        if _only_tidying(case):
            tidy(case)
            return Reversal(canary=ours)
        source = _source(case, direction)
        with progress_bar("Checking the snapshot") as progress:
            snapshot.verify(source.archive, progress=progress)
        with service_stopped(case):
            require_no_writers(case)
            canary.remove(case)
            return _revert(case, direction, source)._replace(canary=ours)


def _only_tidying(case: Case) -> bool:
    record = case.read()
    return not record.execution and record.has_loose_ends


def _source(case: Case, direction: Direction) -> snapshot.Snapshot:
    record = case.read()
    if not record.execution:
        raise UsageError("nothing_to_undo", "This incident has not changed the install.", "There is nothing to do.")
    if direction == "undo":
        if record.undone and not record.interrupted:
            redo = f"`runbook undo {case.id} --redo` takes that back."
            raise UsageError("already_undone", "This incident is undone already.", redo)
        return case.snapshot
    if not record.undone:
        raise UsageError("nothing_to_redo", "There is no undo to take back.", "There is nothing to do.")
    # An undo that was interrupted has several entries, and the first saw the install as it was.
    entries = [entry for entry in reversed(record.undos) if entry.direction == "undo" or entry.finished_at]
    *_, first = takewhile(lambda entry: entry.direction == "undo", entries)
    return case.index_of(first.before)


def _scope(case: Case, source: snapshot.Snapshot) -> list[str]:
    """The targets; for a redo, also the seeds that the undo took from outside them."""
    record = case.read()
    from_undo = any(entry.before.archive == str(source.archive) for entry in record.undos)
    seeds = [root for root in source.roots if from_undo and root in record.traces.written and not os.path.lexists(root)]
    return [*case.plan.paths, *seeds]


def _reversal(case: Case, direction: Direction, source: snapshot.Snapshot) -> Reversal:
    changes, kept = snapshot.changes(source, _scope(case, source)), case.plan.restore
    if _changed_nothing(case):
        return Reversal(leave=[*changes.added, *changes.modified])
    edited = [p for p in owners(changes.modified, kept) if direction == "redo" or _is_newer_work(case, source, p)]
    since = {path for path in (*owners(changes.added, kept), *edited) if not _is_half_restored(path)}
    leave = since.difference(traces.still_ours(case, since))
    settled = leave.union(case.execution.planted)
    put_back = {*changes.removed, *changes.modified} - settled
    take_away = {*changes.added, *changes.modified} - settled
    earlier = traces.unmigration(case, leave=leave) if direction == "undo" else None
    if earlier:
        put_back.difference_update(earlier.new)
        put_back.update(earlier.files, (folder for folder in earlier.folders if not os.path.isdir(folder)))
        take_away.update(p for p in (*earlier.files, *earlier.new) if os.path.lexists(p) and anchor(p) == p)
    if direction == "undo":
        take_away.update(traces.seeds_outside_targets(case))
    return Reversal(put_back=sorted(put_back), take_away=sorted(take_away), leave=sorted(leave), unmigration=earlier)


def _changed_nothing(case: Case) -> bool:
    """The action was interrupted before its first change, so whatever differs is the user's own work."""
    if case.execution.finished_at or any(entry.put_back or entry.taken_away for entry in case.read().undos):
        return False
    return not procedure_for(case).has_begun()


def _is_newer_work(case: Case, source: snapshot.Snapshot, path: str) -> bool:
    """Whether a kept file that differs grew out of the original. If not, it may be a template seeded in its place."""
    execution, was = case.execution, source.entries[path]
    if execution.finished_at and not any(path in note.detail for note in execution.deviations):
        return True
    original = MemoryFile(size=was.size, sha256=was.sha256)
    return was.kind == "file" and os.path.isfile(path) and starts_as(Path(path), original)


def _is_half_restored(path: str) -> bool:
    return os.path.basename(path) == PARTIAL


def _revert(case: Case, direction: Direction, source: snapshot.Snapshot) -> Reversal:
    roots = [*case.plan.paths, *traces.seeds_outside_targets(case)]
    before = case.take_snapshot(roots, f"before-{direction}", live=False)
    reversal = _reversal(case, direction, source)
    saved = case.index_of(before)
    late = set(snapshot.changes(saved).modified)
    if unsaved := [path for path in reversal.take_away if path in late or path not in saved.entries]:
        raise files_changing(unsaved)
    entry = Undo(
        direction=direction,
        started_at=now(),
        before=before,
        put_back=len(reversal.put_back),
        taken_away=len(reversal.take_away),
        left_alone=len(reversal.leave),
    )
    earlier = case.read().undos
    case.write(undos=(*earlier, entry), verification=None)
    if not _changed_nothing(case):
        _apply(case, reversal, source)
    if direction == "undo":
        traces.restore_folder_times(case)
    case.write(undos=(*earlier, entry.model_copy(update={"finished_at": now()})))
    tell_neighbours(case)
    return reversal


def _apply(case: Case, reversal: Reversal, source: snapshot.Snapshot) -> None:
    scope, earlier = _scope(case, source), reversal.unmigration
    snapshot.remove(reversal.take_away)
    coming = source.entries | ({path: earlier.opening.entries[path] for path in earlier.files} if earlier else {})
    # First, so that a crash cannot make us forget them.
    traces.note_written(case, (coming[path] for path in owners(reversal.put_back, case.plan.restore) if path in coming))
    with progress_bar("Putting back") as progress:
        conflicts = snapshot.put_back(source, scope, exclude=_only_ours(case, source), progress=progress)
    if stuck := sorted(set(conflicts) - set(reversal.leave)):
        raise RunbookError(
            "undo_incomplete",
            "Some files could not be put back, because others stand in their place.",
            "Move those aside, then run the same command again.",
            detail="\n".join(stuck),
        )
    if earlier:
        earlier.apply()


def _only_ours(case: Case, source: snapshot.Snapshot) -> list[str]:
    """The canary's notes, and the folders made for them unless they have been used since."""
    planted = case.execution.planted
    used = {folder for path, folder in owners(source.entries, planted).items() if path not in planted}
    return [path for path in planted if path not in used and not os.path.isdir(path)]
