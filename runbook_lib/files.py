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
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def own_like(path: Path, like: os.stat_result) -> None:
    if os.geteuid() == 0:
        with suppress(OSError):  # a container or a network disk may not know the owner
            os.chown(path, like.st_uid, like.st_gid)


def sha256_of(path: str | Path) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
