"""What the runbook changes beside the action. It is recorded so that undo can tell it from the user's work.

Before the action's snapshot, 2026.7 migrates its state folder when it is merely asked; the opening snapshot has the
earlier files. After it, our checks make OpenClaw seed templates into a workspace.
"""

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from runbook_lib import snapshot
from runbook_lib.actions.operations import Job
from runbook_lib.files import children
from runbook_lib.incident.case import Case
from runbook_lib.incident.record import Change, Record, Stamp
from runbook_lib.openclaw.gateway import writers
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import SEEDED
from runbook_lib.openclaw.snapshot_paths import rewritable_paths, writes_when_asked
from runbook_lib.paths import owners
from runbook_lib.snapshot.database import SIDECARS


@contextlib.contextmanager
def recording_migration(case: Case, install: Install) -> Iterator[None]:
    """Around a question to OpenClaw."""
    if not writes_when_asked(install):
        yield
        return
    known = case.read().side_effects.migration
    before = None if writers(install) else _stamps(_rewritable(install))
    if before is None or not _as_we_left_it(known, _on_disk):
        _remember(case, used_meanwhile=True)
    yield
    if before is None or writers(install):
        _remember(case, used_meanwhile=True)
        return
    after = _stamps({*before, *_rewritable(install)})
    first = before | {path: change.before for path, change in known.items()}
    changes = {path: Change(first.get(path), after.get(path)) for path in _migrated(install, before, after)}
    _remember(case, migration=known | changes)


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


def unmigration(job: Job, *, leave: Iterable[str]) -> Unmigration | None:
    """All of the migration, if it lies among the targets and nobody has built on it. Otherwise what it removed."""
    effects = job.record.side_effects
    earlier = {path: effects.migration[path].before for path in owners(effects.migration, job.record.planned.paths)}
    if not earlier:
        return None
    try:
        opening = snapshot.verify(Path(job.record.diagnosed.opening_snapshot.archive))
    except snapshot.SnapshotError:
        return None  # the migrated database still has what the files held
    saved, staying = job.snapshot.entries, set(leave)
    usable = {
        path: was
        for path, was in earlier.items()
        if path not in staying and (not was or was.is_folder or _in(opening.entries, path) == was)
    }
    whole = len(usable) == len(effects.migration) and _as_we_left_it(effects.migration, lambda path: _in(saved, path))
    if effects.used_meanwhile or not whole:
        gone = {path for path in usable if not effects.migration[path].after and path not in saved}
        # An older WAL would be replayed into the newer database.
        usable = {path: was for path, was in usable.items() if was and path in gone and not path.endswith(SIDECARS)}
    return Unmigration(
        opening,
        files=[path for path, was in usable.items() if was and not was.is_folder],
        folders={path: was for path, was in usable.items() if was and was.is_folder},
        new=[path for path, was in usable.items() if not was],
    )


@contextlib.contextmanager
def recording_seeds(case: Case, install: Install) -> Iterator[None]:
    """Around our checks, after a reset. Only OpenClaw's own names count: people may be writing meanwhile."""
    record = case.read()
    if not record.action.is_reset or writers(install):
        yield
        return
    places = [os.path.join(os.path.realpath(workspace), name) for workspace in install.workspaces for name in SEEDED]
    unseeded = [place for place in places if not os.path.lexists(place)]
    folders = _stamps(map(os.path.dirname, unseeded))
    try:
        yield
    finally:
        seeds = snapshot.scan(unseeded).entries
        outside = seeds.keys() - owners(seeds, record.planned.paths).keys()
        around = folders.keys() & map(os.path.dirname, outside)
        times = {folder: (folders[folder].mtime_ns, _listing(folder, without=seeds)) for folder in around}
        effects, written = record.side_effects, {path: entry.mtime_ns for path, entry in seeds.items()}
        _remember(case, written=effects.written | written, folder_times=times | effects.folder_times)


def still_ours(record: Record, paths: Iterable[str]) -> list[str]:
    """Those that our checks brought about, and that nobody has written since."""
    written = record.side_effects.written
    stamps = _stamps(path for path in paths if path in written)
    return [path for path, stamp in stamps.items() if stamp.is_folder or stamp.mtime_ns == written[path]]


def seeds_outside_targets(record: Record) -> list[str]:
    written = record.side_effects.written
    return still_ours(record, sorted(written.keys() - owners(written, record.planned.paths).keys()))


def record_folder_times(case: Case) -> None:
    """Just before the action. No snapshot has the folders that hold the targets."""
    record = case.read()
    folders = _stamps(os.path.dirname(target.path) for target in record.planned.targets)
    times = {path: (stamp.mtime_ns, _listing(path)) for path, stamp in folders.items()}
    _remember(case, folder_times=times | record.side_effects.folder_times if record.execution else times)


def restore_folder_times(record: Record) -> None:
    for folder, (mtime_ns, listing) in record.side_effects.folder_times.items():
        if _listing(folder) == listing:
            with contextlib.suppress(OSError):  # another user's folder
                os.utime(folder, ns=(mtime_ns, mtime_ns))


def _remember(case: Case, **changes: object) -> None:
    with case.lock:
        case.write(side_effects=case.read().side_effects.but(**changes))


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
