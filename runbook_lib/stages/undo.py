"""Puts an action's targets back from its snapshot. It needs no working OpenClaw, and can itself be undone."""

import os
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, NamedTuple

from runbook_lib import snapshot
from runbook_lib.actions import operations_of
from runbook_lib.actions.merging import rebased
from runbook_lib.actions.operations import (
    Edit,
    Job,
    Outcome,
    SelfReverting,
    clear_after_kill,
    digest_of,
    files_changing,
    kept_beside,
    replace_watched,
)
from runbook_lib.actions.resetting import OPEN_FOR_WRITING
from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.files import PARTIAL, bytes_in
from runbook_lib.incident.case import Case
from runbook_lib.incident.inventory import starts_as
from runbook_lib.incident.record import MemoryFile, Record, SavedSnapshot, Undo, with_sidecars
from runbook_lib.incident.store import now
from runbook_lib.openclaw.host import open_for_writing
from runbook_lib.openclaw.memory import is_canary, memory_files
from runbook_lib.openclaw.trust import Provenance, distrust_records, keep_trusted, keep_untrusted
from runbook_lib.paths import ancestors, anchor, owner_among, owners
from runbook_lib.progress import progress_bar
from runbook_lib.stages import probes, side_effects, verify
from runbook_lib.stages.exclusion import require_no_writers, service_stopped, sole_actor, tell_neighbours
from runbook_lib.stages.execute import acted, recover, tidy, write_down

Direction = Literal["undo", "redo"]


class Reversal(NamedTuple):
    """Every path that an undo or a redo changes. It does nothing else, except that folders get their times back."""

    canary: Sequence[str] = ()  # our own files, which go unsaved
    put_back: Sequence[str] = ()
    take_away: Sequence[str] = ()  # after they have been snapshotted
    leave: Sequence[str] = ()  # written since, where the action had changed nothing
    notes: Mapping[str, bytes | None] = {}  # the new text of those among the above that the action had edited
    scope: Sequence[str] = ()
    unmigration: side_effects.Unmigration | None = None  # its paths are among those above

    @property
    def paths(self) -> dict[str, Sequence[str]]:
        """By what becomes of them."""
        return {
            "put_back": self.put_back,
            "taken_away": self.take_away,
            "canary_removed": self.canary,
            "left_alone": self.leave,
        }


def preview(case: Case, direction: Direction) -> Reversal:
    record = case.read()
    if _only_tidying(record):
        return Reversal(canary=probes.planted(record.canaries))
    ours = probes.planted(record.canaries)
    found = _reversal(Job(case, record, case.resolve(record)), direction, _source(case, record, direction))
    take_away, leave = ([path for path in paths if path not in ours] for paths in (found.take_away, found.leave))
    return found._replace(canary=ours, take_away=take_away, leave=leave)


def revert(case: Case, direction: Direction) -> Reversal:
    """Do what `preview` shows."""
    # The record is read under the lock: a kernel whose command was killed goes on for a moment.
    with sole_actor(case) as locked:
        install, record = recover(case, locked), case.read()
        ours = probes.planted(record.canaries)
        if _only_tidying(record):
            tidy(case, install)
            return Reversal(canary=ours)
        source = _source(case, record, direction)
        with progress_bar("Checking the snapshot") as progress:
            snapshot.verify(source.archive, progress=progress)
        with service_stopped(case, install):
            require_no_writers(install)
            verify.clean_up(case, install)
            return _revert(Job(case, case.read(), install), direction, source)._replace(canary=ours)


def _only_tidying(record: Record) -> bool:
    return not record.execution and record.has_loose_ends


def _source(case: Case, record: Record, direction: Direction) -> snapshot.Snapshot:
    if not record.execution:
        raise UsageError("nothing_to_undo", "This incident has not changed the install.", "There is nothing to do.")
    if direction == "undo":
        if record.undone and not record.interrupted:
            redo = f"`runbook undo {case.id} --redo` takes that back."
            raise UsageError("already_undone", "This incident is undone already.", redo)
        return _opened(case, record, record.relies_on)
    if not record.undone:
        raise UsageError("nothing_to_redo", "There is no undo to take back.", "There is nothing to do.")
    # An undo that was interrupted has several entries, and the first saw the install as it was.
    entries = [entry for entry in reversed(record.undos) if entry.direction == "undo" or entry.finished_at]
    *_, first = takewhile(lambda entry: entry.direction == "undo", entries)
    return _opened(case, record, first.before)


