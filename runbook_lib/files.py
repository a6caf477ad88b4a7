"""Small file operations that several parts need."""

import hashlib
import io
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

TEMPORARY_PREFIX = ".runbook-"


def write_atomically(path: Path, data: bytes | BinaryIO, *, mode: int = 0o600, durable: bool = True) -> None:
    """Replace `path` so that a crash leaves either the old bytes or the new."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=TEMPORARY_PREFIX)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            os.fchmod(descriptor, mode)
            shutil.copyfileobj(io.BytesIO(data) if isinstance(data, bytes) else data, stream)
            if durable:
                stream.flush()
                os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    if durable:
        sync(path.parent)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def set_owner(target: str | Path | int, uid: int, gid: int, *, follow: bool = True) -> None:
    """Only root can, and has to: the gateway's user must still be able to read what root has written."""
    if os.geteuid() == 0:
        with suppress(OSError):  # a container or a network disk may not know the owner
            os.chown(target, uid, gid, follow_symlinks=follow)


def own_like(path: Path, like: os.stat_result) -> None:
    set_owner(path, like.st_uid, like.st_gid)


def children(folder: Path) -> list[Path]:
    """What a folder holds, by name; nothing if it cannot be listed."""
    try:
        return [folder / name for name in sorted(os.listdir(folder))]
    except (OSError, ValueError):
        return []


def is_absent(path: Path) -> bool:
    """Not so for a file in a folder that we may not enter: that is unknown."""
    try:
        os.lstat(path)
    except (OSError, ValueError) as error:
        return not isinstance(error, PermissionError)
    return False


def is_readable(path: str | Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)


def bytes_in(path: Path) -> bytes:
    return path.read_bytes() if is_readable(path) else b""


def sha256_of(path: str | Path) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
