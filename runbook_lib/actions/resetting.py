"""The reset as an operation. What is to be kept is moved out of OpenClaw's way and back, so it is never deleted.

A renamed folder is the same folder: open files stay valid, and owners and attributes survive. Meanwhile a stand-in
takes its place for OpenClaw to delete: a link to a folder, through which writes still arrive, or a copy of a file.
The plan names every place before anything moves, so the originals are found again after any kill.
"""

import filecmp
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from runbook_lib import snapshot
from runbook_lib.actions.operations import (
    KEPT_BESIDE,
    Job,
    Operation,
    Outcome,
    files_changing,
    keep_beside,
    kept_beside,
)
from runbook_lib.files import bytes_in, own_like, sync, write_atomically
from runbook_lib.gate.reasons import Model, Reason, reason
from runbook_lib.incident.record import Target
from runbook_lib.openclaw.host import open_for_writing
from runbook_lib.openclaw.memory import is_canary
from runbook_lib.openclaw.reset import after_reset, outlives_reset, run_reset, stopped_at_its_mount
from runbook_lib.paths import anchor, owner_among, owners
from runbook_lib.progress import progress_bar
from runbook_lib.snapshot.database import SIDECARS

_UNDO = "See what `runbook undo {id}` would put back."
RESET_FAILED = reason("reset_failed", "OpenClaw reported an error while it reset.", _UNDO)
NOT_REMOVED = reason("planned_not_removed", "Files that the plan removes are still there.", _UNDO, unit="files")
UNPLANNED = reason(
    "removed_not_planned",
    "Files outside the plan disappeared during the reset.",
    "Look for them in this incident's snapshots: `runbook snapshot list`.",
    unit="files",
)
OPEN_FOR_WRITING = reason(
    "files_open_for_writing",
    "Another program has files open here, and what it writes next would be lost.",
    "Close it, then `runbook resume {id}`.",
    unit="files",
)
WRITTEN_SINCE = reason(
    "written_since_snapshot",
    "These files were written after the last snapshot, so they were not removed with their workspace.",
    "Delete them yourself if you do not want them.",
    unit="files",
)


class Aside(Model):
    path: str
    place: str  # on the same file system, outside every target
    kept: bool = True  # otherwise a workspace that is to go, but only as far as the snapshot holds it


