"""A byte stream kept as independent gzip members, so that workers can share it and a reader can seek."""

import os
import struct
import zlib
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from typing import BinaryIO, NamedTuple

from isal import igzip_lib, isal_zlib

from . import cache
from .errors import SnapshotError

BLOCK = 1 << 20  # the most that one holds
AHEAD = 6  # blocks in flight, which bounds memory
GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
Table = list[tuple[int, int, int]]  # of each block: its size, and its length and CRC-32 as it lies in the file


class Block(NamedTuple):
    start: int  # in the stream
    size: int
    place: int  # in the file
    length: int
    checksum: int


def lay_out(table: Table) -> list[Block]:
    blocks, start, place = [], 0, 0
    for size, length, checksum in table:
        blocks.append(Block(start, size, place, length, checksum))
        start, place = start + size, place + length
    return blocks


def covering(blocks: list[Block], start: int, end: int) -> list[Block]:
    """The blocks that hold the stream from `start` up to `end`."""
    first, after = (bisect_right(blocks, position, key=lambda block: block.start) for position in (start, end - 1))
    return blocks[first - 1 : after]


def compress(data: bytes | bytearray) -> bytes:
    """One gzip member. Data whose samples shrink by less than a quarter, such as photos, is only stored."""
    # An odd stride, or every sample would fall on the same part of a database's pages.
    sample = b"".join(data[at : at + 2048] for at in range(0, len(data), BLOCK // 8 + 509))
    if len(igzip_lib.compress(sample, 1)) < 0.75 * len(sample):
        return igzip_lib.compress(data, 1, igzip_lib.COMP_GZIP)
    ending = struct.pack("<II", isal_zlib.crc32(data), len(data))
    return b"".join((GZIP_HEADER, zlib.compress(data, 0, -15), ending))


def load(file: BinaryIO, block: Block) -> memoryview:
    try:
        member = os.pread(file.fileno(), block.length, block.place)
        cache.release(file, block.place, block.place + block.length)
        inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
        data = inflater.decompress(member, BLOCK + 1)
        if not inflater.eof or inflater.unused_data:
            raise ValueError("not exactly one gzip member")
        if (len(data), isal_zlib.crc32(member)) != (block.size, block.checksum):
            raise ValueError("it differs from the index")
    except (OSError, ValueError, igzip_lib.IsalError) as error:  # type: ignore[misc]
        raise SnapshotError("archive_damaged", f"the block at byte {block.place}: {error}") from error
    return memoryview(data)


class BlockWriter:
    """With a `pool`, blocks are compressed in its threads."""

    def __init__(self, file: BinaryIO, pool: Executor | None = None) -> None:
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
            self.end_block()
        self._buffer += rest

    def end_block(self) -> None:
        data, self._buffer = self._buffer, bytearray()
        if data and self._pool:
            self._pending.append(self._pool.submit(self._store, data, self._pending[-1] if self._pending else None))
            self._drain(AHEAD)
        elif data:
            self._store(data, None)

    def append(self, source: BinaryIO, table: Table) -> None:
        """Go on with blocks that another writer has made."""
        self.finish()
        for row in table:
            self._add(source.read(row[1]), row)
            self.position += row[0]

    def rewind(self, position: int) -> None:
        """Take back everything from `position` on."""
        if position < self.position - len(self._buffer):
            self.finish()
            blocks = covering(lay_out(self._table), position, self.position)
            self._buffer, self.position = bytearray(load(self._file, blocks[0])), blocks[0].start + blocks[0].size
            self._file.truncate(self._file.seek(blocks[0].place))
            del self._table[-len(blocks) :]
        del self._buffer[len(self._buffer) - (self.position - position) :]
        self.position = position

    def finish(self) -> Table:
        self.end_block()
        self._drain(0)
        self._file.flush()
        return self._table

    def _store(self, data: bytearray, previous: Future[None] | None) -> None:
        member = compress(data)
        row = len(data), len(member), isal_zlib.crc32(member)
        if previous:
            previous.result()
        self._add(member, row)

    def _add(self, member: bytes, row: tuple[int, int, int]) -> None:
        self._file.write(member)
        self._table.append(row)
        if len(self._table) % 32 == 0:
            cache.release(self._file, 0, self._file.tell())

    def _drain(self, leave: int) -> None:
        while len(self._pending) > leave:
            self._pending.popleft().result()


def _loading(file: BinaryIO, blocks: list[Block], pool: Executor | None) -> Iterator[tuple[Block, memoryview]]:
    ahead: deque[tuple[Block, Future[memoryview]]] = deque()
    for block in blocks:
        if pool:
            ahead.append((block, pool.submit(load, file, block)))
        else:
            yield block, load(file, block)
        if len(ahead) > AHEAD:
            yield ahead[0][0], ahead.popleft()[1].result()
    yield from ((block, data.result()) for block, data in ahead)


class BlockReader:
    """Reads at `position` within `blocks`, fastest forwards. With a `pool`, its threads expand them ahead of time."""

    def __init__(self, file: BinaryIO, blocks: list[Block], pool: Executor | None) -> None:
        self.position = blocks[0].start if blocks else 0
        self._file, self._blocks, self._pool = file, blocks, pool
        self._upcoming = _loading(file, blocks, pool)
        self._start = self._end = 0
        self._data = memoryview(b"")

    def read(self, size: int) -> memoryview:
        """At least one byte, and at most `size`."""
        if not self._start <= self.position < self._end:
            self._move()
        at = self.position - self._start
        piece = self._data[at : at + size]
        self.position += len(piece)
        return piece

    def matches(self, expected: bytes) -> bool:
        while expected and expected.startswith(piece := self.read(len(expected))):
            expected = expected[len(piece) :]
        return not expected

    def _move(self) -> None:
        if self.position < self._start:
            again = covering(self._blocks, self.position, self._blocks[-1].start + 1)
            self._upcoming = _loading(self._file, again, self._pool)
        for block, data in self._upcoming:
            if block.start <= self.position < block.start + block.size:
                self._start, self._end, self._data = block.start, block.start + block.size, data
                return
        raise SnapshotError("archive_damaged", "a member lies past the end")