def _opened(case: Case, record: Record, saved: SavedSnapshot) -> snapshot.Snapshot:
    if record.forgotten and not os.path.exists(saved.archive):
        raise RunbookError(
            "archive_missing",
            "The snapshot that this needs was removed by `runbook purge` or `runbook snapshot prune`.",
            "`runbook snapshot list` shows the snapshots that are left.",
        )
    return case.open_snapshot(saved)


def _reversal(job: Job, direction: Direction, source: snapshot.Snapshot) -> Reversal:
    record, plan, done = job.record, job.record.planned, acted(job)
    own = {target.path for one in done if isinstance(one, SelfReverting) for target in one.targets()}
    changed = [target.path for operation in done for target in operation.targets() if target.path not in own]
    # The planned targets also have the folders that were made for these.
    scope = with_sidecars([path for path in plan.paths if owners(changed, [path])])
    if direction == "redo":
        scope += [root for root in source.roots if root in record.side_effects.written and not os.path.lexists(root)]
    is_kept = owner_among(plan.kept)
    changes = snapshot.changes(source, [*plan.paths, *scope])
    in_scope = owners([*changes.added, *changes.removed, *changes.modified], scope)

    edits = [edit for operation in done if (edit := operation.edit(job))]
    notes = _notes(edits, direction, source)
    theirs = {path for path in (*changes.added, *changes.modified) if path not in in_scope}
    theirs.update(path for path in changes.added if is_kept(path))
    theirs.update(path for path in changes.modified if is_kept(path) and _is_newer_work(job, source, path))
    theirs.update(owners(changes.added, _written_by_others(job)))
    if direction == "redo" and not record.action.is_reset:  # a note that the action removed, and the undo put back
        theirs.difference_update(path for path in changes.added if path in in_scope and _is_as_saved(job, path))
    for operation in done:
        theirs.update(operation.leaves_to_others(job, [*changes.added, *changes.modified]))
    theirs.update(edit.path for edit in edits if edit.path in in_scope and os.path.exists(edit.path))
    leave = theirs.difference(
        notes,
        side_effects.still_ours(record, owners(theirs, scope)),
        [path for path in theirs if os.path.basename(path) == PARTIAL],
    )
    leave.update(set(changes.added).intersection(above for path in leave for above in ancestors(path)))

    # A kept folder that a killed reset has left aside is moved back, not unpacked.
    waiting = owners(changes.removed, [path for path, place in plan.displaced.items() if os.path.lexists(place)])
    gone = [path for path in changes.removed if path in in_scope and path not in waiting and not is_canary(path)]
    put_back = {*gone, *changes.modified, *waiting.values()} - leave
    take_away = {*changes.added, *changes.modified} - leave
    earlier = side_effects.unmigration(job, leave=leave) if done and direction == "undo" else None
    if earlier:
        put_back.difference_update(earlier.new)
        put_back.update(earlier.files, (folder for folder in earlier.folders if not os.path.isdir(folder)))
        take_away.update(p for p in (*earlier.files, *earlier.new) if os.path.lexists(p) and anchor(p) == p)
    if direction == "undo":
        take_away.update(side_effects.seeds_outside_targets(record))
    return Reversal((), sorted(put_back | own), sorted(take_away), sorted(leave - own), notes, scope, earlier)


def _notes(edits: list[Edit], direction: Direction, source: snapshot.Snapshot) -> dict[str, bytes | None]:
    """Each edited note with the edit taken back, or made again. Lines that were written since stay."""
    notes: dict[str, bytes | None] = {}
    for path, before, after in (edit for edit in edits if os.path.isfile(edit.path)):
        base, wanted = (after, before) if direction == "undo" else (before, after)
        current = bytes_in(Path(path))
        text = wanted if current == base else rebased(base, current, wanted)
        if not text and path not in source.entries:
            notes[path] = None
        elif text != current:
            notes[path] = text
    return notes


def _written_by_others(job: Job) -> list[str]:
    """Wherever they lie, these are never taken away: new notes, and what was kept beside an original."""
    plan = job.record.planned
    notes = [os.path.realpath(path) for workspace in job.install.workspaces for path in memory_files(workspace)]
    return [*notes, *kept_beside([*plan.displaced, *plan.paths], job.case.id)]


def _is_as_saved(job: Job, path: str) -> bool:
    was = job.snapshot.entries.get(path)
    return bool(was and was.sha256 == digest_of(Path(path)))


