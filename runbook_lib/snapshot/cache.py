"""Keeps the bulk of a large snapshot out of the system's cache.

Filling it takes longer than the disk does, and pushes out what other programs need.
"""

import fcntl
import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

from .model import Entry

CACHED = 512 << 20  # of an archive or a restore
SMALL_FILE, LARGE_FILE = 64 << 10, 64 << 20
PAGE, BUFFER = 4096, 1 << 20
RWF_DONTCACHE = 0x80  # see pwritev2(2); Python names it from 3.15 on


def release(file: BinaryIO, start: int, end: int) -> None:
    """For bytes that are not on disk yet, this starts the write, and a later call frees them."""
    if end > CACHED and hasattr(os, "posix_fadvise"):
        start = max(start, CACHED)
        os.posix_fadvise(file.fileno(), start, end - start, os.POSIX_FADV_DONTNEED)


def write(descriptor: int, contents: Iterable[memoryview], member: Entry) -> None:
    """Fill a new file. Direct writes wait for the disk, which pays only while other workers have files to write."""
    direct = member.offset > CACHED and member.size > SMALL_FILE and _go_direct(descriptor)
    for piece in _in_whole_pages(contents) if direct else contents:
        while piece:
            piece = piece[_write_some(descriptor, piece, passing=member.size > LARGE_FILE and not direct) :]
    if direct:
        os.ftruncate(descriptor, member.size)


def _write_some(descriptor: int, data: memoryview, *, passing: bool) -> int:
    if passing:
        with suppress(OSError, NotImplementedError):  # before Linux 6.14, and on some file systems
            return os.pwritev(descriptor, [data], -1, RWF_DONTCACHE)
    return os.write(descriptor, data)


def _go_direct(descriptor: int) -> bool:
    if hasattr(os, "O_DIRECT") and os.fstat(descriptor).st_blksize == PAGE:
        with suppress(OSError):  # not every file system can
            fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT)
            return True
    return False


def _in_whole_pages(contents: Iterable[memoryview]) -> Iterator[memoryview]:
    """The same bytes and then some padding, at the addresses and in the lengths that direct writes need."""
    buffer, filled = memoryview(mmap.mmap(-1, BUFFER, flags=mmap.MAP_PRIVATE)), 0
    for piece in contents:
        while taken := min(len(piece), BUFFER - filled):
            buffer[filled : filled + taken], piece = piece[:taken], piece[taken:]
            filled += taken
            if filled == BUFFER:
                yield buffer
                filled = 0
    yield buffer[: filled + -filled % PAGE]