class Reset(Operation):
    kind = "reset"
    words = "Move what is kept aside, run `openclaw reset`, and move it back"

    scope: str
    doomed: tuple[Target, ...]
    aside: tuple[Aside, ...]  # innermost first
    optional: tuple[str, ...] = ()  # markers, which OpenClaw rightly leaves alone unless they are its own

    def targets(self) -> list[Target]:
        return list(self.doomed)

    def approved(self) -> dict[str, object]:
        """A gateway may leave one more copy of the config to keep, which is no other plan."""
        return self.model_dump(exclude={"aside"})

    def apply(self, job: Job) -> Outcome:
        deviations: list[Reason] = []
        remarks: list[Reason] = []
        was_cut_short = any(step.name == self.kind for step in job.execution.journal) and self.took_effect(job)
        if not was_cut_short:  # a reset is never run twice
            bystanders = self._bystanders(job)
            with progress_bar("Reset"), self._moved_aside(job):
                output = run_reset(job.install, self.scope, [aside.path for aside in self.aside])
                went_through = stopped_at_its_mount(job.install, self.scope)
                for dropped in (aside for aside in self.aside if not aside.kept):
                    if went_through and _is_stand_in(dropped):
                        os.unlink(dropped.path)
                    remarks += _discard(dropped, job.snapshot)
            if output.code and not went_through:
                deviations.append(RESET_FAILED.about(detail=output.complaint))
            if gone := [path for path in bystanders if not os.path.lexists(path)]:
                deviations.append(UNPLANNED.listing(gone))
        after_reset(job.install)
        removed, left = self._compare(job)
        return Outcome([*deviations, *left], [*remarks, *self._newcomers(job.case.id)], removed)

    def took_effect(self, job: Job) -> bool:
        return not all(map(os.path.lexists, self._to_go(job.snapshot)))

    def recover(self, job: Job) -> list[Reason]:
        unmoved = [aside.path for aside in self.aside if aside.kept and not os.path.lexists(aside.place)]
        self._move_back(job.case.id)
        if unmoved:
            snapshot.put_back(job.snapshot, unmoved, exclude=filter(is_canary, job.snapshot.entries))
        return self._newcomers(job.case.id)

    @contextmanager
    def _moved_aside(self, job: Job) -> Iterator[None]:
        copies: dict[str, BinaryIO] = {}  # held open, so that an edit to one can be read after its deletion
        unmoved = []
        with ExitStack() as held:
            try:
                for aside in self.aside:
                    if not _move_aside(aside, relative=bool(job.install.host.address)):
                        unmoved.append(aside)
                    elif not os.path.islink(aside.path):
                        copies[aside.path] = held.enter_context(open(aside.path, "rb"))
                if unmoved:
                    _require_still(job, [aside.path for aside in unmoved])
                for folder in {os.path.dirname(aside.place) for aside in self.aside if aside not in unmoved}:
                    sync(Path(folder))
                yield
            finally:
                for aside in (aside for aside in self.aside if aside.path in copies):
                    _save_edit(aside, copies[aside.path])
                self._move_back(job.case.id)
        if deleted := [aside.path for aside in unmoved if aside.kept]:
            snapshot.put_back(job.snapshot, deleted)

    def _move_back(self, incident: str) -> None:
        for aside in reversed(self.aside):
            _return(aside, incident)
        for folder in {os.path.dirname(aside.place) for aside in self.aside}:
            with suppress(OSError):  # it was never made
                os.rmdir(folder)

    def _newcomers(self, incident: str) -> list[Reason]:
        """What others had put in the originals' places. It is read from the disk, so that no kill can hide it."""
        names = kept_beside([aside.path for aside in self.aside], incident)
        return [KEPT_BESIDE.listing(names)] if names else []

    def _to_go(self, saved: snapshot.Snapshot) -> dict[str, str]:
        """Each name that the reset should remove for good, with its target. A folder above a kept one comes back."""
        kept = [aside.path for aside in self.aside if aside.kept]
        is_kept, above = owner_among(kept), {str(folder) for path in kept for folder in Path(path).parents}
        doomed = owners(saved.entries, [target.path for target in self.doomed])
        return {path: target for path, target in doomed.items() if not is_kept(path) and path not in above}

    def _bystanders(self, job: Job) -> list[str]:
        """The rest of the install, and whatever lies beside a target."""
        targets = [target.path for target in self.doomed]
        roots = [root for root in job.install.roots if not owners([anchor(root)], targets)]
        parents = {os.path.dirname(path) for path in targets}
        near = [entry.path for parent in parents if os.access(parent, os.R_OK) for entry in os.scandir(parent)]
        paths = [*snapshot.scan(roots).entries, *near]
        planned = owners(paths, targets)
        return [path for path in dict.fromkeys(paths) if path not in planned and not path.endswith(SIDECARS)]

    def _compare(self, job: Job) -> tuple[dict[str, int], list[Reason]]:
        """How many files of each target are gone, and those that should be and are not."""
        roles = {target.path: target.role for target in self.doomed}
        removed = {target.role: 0 for target in self.doomed if not target.restored}
        left: dict[str, list[str]] = {}
        for path, target in self._to_go(job.snapshot).items():
            if job.snapshot.entries[path].kind == "dir":
                continue
            if not os.path.lexists(path):
                removed[roles[target]] += 1
            elif target not in self.optional and not outlives_reset(job.install, path):
                left.setdefault(roles[target], []).append(path)
        return removed, [NOT_REMOVED.listing(paths, role) for role, paths in left.items()]


