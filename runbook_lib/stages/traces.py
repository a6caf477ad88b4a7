"""The last traces that undo takes back: folder times, and what 2026.7 writes and migrates when it is only asked."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from runbook_lib import snapshot
from runbook_lib.incident.case import Case
from runbook_lib.incident.record import Stamp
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
    wrote = {path: (known[path][0] if path in known else before.get(path), after.get(path)) for path in changed}
    case.update(asking_wrote=known | wrote if alone and not writers(install) else None)


def take_back(case: Case) -> None:
    """Call it once the targets are as the action's snapshot has them, which therefore holds all that goes here."""
    wrote = case.record.asking_wrote or {}
    standing = {path: stamps for path, stamps in wrote.items() if stamps[1]}
    if wrote and len(owners(wrote, case.plan.paths)) == len(wrote) and _as_we_left_them(standing):
        _unmigrate(case, {path: was for path, (was, _) in wrote.items()})
    for folder, (mtime_ns, listing) in case.plan.times_around.items():
        if _listing(Path(folder)) == listing:
            with contextlib.suppress(OSError):  # another user's folder
                os.utime(folder, ns=(mtime_ns, mtime_ns))


def _unmigrate(case: Case, earlier: dict[str, Stamp | None]) -> None:
    try:
        opening = snapshot.verify(Path(case.diagnosis.opening_snapshot.archive))
    except snapshot.SnapshotError:
        return
    folders = {path: was for path, was in earlier.items() if was and stat.S_ISDIR(was[0])}
    files = {path: was for path, was in earlier.items() if was and path not in folders}
    if all(path in opening.entries and opening.entries[path].mtime_ns == was[1] for path, was in files.items()):
        snapshot.remove(earlier.keys() - folders.keys())
        snapshot.put_back(opening, files)
        for path, (mode, mtime_ns) in folders.items():
            os.makedirs(path, exist_ok=True)
            os.chmod(path, stat.S_IMODE(mode))
            os.utime(path, ns=(mtime_ns, mtime_ns))


def _as_we_left_them(wrote: dict[str, tuple[Stamp | None, Stamp | None]]) -> bool:
    new_sidecar = any(path + part not in wrote and os.path.lexists(path + part) for path in wrote for part in SIDECARS)
    return not new_sidecar and all(_stamp(path) == left for path, (_, left) in wrote.items())


def _stamps(install: Install) -> dict[str, Stamp]:
    """Of the state folder, less what a person may edit at any moment."""
    paths = snapshot.scan(rewritable_paths(install)).entries
    inside = owners({*paths, *map(os.path.dirname, paths)}, [os.path.realpath(install.state)])
    edited = owners(inside, map(os.path.realpath, [*install.workspaces, *install.config_files]))
    return {path: stamp for path in inside if path not in edited and (stamp := _stamp(path))}


def _stamp(path: str) -> Stamp | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_mode, status.st_mtime_ns


def _listing(folder: Path) -> str:
    return hashlib.sha256(b"/".join(os.fsencode(path.name) for path in children(folder))).hexdigest()
