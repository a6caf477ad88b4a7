"""The archive's layout: a tar stream in independent gzip blocks, then the index, then the trailer that seals it.

Blocks let workers share the stream, and let a reader seek.
"""

import gzip
import hashlib
import io
import json
import os
import re
import stat
import struct
import zlib
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from isal import igzip_lib, isal_zlib

from runbook_lib.paths import ancestors, parent_of
from runbook_lib.snapshot import tar
from runbook_lib.snapshot.model import Entry, Obstacle, Snapshot, SnapshotError
from runbook_lib.snapshot.tree import KINDS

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


def _expand(file: BinaryIO, block: Block) -> memoryview:
    try:
        member = os.pread(file.fileno(), block.length, block.place)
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
    """Blocks are compressed in the threads of `pool`."""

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
            self.end_block()
        self._buffer += rest

    def end_block(self) -> None:
        data, self._buffer = self._buffer, bytearray()
        if data:
            self._pending.append(self._pool.submit(self._store, data, self._pending[-1] if self._pending else None))
            self._drain(AHEAD)

    def rewind(self, position: int) -> None:
        """Take back everything from `position` on."""
        if position < self.position - len(self._buffer):
            self.finish()
            blocks = covering(lay_out(self._table), position, self.position)
            self._buffer, self.position = bytearray(_expand(self._file, blocks[0])), blocks[0].start + blocks[0].size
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
        self._file.write(member)
        self._table.append(row)

    def _drain(self, leave: int) -> None:
        while len(self._pending) > leave:
            self._pending.popleft().result()


def _expanding(file: BinaryIO, blocks: list[Block], pool: Executor | None) -> Iterator[tuple[Block, memoryview]]:
    ahead: deque[tuple[Block, Future[memoryview]]] = deque()
    for block in blocks:
        if pool:
            ahead.append((block, pool.submit(_expand, file, block)))
        else:
            yield block, _expand(file, block)
        if len(ahead) > AHEAD:
            yield ahead[0][0], ahead.popleft()[1].result()
    yield from ((block, data.result()) for block, data in ahead)


class BlockReader:
    """Reads at `position` within `blocks`, fastest forwards. With a `pool`, its threads expand them ahead of time."""

    def __init__(self, file: BinaryIO, blocks: list[Block], pool: Executor | None) -> None:
        self.position = blocks[0].start if blocks else 0
        self._file, self._blocks, self._pool = file, blocks, pool
        self._upcoming = _expanding(file, blocks, pool)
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
            self._upcoming = _expanding(self._file, again, self._pool)
        for block, data in self._upcoming:
            if block.start <= self.position < block.start + block.size:
                self._start, self._end, self._data = block.start, block.start + block.size, data
                return
        raise SnapshotError("archive_damaged", "a member lies past the end")


FORMAT = 1
# A gzip member that holds tar's end mark, and in its extra field the format and the index's place and hash.
TRAILER = struct.Struct("<16sIQ32s1037s")
TRAILER_START = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff" + struct.pack("<H2sH", 48, b"RB", 44)
TRAILER_END = b"\x01\x00\x04\xff\xfb" + bytes(1024) + struct.pack("<II", zlib.crc32(bytes(1024)), 1024)
DEVICE = re.compile(r"[bc] \d{1,9} \d{1,9}")
FIELD_TYPES = tuple(map(type, Entry("", "file", 0, 0, 0, 0, 0)))


class Head(NamedTuple):
    """The first line of the index."""

    name: str
    label: str
    created: str
    roots: list[str]
    skipped: list[Obstacle]
    files: int
    bytes: int
    blocks: Table
    about: Any = None  # the caller's own description of what it holds

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Head":
        return cls(**{name: fields[name] for name in cls._fields if name in fields})


def member_name(name: str) -> str:
    return f"{name}.index.jsonl"


def _header(name: str, size: int) -> bytes:
    return tar.header(Entry("/" + member_name(name), "file", 0o600, 0, 0, 0, size))


def write_index(file: BinaryIO, head: Head, entries: Iterable[Entry]) -> None:
    first_line = json.dumps({"format": FORMAT, "columns": Entry._fields, **head._asdict()}).encode() + b"\n"
    size, members = len(first_line), []
    rows = iter(entries)
    while batch := list(islice(rows, 1000)):
        lines = json.dumps(batch, separators=(",", ":")).encode()[1:-1] + b"\n"
        size += len(lines)
        members.append(compress(lines))
    offset, digest = file.tell(), hashlib.sha256()
    for member in (compress(_header(head.name, size) + first_line), *members, compress(tar.padding(size))):
        digest.update(member)
        file.write(member)
    file.write(TRAILER.pack(TRAILER_START, FORMAT, offset, digest.digest(), TRAILER_END))


def open_archive(archive: Path) -> BinaryIO:
    try:
        if not stat.S_ISREG(os.stat(archive).st_mode):
            raise OSError(f"not a file: {archive}")
        return open(archive, "rb")
    except OSError as error:
        raise SnapshotError("archive_missing", error) from error


@contextmanager
def parsing() -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, TypeError, LookupError, RecursionError, zlib.error) as error:
        raise SnapshotError("archive_damaged", f"index: {error}") from error
    except isal_zlib.error as error:  # type: ignore[misc]
        raise SnapshotError("archive_damaged", f"index: {error}") from error


def read_head(archive: Path) -> Head:
    with open_archive(archive) as file:
        return _open_index(file)[0]


