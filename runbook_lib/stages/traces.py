"""What the runbook changes beside the action. It is noted so that undo can tell it from the user's work.

Before the action's snapshot, 2026.7 migrates its state folder when it is merely asked; the opening snapshot has the
earlier files. After it, our checks make OpenClaw seed templates into a workspace, and an undo puts files back.
"""

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from runbook_lib import snapshot
from runbook_lib.files import children
from runbook_lib.incident.case import Case
from runbook_lib.incident.record import Change, Stamp
from runbook_lib.openclaw.gateway import writers
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.snapshot_paths import rewritable_paths
from runbook_lib.paths import owners
from runbook_lib.snapshot.database import SIDECARS


@contextlib.contextmanager
def noting_migration(case: Case) -> Iterator[None]:
    """Around a question to OpenClaw."""
    install, known = case.install, case.read().traces.migration
    if not install.dialect.every_command_writes:
        yield
        return
    before = None if writers(install) else _stamps(_rewritable(install))
    if before is None or not _as_we_left_it(known, _on_disk):
        _note(case, used_meanwhile=True)
    yield
    if before is None or writers(install):
        _note(case, used_meanwhile=True)
        return
    after = _stamps({*before, *_rewritable(install)})
    first = before | {path: change.before for path, change in known.items()}
    changes = {path: Change(first.get(path), after.get(path)) for path in _migrated(install, before, after)}
    _note(case, migration=known | changes)


def _rewritable(install: Install) -> set[str]:
    paths = snapshot.scan(rewritable_paths(install)).entries
    return {os.path.realpath(install.state), *paths, *map(os.path.dirname, paths)}


def _migrated(install: Install, before: dict[str, Stamp], after: dict[str, Stamp]) -> set[str]:
    """What has gone, and what differs in the state folder, less what a person may edit at any moment."""
    differing = [path for path, stamp in after.items() if stamp != before.get(path)]
    edited = owners(differing, map(os.path.realpath, [*install.workspaces, *install.config_files]))
    changed = owners(differing, [os.path.realpath(install.state)]).keys() - edited.keys() | before.keys() - after.keys()
    databases = {path.removesuffix(part) for path in changed for part in SIDECARS}
    return changed | {path + part for path in databases for part in ("", *SIDECARS)} & after.keys()


def _as_we_left_it(migration: dict[str, Change], stamp_of: Callable[[str], Stamp | None]) -> bool:
    left = {path + part: None for path in migration for part in SIDECARS}
    return all(stamp_of(path) == after for path, after in (left | {p: c.after for p, c in migration.items()}).items())


class Unmigration(NamedTuple):
    """Paths that undo returns to how the opening snapshot has them."""

    opening: snapshot.Snapshot
    files: list[str]
    folders: dict[str, Stamp]
    new: list[str]

    def apply(self) -> None:
        """Call it once the targets are as the action's snapshot has them."""
        snapshot.remove([*self.files, *self.new])
        snapshot.put_back(self.opening, self.files)
        for path, stamp in sorted(self.folders.items(), reverse=True):
            os.makedirs(path, exist_ok=True)
            os.chmod(path, stamp.mode)
            os.utime(path, ns=(stamp.mtime_ns, stamp.mtime_ns))


def unmigration(case: Case, *, leave: Iterable[str]) -> Unmigration | None:
    """All of the migration, if it lies among the targets and nobody has built on it. Otherwise what it removed."""
    traces = case.read().traces
    earlier = {path: traces.migration[path].before for path in owners(traces.migration, case.plan.paths)}
    if not earlier:
        return None
    try:
        opening = snapshot.verify(Path(case.diagnosis.opening_snapshot.archive))
    except snapshot.SnapshotError:
        return None  # the migrated database still has what the files held
    saved, staying = case.snapshot.entries, set(leave)
    usable = {
        path: was
        for path, was in earlier.items()
        if path not in staying and (not was or was.is_folder or _in(opening.entries, path) == was)
    }
    whole = len(usable) == len(traces.migration) and _as_we_left_it(traces.migration, lambda path: _in(saved, path))
    if traces.used_meanwhile or not whole:
        gone = {path for path in usable if not traces.migration[path].after and path not in saved}
        # An older WAL would be replayed into the newer database.
        usable = {path: was for path, was in usable.items() if was and path in gone and not path.endswith(SIDECARS)}
    return Unmigration(
        opening,
        files=[path for path, was in usable.items() if was and not was.is_folder],
        folders={path: was for path, was in usable.items() if was and was.is_folder},
        new=[path for path, was in usable.items() if not was],
    )