def _move_aside(aside: Aside, *, relative: bool = False) -> bool:
    """False if the system cannot rename it. A container's install gets a `relative` link, and no path of ours."""
    path, place = aside.path, aside.place
    os.makedirs(os.path.dirname(place), 0o700, exist_ok=True)
    own_like(Path(place).parent, os.lstat(path))
    is_file = os.path.isfile(path) and not os.path.islink(path)
    if is_file:
        own_like(Path(shutil.copy2(path, _stand_in(aside))), os.lstat(path))
    else:
        os.symlink(os.readlink(path) if os.path.islink(path) else _ways_to(aside)[relative], _stand_in(aside))
    try:
        os.rename(path, place)
    except OSError:
        os.unlink(_stand_in(aside))
        return False
    try:
        os.rename(_stand_in(aside), path)
    except IsADirectoryError:  # someone has made it again in this instant
        os.rename(path, _edited(aside))
        os.rename(_stand_in(aside), path)
    return True


def _require_still(job: Job, unmoved: list[str]) -> None:
    """OpenClaw will really delete these, so the snapshot must hold them as they are and will be."""
    if writers := open_for_writing(unmoved):
        raise job.case.error(OPEN_FOR_WRITING.listing(writers))
    changes = snapshot.changes(job.snapshot, unmoved)
    if unsaved := [*changes.added, *changes.modified]:
        raise files_changing(unsaved)


def _save_edit(aside: Aside, copy: BinaryIO) -> None:
    was_deleted = not os.fstat(copy.fileno()).st_nlink
    if was_deleted and (text := copy.read()) != bytes_in(Path(aside.place)):
        write_atomically(Path(_edited(aside)), text)


def _return(aside: Aside, incident: str) -> None:
    path, place = aside.path, aside.place
    with suppress(FileNotFoundError):
        os.unlink(_stand_in(aside))
    while os.path.lexists(place):
        if _is_stand_in(aside):
            os.unlink(path)
        elif os.path.lexists(path):
            keep_beside(path, path, incident)
        for folder in reversed([above for above in Path(path).parents if not above.exists()]):
            folder.mkdir(0o700, exist_ok=True)
            own_like(folder, os.lstat(place))
        try:
            os.rename(place, path)
        except OSError:
            if not os.path.lexists(path):  # otherwise someone has made it again
                raise
        sync(Path(path).parent)
    if os.path.lexists(_edited(aside)):
        keep_beside(_edited(aside), path, incident)


def _is_stand_in(aside: Aside) -> bool:
    path, place = aside.path, aside.place
    if os.path.islink(path):
        return os.readlink(path) in ([os.readlink(place)] if os.path.islink(place) else _ways_to(aside))
    return os.path.isfile(path) and os.path.isfile(place) and filecmp.cmp(path, place, shallow=False)


def _discard(aside: Aside, saved: snapshot.Snapshot) -> list[Reason]:
    """OpenClaw has removed a workspace's stand-in, so the workspace goes, except what is in no snapshot."""
    if not os.path.lexists(aside.place) or _is_stand_in(aside):
        return []  # what OpenClaw leaves, we leave
    in_use = bool(open_for_writing([aside.place]))
    going, newer = [], []
    for now in snapshot.scan([aside.place]).entries.values():
        path = aside.path + now.path.removeprefix(aside.place)
        then = saved.entries.get(path)
        if now.kind != "file" or (then and not in_use and (then.size, then.mtime_ns) == (now.size, now.mtime_ns)):
            going.append(now.path)
        else:
            newer.append(path)
    snapshot.remove(going)
    return [WRITTEN_SINCE.listing(newer)] if newer else []


def _ways_to(aside: Aside) -> tuple[str, str]:
    return aside.place, os.path.relpath(aside.place, os.path.dirname(aside.path))


def _stand_in(aside: Aside) -> str:
    return f"{aside.place}.stand-in"


def _edited(aside: Aside) -> str:
    return f"{aside.place}.edited"