def _is_newer_work(job: Job, source: snapshot.Snapshot, path: str) -> bool:
    """A kept file that was moved aside is the original, however it reads now.

    One that was deleted may have been replaced by a template, unless it still begins as the original did.
    """
    execution, was = job.execution, source.entries[path]
    if job.record.undos or execution.moved_aside or (execution.finished_at and not execution.deviations):
        return True
    original = MemoryFile(size=was.size, sha256=was.sha256)
    return was.kind == "file" and os.path.isfile(path) and starts_as(Path(path), original)


def _revert(job: Job, direction: Direction, source: snapshot.Snapshot) -> Reversal:
    case, record, install = job.case, job.record, job.install
    write_down(case, Outcome(remarks=clear_after_kill(record.planned.targets, case.id)))
    roots = [*record.planned.paths, *side_effects.seeds_outside_targets(record)]
    before = case.take_snapshot(record, roots, f"before-{direction}", live=False)
    reversal, saved = _reversal(job, direction, source), case.open_snapshot(before)
    late = set(snapshot.changes(saved).modified)
    if unsaved := [path for path in reversal.take_away if path in late or path not in saved.entries]:
        raise files_changing(unsaved)
    if in_use := open_for_writing([path for path in reversal.take_away if os.path.isfile(path)]):
        raise case.error(OPEN_FOR_WRITING.but(next="Close it, then run the same command again.").listing(in_use))

    # Written first, so that a crash cannot make us forget what had run, or which files OpenClaw distrusted.
    earlier = record.undos[-1].distrusted if record.undos and record.interrupted else {}
    distrusted = (_distrust_returning(job) if direction == "undo" else {}) | earlier | distrust_records(install)
    entry = Undo(
        direction=direction,
        started_at=now(),
        before=before,
        put_back=len(reversal.put_back),
        taken_away=len(reversal.take_away),
        left_alone=len(reversal.leave),
        distrusted=distrusted,
    )
    done = acted(job)
    numbers = tuple(map(operations_of(record.plan).index, done))
    case.write(undos=(*record.undos, entry), execution=case.read().executed.but(acted=numbers), verification=None)

    _apply(job, reversal, source, saved)
    install = install.reread()
    keep_untrusted(install, (Provenance(Path(path), stored) for path, stored in distrusted.items()))
    for operation in (one for one in reversed(done) if isinstance(one, SelfReverting)):
        if direction == "undo":
            operation.take_back(job)
        else:
            operation.apply(job)
    keep_trusted(install, [target.path for operation in done for target in operation.targets()])
    install.hand_over()
    if direction == "undo":
        side_effects.restore_folder_times(case.read())
    case.write(undos=(*record.undos, entry.but(finished_at=now())))
    tell_neighbours(record)
    return reversal


def _distrust_returning(job: Job) -> dict[str, dict[str, Any]]:
    """The operator may have trusted a note since, but not with the lines that the action had taken out of it."""
    if not (records := job.execution.distrusted):
        return {}
    edits = filter(None, (operation.edit(job) for operation in acted(job)))
    regaining = {edit.path for edit in edits if set(edit.before.splitlines()) - set(edit.after.splitlines())}
    return {path: stored for path, stored in records.items() if os.path.realpath(path) in regaining}


def _apply(job: Job, reversal: Reversal, source: snapshot.Snapshot, saved: snapshot.Snapshot) -> None:
    for path, text in reversal.notes.items():
        kept = replace_watched(Path(path), text, saved.entries[path].sha256, job.case.id)
        write_down(job.case, Outcome(remarks=kept))
        if (was := source.entries.get(path)) and was.sha256 == digest_of(Path(path)):
            os.utime(path, ns=(was.mtime_ns, was.mtime_ns))
    snapshot.remove(path for path in reversal.take_away if path not in reversal.notes)
    ours = [path for path in source.entries if is_canary(path)]
    with progress_bar("Putting back") as progress:
        conflicts = snapshot.put_back(source, reversal.scope, exclude=[*ours, *reversal.notes], progress=progress)
    # In a kept folder, people may go on writing.
    stuck = [path for path in conflicts if path not in reversal.leave and not owners([path], job.record.planned.kept)]
    if stuck:
        raise RunbookError(
            "undo_incomplete",
            "Some files could not be put back, because others stand in their place.",
            "Move those aside, then run the same command again.",
            detail="\n".join(stuck),
        )
    if reversal.unmigration:
        reversal.unmigration.apply()
