"""Small file operations that several parts need."""

import hashlib
import os
import tempfile
from mmap import mmap
from pathlib import Path

TEMPORARY_PREFIX = ".runbook-"


def write_atomically(path: Path, data: bytes | mmap, *, mode: int = 0o600, durable: bool = True) -> None:
    """Replace `path` so that a crash leaves either the old bytes or the new."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=TEMPORARY_PREFIX)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            os.fchmod(descriptor, mode)
            stream.write(data)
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


def sha256_of(path: str | Path) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
