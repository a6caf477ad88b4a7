"""A byte stream kept as independent gzip members, so that threads share the work and a reader can seek."""

import os
import struct
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import accumulate
from typing import BinaryIO

from isal import igzip_lib, isal_zlib

from .errors import SnapshotError

BLOCK = 1 << 20
AHEAD = 8  # blocks in flight, which bounds memory
GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
Table = list[tuple[int, int]]  # the length and CRC-32 of each block as it lies in the file


@contextmanager
def workers() -> Iterator[Executor]:
    # Once it has freed a chunk this large, glibc reuses block buffers and stops handing each back to the
    # kernel (M_MMAP_THRESHOLD in mallopt(3)). That saves nine in ten page faults, a fifth of the time.
    bytes(16 * BLOCK)
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 4))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def compress(data: bytes | bytearray) -> bytes:
    """One gzip member. Data whose samples hardly shrink, such as photos, is only stored."""
    # An odd stride, or every sample would fall on the same part of a database's pages.
    sample = b"".join(data[at : at + 2048] for at in range(0, len(data), BLOCK // 8 + 509))
    if len(igzip_lib.compress(sample, 1)) < 0.9 * len(sample):
        return igzip_lib.compress(data, 1, igzip_lib.COMP_GZIP)
    ending = struct.pack("<II", isal_zlib.crc32(data), len(data))
    return b"".join((GZIP_HEADER, zlib.compress(data, 0, -15), ending))


def _expand(member: bytes) -> bytes:
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
    data = inflater.decompress(member, BLOCK + 1)
    if not inflater.eof or inflater.unused_data:
        raise ValueError("not exactly one gzip member")
    return data


class BlockWriter:
    def __init__(self, file: BinaryIO, pool: Executor) -> None:
        self.position = 0
        self._file = file
        self._pool = pool
        self._table: Table = []
        self._buffer = bytearray()
        self._pending: deque[Future[None]] = deque()

    def write(self, data: bytes) -> None:
        self.position += len(data)
        rest: bytes | memoryview = data
        while len(rest) >= (room := BLOCK - len(self._buffer)):
            rest = memoryview(rest)
            self._buffer += rest[:room]
            rest = rest[room:]
            self._submit()
        self._buffer += rest

    def rewind(self, position: int) -> None:
        """Take back everything from `position` on."""
        number, keep = divmod(position, BLOCK)
        if number < self.position // BLOCK:
            self._drain(0)
            start = self._file.seek(sum(length for length, _ in self._table[:number]))
            self._buffer = bytearray(_expand(self._file.read(self._table[number][0])))
            self._file.truncate(self._file.seek(start))
            del self._table[number:]
        del self._buffer[keep:]
        self.position = position

    def finish(self) -> Table:
        if self._buffer:
            self._submit()
        self._drain(0)
        return self._table

    def _submit(self) -> None:
        previous = self._pending[-1] if self._pending else None
        self._pending.append(self._pool.submit(self._store, self._buffer, previous))
        self._buffer = bytearray()
        self._drain(AHEAD)

    def _store(self, data: bytearray, previous: Future[None] | None) -> None:
        member = compress(data)
        row = len(member), isal_zlib.crc32(member)
        if previous:
            previous.result()
        self._file.write(member)
        self._table.append(row)

    def _drain(self, leave: int) -> None:
        while len(self._pending) > leave:
            self._pending.popleft().result()


class Blocks:
    """The blocks of an open archive, which any number of readers may share."""

    def __init__(self, file: BinaryIO, pool: Executor, table: Table, size: int) -> None:
        self.pool = pool
        self.size = size
        self._file = file
        self._table = table
        self._starts = [0, *accumulate(length for length, _ in table)]

    def load(self, number: int) -> memoryview:
        try:
            length, checksum = self._table[number]
            member = os.pread(self._file.fileno(), length, self._starts[number])
            data = _expand(member)
            if isal_zlib.crc32(member) != checksum or len(data) != min(BLOCK, self.size - number * BLOCK):
                raise ValueError("it differs from the index")
        except (OSError, ValueError, IndexError, igzip_lib.IsalError) as error:  # type: ignore[misc]
            raise SnapshotError("archive_damaged", f"block {number}: {error}") from error
        return memoryview(data)


class BlockReader:
    """Reads forwards, expanding the `wanted` blocks ahead of time and any other on demand."""

    def __init__(self, blocks: Blocks, wanted: Iterable[int]) -> None:
        self.position = 0
        self._blocks = blocks
        self._wanted = iter(wanted)
        self._ahead: deque[tuple[int, Future[memoryview]]] = deque()
        self._number = -1
        self._block = memoryview(b"")

    def pieces(self, size: int) -> Iterator[memoryview]:
        while size:
            number, start = divmod(self.position, BLOCK)
            if number != self._number:
                self._number, self._block = number, self._fetch(number)
            piece = self._block[start : start + size]
            if not piece:
                raise SnapshotError("archive_damaged", "a member lies past the end")
            self.position += len(piece)
            size -= len(piece)
            yield piece

    def matches(self, expected: bytes) -> bool:
        return b"".join(self.pieces(len(expected))) == expected

    def _fetch(self, number: int) -> memoryview:
        while True:
            while len(self._ahead) < AHEAD and (upcoming := next(self._wanted, None)) is not None:
                self._ahead.append((upcoming, self._blocks.pool.submit(self._blocks.load, upcoming)))
            if not self._ahead or self._ahead[0][0] > number:
                return self._blocks.load(number)
            loaded, block = self._ahead.popleft()
            if loaded == number:
                return block.result()
