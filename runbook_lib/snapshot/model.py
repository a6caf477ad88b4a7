"""The values that this package hands out, and the errors that it raises."""

import errno
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

from runbook_lib.errors import RunbookError

Kind = Literal["file", "dir", "symlink", "fifo", "socket", "device"]
Progress = Callable[[int, int], None]
STEPS_SUFFIX = ".restore.txt"
SUFFIX = ".tar.gz"
_ORDER = re.compile(r"(\d{8}T\d{6}Z)(?:_(\d+))?")
PART_BYTES = 4 << 20  # what a worker takes at a time


class Entry(NamedTuple):
    """One name on disk. The fields, in this order, are a row of the index."""

    path: str
    kind: Kind
    mode: int
    uid: int
    gid: int
    mtime_ns: int
    size: int
    sha256: str = ""
    link: str = ""
    hard_link: str = ""  # the file's first name, in each of its later names
    ctime_ns: int = 0
    inode: int = 0
    device: str = ""  # "c" or "b", major, minor: "c 1 3"
    offset: int = 0  # of the header, in the uncompressed tar stream

    @property
    def stored_bytes(self) -> int:
        return 0 if self.hard_link else self.size

    @property
    def stamp(self) -> tuple[int, int, int, int]:
        """What any write to the file changes."""
        return self.size, self.mtime_ns, self.ctime_ns, self.inode

    def stored(self, sha256: str, offset: int) -> "Entry":
        """Three times as fast as `_replace`."""
        return Entry._make((*self[:7], sha256, *self[8:-1], offset))


class Obstacle(NamedTuple):
    path: str
    why: Literal["unreadable", "changed", "unremovable"]


class Changes(NamedTuple):
    added: list[str]
    removed: list[str]
    modified: list[str]


@dataclass(frozen=True)
class Tree:
    """What is on disk, each folder before its contents."""

    entries: dict[str, Entry] = field(repr=False)
    obstacles: tuple[Obstacle, ...] = field(repr=False)

    @property
    def files(self) -> int:
        return sum(entry.kind == "file" for entry in self.entries.values())

    @property
    def bytes(self) -> int:
        return total_bytes(self.entries.values())


@dataclass(frozen=True)
class Snapshot:
    """An archive and its index. Paths stay out of the repr, which a notebook would save."""

    archive: Path = field(repr=False)
    label: str
    created: datetime
    roots: tuple[str, ...] = field(repr=False)
    entries: dict[str, Entry] = field(repr=False)
    skipped: tuple[Obstacle, ...] = field(repr=False)
    files: int
    bytes: int

    @property
    def instructions(self) -> Path:
        return instructions_for(self.archive)

    def require_complete(self) -> None:
        if self.skipped:
            raise SnapshotError("snapshot_incomplete", self.archive, obstacles=self.skipped)


class Summary(NamedTuple):
    """A line of a listing. With a `problem` (an error code), `created` is the file's time and counts are 0."""

    archive: Path
    label: str
    created: datetime
    files: int
    bytes: int
    roots: tuple[str, ...]
    size: int
    problem: str = ""
    skipped: int = 0  # files that it lacks, or holds in a copy that may be torn

    @property
    def damaged(self) -> bool:
        return bool(self.problem)


class Meter:
    """Adds up bytes, and tells `progress` at most 20 times a second."""

    def __init__(self, progress: Progress | None = None, total: int = 0) -> None:
        self._progress = progress
        self._total = total
        self._done = 0
        self._due = 0.0
        self._lock = threading.Lock()

    def add(self, count: int) -> None:
        if self._progress:
            with self._lock:
                self._done += count
                if (now := time.monotonic()) >= self._due:
                    self._due = now + 0.05
                    self._progress(min(self._done, self._total), self._total)

    def finish(self) -> None:
        if self._progress:
            self._progress(self._total, self._total)


def total_bytes(entries: Iterable[Entry]) -> int:
    """The size of the contents, a hard-linked file counted once."""
    return sum(entry.stored_bytes for entry in entries)


def order_of(archive: Path) -> tuple[str, int]:
    """Sorts the archives of one folder as they were taken, to the second, whatever the clock said."""
    return max(((time, int(count or 0)) for time, count in _ORDER.findall(archive.name)), default=("", 0))


def instructions_for(archive: Path) -> Path:
    return archive.with_name(archive.name.removesuffix(SUFFIX) + STEPS_SUFFIX)


WORDS = {
    "snapshot_blocked": ("Some files or folders cannot be read.", "Make them readable, then try again."),
    "snapshot_changed": ("A file changed while it was being copied.", "Stop what writes to it, then try again."),
    "snapshot_incomplete": (
        "The snapshot lacks a sound copy of some files. All others are in it.",
        "Stop what writes to them, or make them readable, and take a new snapshot.",
    ),
    "no_room": ("The destination has too little free space.", "Free some space or choose another disk."),
    "unsafe_destination": (
        "The backup folder lies inside what it is meant to protect.",
        "Choose a backup folder outside the install.",
    ),
    "destination_not_private": (
        "Other users can open the backup folder.",
        "Choose a new folder, or make this one your own with mode 700.",
    ),
    "destination_unusable": ("The destination cannot be written.", "Check its path and permissions."),
    "archive_damaged": ("The archive is damaged, or is neither a snapshot nor a backup of OpenClaw's.", "Use another."),
    "archive_missing": ("The archive is missing or cannot be opened.", "Check its path and permissions."),
    "unknown_format": ("The archive has a format that this version cannot read.", "Upgrade, or unpack it with tar."),
    "worker_died": ("A process that shared the work was killed.", "See that there is free memory, then try again."),
    "not_in_snapshot": ("The snapshot holds no such file.", "Use another snapshot."),
}  # fmt: skip


class SnapshotError(RunbookError):
    def __init__(
        self, code: str, detail: object = "", *, obstacles: Iterable[Obstacle] = (), bytes_needed: int = 0
    ) -> None:
        self.obstacles = tuple(obstacles)
        self.bytes_needed = bytes_needed
        listed = [f"{why}: {path!r}" for path, why in self.obstacles]
        super().__init__(code, *WORDS[code], detail="\n".join([str(detail), *listed]).strip())

    def __reduce__(self) -> tuple[object, ...]:
        """So that it can come from another process."""
        return SnapshotError, (self.code,), self.__dict__


def require_room(destination: Path, needed: int) -> None:
    free = shutil.disk_usage(next(p for p in (destination, *destination.parents) if p.exists())).free
    if free < needed:
        detail = f"{destination}: {needed:,} bytes needed, {free:,} free"
        raise SnapshotError("no_room", detail, bytes_needed=needed)


@contextmanager
def writing(needed: int = 0) -> Iterator[None]:
    """Turn the system's errors into ours."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise SnapshotError("no_room", error, bytes_needed=needed) from error
        raise SnapshotError("destination_unusable", error) from error
