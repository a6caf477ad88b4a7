"""Every way in which work on a snapshot is refused or fails."""

import errno
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from runbook_lib.errors import RunbookError

from .model import Obstacle

WORDS = {
    "snapshot_blocked": ("Some files or folders cannot be read.", "Make them readable, then try again."),
    "snapshot_changed": ("A file changed while it was being copied.", "Stop what writes to it, then try again."),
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
    "archive_damaged": ("The archive is damaged, or is not a snapshot.", "Use another snapshot."),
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
        listed = "\n".join(f"{why}: {path!r}" for path, why in self.obstacles)
        super().__init__(code, *WORDS[code], detail=listed or str(detail))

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