def read_trailer(file: BinaryIO) -> tuple[int, int, bytes]:
    """Where the compressed index starts and ends, and its hash."""
    end = file.seek(max(0, file.seek(0, os.SEEK_END) - TRAILER.size))
    start, version, offset, digest, ending = TRAILER.unpack(file.read().ljust(TRAILER.size))
    if (start, ending) != (TRAILER_START, TRAILER_END) or offset > end:
        raise ValueError("no trailer: the archive was cut off, packed again, or made by another program")
    if version != FORMAT:
        raise SnapshotError("unknown_format", f"format {version}")
    return offset, end, digest


def is_snapshot(archive: Path) -> bool:
    """By its trailer alone, whatever its format."""
    with suppress(SnapshotError), open_archive(archive) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - TRAILER.size))
        return file.read().startswith(TRAILER_START)
    return False


def _open_index(file: BinaryIO) -> tuple[Head, Iterator[Entry]]:
    """The head, and the rows, which are parsed only if they are asked for."""
    with parsing():
        offset, end, digest = read_trailer(file)
        region = file.read(end - file.seek(offset))
        if hashlib.sha256(region).digest() != digest:
            raise ValueError("its hash differs")
        text = gzip.GzipFile(fileobj=io.BytesIO(region))
        header, fields = text.read(tar.RECORD), json.loads(text.readline())
        head = Head.of(fields)
        _check_head(head)
        if sum(length for _, length, _ in head.blocks) != offset:
            raise ValueError("its blocks do not add up to the archive")

    def rows() -> Iterator[Entry]:
        shared: dict[tuple[object, ...], object] = {}  # one copy of each kind, mode and owner saves memory
        while (line := text.readline()).endswith(b"\n"):
            for row in json.loads(b"[%b]" % line):
                row[1:5] = shared.setdefault(tuple(row[1:5]), row[1:5])
                if row[10] == row[5]:
                    row[10] = row[5]  # and so does one number for the two times
                yield Entry._make(row)
        size = text.tell() - len(line) - tar.RECORD
        if header != _header(head.name, size) or line != tar.padding(size):
            raise ValueError("its own header or end is wrong")

    return head, rows()


def _check_head(head: Head) -> None:
    numbers = [head.files, head.bytes, *(number for row in head.blocks for number in row)]
    if not all(type(number) is int and 0 <= number < 1 << 63 for number in numbers):
        raise ValueError("a number out of range")
    if not all(0 < size <= BLOCK and length for size, length, _ in head.blocks):
        raise ValueError("a block of an impossible size")
    os.fsencode("".join([head.name, head.label, *head.roots]))  # raises unless all are names
    if not datetime.fromisoformat(head.created).tzinfo:
        raise ValueError("a time without a zone")


def load(archive: Path) -> Snapshot:
    """What the archive says that it holds. Contents are not read."""
    snapshot, entries = stream_index(archive)
    deque(entries, maxlen=0)
    return snapshot


def stream_index(archive: Path) -> tuple[Snapshot, Iterator[Entry]]:
    """The same, for work that can begin with the first entries. The snapshot is whole once they have all been taken."""
    with open_archive(archive) as file, parsing():
        head, rows = _open_index(file)
        snapshot = Snapshot(
            Path(archive).absolute(), head.label, datetime.fromisoformat(head.created), tuple(head.roots),
            {}, tuple(map(Obstacle._make, head.skipped)), head.files, head.bytes,
        )  # fmt: skip

    def entries() -> Iterator[Entry]:
        with parsing():
            yield from _checked(rows, snapshot.entries)

    return snapshot, entries()


def _checked(rows: Iterable[Entry], entries: dict[str, Entry]) -> Iterator[Entry]:
    """Add each row to `entries`, and refuse any index that could lead a restore out of its destination."""
    kinds = {*KINDS.values(), "device"}
    tops = []
    for entry in rows:
        path = entry.path
        if tuple(map(type, entry)) != FIELD_TYPES or entry.kind not in kinds or min(entry.size, entry.offset) < 0:
            raise ValueError(f"a malformed row: {path!r}")
        if (
            path[:1] != "/"
            or path[1:2] in "/"
            or b"\0" in os.fsencode(path + entry.link)
            or os.path.normpath(path) != path
        ):
            raise ValueError(f"an unsafe name: {path!r}")
        if abs(entry.mtime_ns) >> 90 or (entry.uid | entry.gid) >> 32 or entry.mode >> 12 or entry.size >> 63:
            raise ValueError(f"a number out of range: {path!r}")
        if not (DEVICE.fullmatch(entry.device) if entry.kind == "device" else not entry.device):
            raise ValueError(f"a malformed device: {path!r}")
        if path in entries:
            raise ValueError(f"a repeated name: {path!r}")
        if entry.hard_link:
            first = entries[entry.hard_link]
            if first.hard_link or (first.kind, entry.kind, first.sha256) != ("file", "file", entry.sha256):
                raise ValueError(f"a hard link to something else: {path!r}")
        parent = entries.get(parent_of(path))
        if parent is None or parent.kind != "dir":
            _require_top(path, entries)
            tops.append(path)
        entries[path] = entry
        yield entry
    for path in tops:
        _require_top(path, entries)  # what lies above it may have come later


def _require_top(path: str, entries: dict[str, Entry]) -> None:
    if any(above in entries for above in ancestors(path)):
        raise ValueError(f"a member that is not in a folder: {path!r}")
