"""The walk that lists what lies on disk."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType

from runbook_lib.paths import anchor, outermost

from .model import Entry, Kind, Obstacle, Tree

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
