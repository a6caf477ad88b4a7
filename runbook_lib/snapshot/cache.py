"""Keeps the bulk of a large snapshot out of the system's cache.

Filling it takes longer than the disk does, and pushes out what other programs need.
"""

import os
from contextlib import suppress
from typing import BinaryIO

from .model import Entry

CACHED = 512 << 20  # of an archive or a restore
LARGE_FILE = 64 << 20
RWF_DONTCACHE = 0x80  # see pwritev2(2); Python names it from 3.15 on


def release(file: BinaryIO, start: int, end: int) -> None:
    """For bytes that are not on disk yet, this starts the write, and a later call frees them."""
    if end > CACHED and hasattr(os, "posix_fadvise"):
        start = max(start, CACHED)
        os.posix_fadvise(file.fileno(), start, end - start, os.POSIX_FADV_DONTNEED)


def write(descriptor: int, data: memoryview, member: Entry) -> int:
    if (member.offset > CACHED or member.size > LARGE_FILE) and len(data) > 1 << 16:
        with suppress(OSError, NotImplementedError):  # before Linux 6.14, and on some file systems
            return os.pwritev(descriptor, [data], -1, RWF_DONTCACHE)
    return os.write(descriptor, data)
