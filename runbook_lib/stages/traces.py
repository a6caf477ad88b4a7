"""The last traces that undo takes back: folder times, 2026.7's migrations, and templates seeded behind a link."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from runbook_lib import snapshot
from runbook_lib.incident.case import Case
from runbook_lib.incident.record import Stamp, Written
from runbook_lib.openclaw.config import children
from runbook_lib.openclaw.gateway import writers
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.rewritable import rewritable_paths
from runbook_lib.rules.targets import owners
from runbook_lib.snapshot.database import SIDECARS


def times_around(targets: Iterable[str]) -> dict[str, tuple[int, str]]:
    """The time and the listing of each folder that holds a target. No snapshot has these."""
    folders = {Path(target).parent for target in targets}
    return {str(folder): (folder.stat().st_mtime_ns, _listing(folder)) for folder in folders if os.path.isdir(folder)}


@contextlib.contextmanager
def noting_writes(case: Case) -> Iterator[None]:
    """Around a question to OpenClaw. Once anyone else has had a hand in those files, they stay as they are."""
    install, known = case.install, case.record.asking_wrote
    if known is None or not install.dialect.every_command_writes:
        yield
        return
    alone, before = not writers(install) and _as_we_left_them(known), _stamps(install)
    yield
    after = _stamps(install)
    changed = {path for path in before | after if before.get(path) != after.get(path)}
    databases = {path.removesuffix(part) for path in changed for part in SIDECARS}
    changed |= {path + part for path in databases for part in ("", *SIDECARS)} & after.keys()
    case.update(asking_wrote=_extended(known, changed, before, after) if alone and not writers(install) else None)


@contextlib.contextmanager
def noting_seeds(case: Case) -> Iterator[None]:
    """Around our checks. Where a full reset removed only a link, the workspace behind it is no target of undo."""
    workspaces = [os.path.realpath(path) for path in case.install.workspaces]
    watched = case.diagnosis.action == "full" and not writers(case.install)
    roots = [path for path in workspaces if watched and not owners([path], case.plan.paths)]
    before = _stamped(snapshot.scan(roots).entries)
    try:
        yield
    finally:
        after = _stamped(snapshot.scan(roots).entries)
        changed = {path for path in after if path not in before or _is_folder(after[path])}
        changed = {path for path in changed if before.get(path) != after[path]}
        case.update(checks_wrote=_extended(case.record.checks_wrote, changed, before, after))


def take_back(case: Case) -> None:
    """Call it once the targets are as the action's snapshot has them, which therefore holds all that goes here."""
    wrote = case.record.asking_wrote or {}
    standing = {path: stamps for path, stamps in wrote.items() if stamps[1]}
    if wrote and len(owners(wrote, case.plan.paths)) == len(wrote) and _as_we_left_them(standing):
        _unmigrate(case, {path: was for path, (was, _) in wrote.items()})
    seeds = {path: was for path, (was, left) in case.record.checks_wrote.items() if _stamp(path) == left}
    if new := [path for path, was in seeds.items() if not was]:
        case.take_snapshot(new, "seeded", live=False)
        snapshot.remove(new)
        _restamp({path: was for path, was in seeds.items() if was})
    for folder, (mtime_ns, listing) in case.plan.times_around.items():
        if _listing(Path(folder)) == listing:
            with contextlib.suppress(OSError):  # another user's folder
                os.utime(folder, ns=(mtime_ns, mtime_ns))


def _unmigrate(case: Case, earlier: dict[str, Stamp | None]) -> None:
    try:
        opening = snapshot.verify(Path(case.diagnosis.opening_snapshot.archive))
    except snapshot.SnapshotError:
        return
    folders = {path: was for path, was in earlier.items() if was and _is_folder(was)}
    files = {path: was for path, was in earlier.items() if was and path not in folders}
    if all(path in opening.entries and opening.entries[path].mtime_ns == was[1] for path, was in files.items()):
        snapshot.remove(earlier.keys() - folders.keys())
        snapshot.put_back(opening, files)
        _restamp(folders)


def _restamp(folders: dict[str, Stamp]) -> None:
    for path, (mode, mtime_ns) in sorted(folders.items(), reverse=True):
        os.makedirs(path, exist_ok=True)
        os.chmod(path, stat.S_IMODE(mode))
        os.utime(path, ns=(mtime_ns, mtime_ns))


def _extended(known: Written, changed: set[str], before: dict[str, Stamp], after: dict[str, Stamp]) -> Written:
    return known | {path: (known[path][0] if path in known else before.get(path), after.get(path)) for path in changed}


def _is_folder(stamp: Stamp) -> bool:
    return stat.S_ISDIR(stamp[0])


def _as_we_left_them(wrote: Written) -> bool:
    new_sidecar = any(path + part not in wrote and os.path.lexists(path + part) for path in wrote for part in SIDECARS)
    return not new_sidecar and all(_stamp(path) == left for path, (_, left) in wrote.items())


def _stamps(install: Install) -> dict[str, Stamp]:
    """Of the state folder, less what a person may edit at any moment."""
    state, paths = os.path.realpath(install.state), snapshot.scan(rewritable_paths(install)).entries
    inside = owners({state, *paths, *map(os.path.dirname, paths)}, [state])
    edited = owners(inside, map(os.path.realpath, [*install.workspaces, *install.config_files]))
    return _stamped(inside.keys() - edited.keys())


def _stamped(paths: Iterable[str]) -> dict[str, Stamp]:
    return {path: stamp for path in paths if (stamp := _stamp(path))}


def _stamp(path: str) -> Stamp | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_mode, status.st_mtime_ns


def _listing(folder: Path) -> str:
    return hashlib.sha256(b"/".join(os.fsencode(path.name) for path in children(folder))).hexdigest()