@contextlib.contextmanager
def noting_seeds(case: Case) -> Iterator[None]:
    """Around our checks: in the kept layers, and in a workspace of which a full reset removed only the link."""
    install, plan = case.install, case.plan
    workspaces = set(map(os.path.realpath, install.workspaces)) if case.diagnosis.action == "full" else set()
    roots = [*plan.restore, *workspaces.difference(owners(workspaces, plan.paths))]
    if not roots or writers(install):
        yield
        return
    before = snapshot.scan(roots).entries
    try:
        yield
    finally:
        after = snapshot.scan(roots).entries
        new = after.keys() - before.keys()
        files = [path for path, was in before.items() if was.kind != "dir" and path in after]
        rewritten = owners([path for path in files if after[path].mtime_ns != before[path].mtime_ns], plan.restore)
        note_written(case, [after[path] for path in (*new, *rewritten)])
        around = before.keys() & map(os.path.dirname, new.difference(owners(new, plan.paths)))
        times = {folder: (before[folder].mtime_ns, _listing(folder, without=new)) for folder in around}
        _note(case, folder_times=times | case.read().traces.folder_times)


def note_written(case: Case, entries: Iterable[snapshot.Entry]) -> None:
    _note(case, written=case.read().traces.written | {entry.path: entry.mtime_ns for entry in entries})


def still_ours(case: Case, paths: Iterable[str]) -> list[str]:
    """Those that we wrote, and that nobody has written since."""
    written = case.read().traces.written
    stamps = _stamps(path for path in paths if path in written)
    return [path for path, stamp in stamps.items() if stamp.is_folder or stamp.mtime_ns == written[path]]


def seeds_outside_targets(case: Case) -> list[str]:
    written = case.read().traces.written
    return still_ours(case, sorted(written.keys() - owners(written, case.plan.paths).keys()))


def note_folder_times(case: Case) -> None:
    """Just before the action. No snapshot has the folders that hold the targets."""
    folders = _stamps(os.path.dirname(target.path) for target in case.plan.targets)
    _note(case, folder_times={path: (stamp.mtime_ns, _listing(path)) for path, stamp in folders.items()})


def restore_folder_times(case: Case) -> None:
    for folder, (mtime_ns, listing) in case.read().traces.folder_times.items():
        if _listing(folder) == listing:
            with contextlib.suppress(OSError):  # another user's folder
                os.utime(folder, ns=(mtime_ns, mtime_ns))


def _note(case: Case, **changes: object) -> None:
    with case.lock:
        case.write(traces=case.read().traces.model_copy(update=changes))


def _stamps(paths: Iterable[str]) -> dict[str, Stamp]:
    return {path: stamp for path in paths if (stamp := _on_disk(path))}


def _on_disk(path: str) -> Stamp | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return Stamp(stat.S_ISDIR(status.st_mode), stat.S_IMODE(status.st_mode), status.st_mtime_ns)


def _in(entries: Mapping[str, snapshot.Entry], path: str) -> Stamp | None:
    entry = entries.get(path)
    return Stamp(entry.kind == "dir", entry.mode, entry.mtime_ns) if entry else None


def _listing(folder: str, without: Container[str] = ()) -> str:
    names = (os.fsencode(path.name) for path in children(Path(folder)) if str(path) not in without)
    return hashlib.sha256(b"/".join(names)).hexdigest()
