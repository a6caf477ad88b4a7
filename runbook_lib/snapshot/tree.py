"""What lies on disk: listing it, comparing it with a snapshot, and adding and removing names."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import MappingProxyType

from runbook_lib.files import sha256_of
from runbook_lib.paths import ancestors, anchor, outermost, owner_among, parent_of, within
from runbook_lib.snapshot.model import Changes, Entry, Kind, Obstacle, Snapshot, SnapshotError, Tree

KINDS: Mapping[int, Kind] = MappingProxyType(
    {
        stat.S_IFREG: "file",
        stat.S_IFDIR: "dir",
        stat.S_IFLNK: "symlink",
        stat.S_IFIFO: "fifo",
        stat.S_IFSOCK: "socket",
    }
)
GONE = (FileNotFoundError, NotADirectoryError)


def describe(path: str, status: os.stat_result) -> Entry:
    mode = status.st_mode
    kind = KINDS.get(stat.S_IFMT(mode), "device")
    size = status.st_size if kind == "file" else 0
    link = os.readlink(path) if kind == "symlink" else ""
    device = ""
    if kind == "device":
        device = f"{stat.filemode(mode)[0]} {os.major(status.st_rdev)} {os.minor(status.st_rdev)}"
    return Entry(
        path, kind, stat.S_IMODE(mode), status.st_uid, status.st_gid, status.st_mtime_ns, size,
        "", link, "", status.st_ctime_ns, status.st_ino, device,
    )  # fmt: skip


def look(path: str) -> Entry | None:
    try:
        return describe(path, os.lstat(path))
    except GONE:
        return None


def walk(roots: Iterable[str], obstacles: list[Obstacle]) -> Iterator[Entry]:
    """Depth first and sorted, which is the order in which tar can give folders their modes back."""
    user = os.geteuid()
    first_names: dict[tuple[int, int], str] = {}
    pending = outermost(roots)[::-1]
    while pending:
        path = pending.pop()
        try:
            status = os.lstat(path)
            entry = describe(path, status)
            if entry.kind == "file":
                if not (entry.uid == user and entry.mode & stat.S_IRUSR) and not os.access(path, os.R_OK):
                    os.lstat(path)  # raises if the file has only gone
                    obstacles.append(Obstacle(path, "unreadable"))
                if status.st_nlink > 1:
                    first = first_names.setdefault((status.st_dev, status.st_ino), path)
                    entry = entry._replace(hard_link="" if first == path else first)
            yield entry
            if entry.kind == "dir":
                prefix = path.rstrip("/") + "/"
                pending += [prefix + name for name in sorted(os.listdir(path), reverse=True)]
        except GONE:
            continue
        except OSError:
            obstacles.append(Obstacle(path, "unreadable"))


def scan(roots: Iterable[str | Path]) -> Tree:
    """List everything at or below `roots`, without opening a file or following a link."""
    obstacles: list[Obstacle] = []
    entries = {entry.path: entry for entry in walk(map(anchor, roots), obstacles)}
    return Tree(entries, tuple(obstacles))


CLOCK_TICK_NS = 20_000_000  # file times are this coarse: two writes within one tick can leave the same stamp


def as_archived(snapshot: Snapshot, paths: Iterable[str | Path]) -> list[str]:
    """Anchor the paths, except those that the snapshot knows: a link may have replaced their folder since."""
    return [
        text if text in snapshot.entries or any(within(root, text) for root in snapshot.roots) else anchor(path)
        for path in paths
        for text in [os.path.abspath(path)]
    ]


def same_contents(snapshot: Snapshot, then: Entry, now: Entry) -> bool:
    if (then.kind, then.size, then.link, then.device) != (now.kind, now.size, now.link, now.device):
        return False
    if then.kind != "file":
        return True
    if then.stamp == now.stamp and then.ctime_ns < snapshot.created.timestamp() * 1e9 - CLOCK_TICK_NS:
        return True
    try:
        return sha256_of(now.path) == then.sha256
    except OSError:
        return False


def changes(snapshot: Snapshot, roots: Iterable[str | Path] | None = None) -> Changes:
    """What differs at or below `roots`. What cannot be read counts as modified; a folder's time does not."""
    places = snapshot.roots if roots is None else as_archived(snapshot, roots)
    unseen = set(filter(owner_among(places), snapshot.entries))
    obstacles: list[Obstacle] = []
    added, modified = set(), set()
    for now in walk((place for place in places if anchor(place) == place), obstacles):
        then = snapshot.entries.get(now.path)
        unseen.discard(now.path)
        if then is None:
            added.add(now.path)
        elif (
            then.mode != now.mode
            or (then.kind == "file" and then.mtime_ns != now.mtime_ns)
            or not same_contents(snapshot, then, now)
        ):
            modified.add(now.path)
    unreadable = {obstacle.path for obstacle in obstacles}
    modified.update(unreadable - added, filter(owner_among(unreadable), unseen))
    return Changes(sorted(added), sorted(unseen - modified), sorted(modified))


def give_name(partial: str | Path, path: str | Path) -> None:
    """Give a finished file its name, which must be free."""
    try:
        os.link(partial, path, follow_symlinks=False)
    except OSError:
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path)) from None
        os.rename(partial, path)  # a file system without hard links
    else:
        os.unlink(partial)


class Keys:
    """Opens folders that we own, and remembers their modes."""

    def __init__(self) -> None:
        self.modes: dict[str, int] = {}
        self._tried: set[tuple[str, int]] = set()

    def unlock(self, folder: str, need: int = os.W_OK | os.X_OK) -> None:
        if (folder, need) in self._tried:
            return
        self._tried.add((folder, need))
        if not os.access(folder, need):
            with suppress(OSError):  # the write that follows reports it
                mode = stat.S_IMODE(os.stat(folder).st_mode)
                os.chmod(folder, mode | stat.S_IRWXU)
                self.modes.setdefault(folder, mode)


@contextmanager
def borrowed_keys() -> Iterator[Keys]:
    keys = Keys()
    try:
        yield keys
    finally:
        for folder in sorted(keys.modes, reverse=True):
            with suppress(*GONE):
                os.chmod(folder, keys.modes[folder])


def remove(paths: Iterable[str | Path]) -> None:
    """Remove exactly these names. A folder that is not empty stays, and so does what a listed link leads to."""
    names = sorted({os.path.abspath(path) for path in paths}, reverse=True)
    parents = {parent_of(name) for name in names}
    folders = parents.union(*map(ancestors, parents))
    failed = []
    with borrowed_keys() as keys:
        for folder in sorted(folders):
            keys.unlock(folder, os.X_OK)
        links = [folder for folder in folders.intersection(names) if os.path.islink(folder)]
        behind_link = owner_among(links)
        for name in names:
            if behind_link(parent_of(name)):
                continue
            keys.unlock(parent_of(name))
            try:
                (os.rmdir if stat.S_ISDIR(os.lstat(name).st_mode) else os.unlink)(name)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ENOTEMPTY, errno.EEXIST):
                    failed.append(Obstacle(name, "unremovable"))
    if failed:
        raise SnapshotError("destination_unusable", obstacles=failed)
