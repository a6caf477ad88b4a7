"""One file on disk as one member of the tar stream."""

import errno
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from . import database, tar
from .blocks import BLOCK, BlockWriter
from .model import Entry, Meter

# Neither follow a link nor wait on a FIFO that has taken the file's place.
READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EISDIR, errno.ENXIO, errno.ESPIPE)


class Unusable(Exception):
    """The source failed, not the archive."""

    def __init__(self, error: OSError) -> None:
        self.gone = error.errno in REPLACED


def open_source(path: str | Path) -> int:
    try:
        return os.open(path, READ)
    except OSError as error:
        raise Unusable(error) from error


def read_source(descriptor: int, done: int, size: int) -> bytes:
    try:
        return os.pread(descriptor, min(size - done, BLOCK), done)
    except OSError as error:
        raise Unusable(error) from error


def write_member(
    stream: BlockWriter, entry: Entry, source: str | Path, meter: Meter, may_copy_database: Callable[[Entry], bool]
) -> str | None:
    """Return the hash if `source` still has the entry's stamp afterwards. If not, the caller must rewind."""
    size, done, digest = entry.size, 0, hashlib.sha256()
    descriptor = open_source(source)
    try:
        stream.write(tar.header(entry))
        while done < size and (chunk := read_source(descriptor, done, size)):
            if not done and chunk.startswith(database.MAGIC) and not may_copy_database(entry):
                return None
            done += len(chunk)
            digest.update(chunk)
            stream.write(chunk)
            meter.add(len(chunk))
        after = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    if done < size or entry.stamp != (after.st_size, after.st_mtime_ns, after.st_ctime_ns, after.st_ino):
        return None
    stream.write(tar.padding(size))
    return digest.hexdigest()
