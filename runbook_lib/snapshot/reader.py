"""Reading members. Every byte that is read is checked against the index."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby, pairwise
from pathlib import Path

from . import tar
from .blocks import BLOCK, BlockReader, Blocks, workers
from .errors import SnapshotError, writing
from .folders import publish
from .index import open_archive, read_head, read_index
from .model import Entry, Meter, Progress, Snapshot
from .tree import anchor

PART_BYTES = 16 * BLOCK
Contents = Iterator[memoryview]


class Reader:
    """Reads members, fastest when they are the ones named here and come in the archive's order."""

    def __init__(self, blocks: Blocks, members: Iterable[Entry], meter: Meter) -> None:
        wanted: set[int] = set()
        for member in members:
            end = min(member.offset + tar.RECORD + member.stored_bytes, blocks.size)
            wanted.update(range(member.offset // BLOCK, end // BLOCK + 1))
        self.stream = BlockReader(blocks, sorted(wanted))
        self._meter = meter

    def contents(self, entry: Entry) -> Contents:
        """The member's bytes. They are proven only once the iterator has ended."""
        stream = self.stream
        stream.position = entry.offset
        sound = stream.matches(tar.header(entry))
        if sound and entry.kind == "file" and not entry.hard_link:
            digest = hashlib.sha256()
            for piece in stream.pieces(entry.size):
                digest.update(piece)
                self._meter.add(len(piece))
                yield piece
            sound = digest.hexdigest() == entry.sha256 and stream.matches(tar.padding(entry.size))
        if not sound:
            raise SnapshotError("archive_damaged", f"differs from the index: {entry.path!r}")


def check(contents: Contents) -> None:
    for _ in contents:
        pass


@contextmanager
def _open_blocks(archive: Path) -> Iterator[Blocks]:
    with open_archive(archive) as file, workers() as pool:
        head, _ = read_head(file)
        yield Blocks(file, pool, head.blocks, head.stream_size)


@contextmanager
def reading(archive: Path, members: Iterable[Entry], meter: Meter) -> Iterator[Reader]:
    with _open_blocks(archive) as blocks:
        yield Reader(blocks, members, meter)


def read_all(
    snapshot: Snapshot,
    meter: Meter,
    use: Callable[[Entry, Contents], object] = lambda entry, contents: None,
    prepare: Callable[[list[Entry]], None] = lambda part: None,
) -> None:
    """Check every member, and that nothing lies between them.

    Parts of the archive are read side by side. Each goes through `prepare` in order and in this thread;
    then its members go through `use` in another.
    """

    def read_part(part: list[Entry], start: int, end: int) -> None:
        reader = Reader(blocks, part, meter)
        for entry in part:
            if entry.offset != start:
                raise SnapshotError("archive_damaged", f"an unlisted member precedes {entry.path!r}")
            contents = reader.contents(entry)
            use(entry, contents)
            check(contents)
            start = reader.stream.position
        if start != end:
            raise SnapshotError("archive_damaged", "it holds an unlisted member")

    entries = snapshot.entries.values()
    parts = [list(part) for _, part in groupby(entries, lambda entry: entry.offset // PART_BYTES)] or [[]]
    with _open_blocks(snapshot.archive) as blocks, workers() as pool:
        edges = [0, *(part[0].offset for part in parts[1:]), blocks.size]
        jobs = []
        for part, (start, end) in zip(parts, pairwise(edges), strict=True):
            prepare(part)
            jobs.append(pool.submit(read_part, part, start, end))
        for job in jobs:
            job.result()
    meter.finish()


def verify(archive: Path, *, progress: Progress | None = None) -> Snapshot:
    """Read the whole archive, and fail unless it is exactly what its index describes."""
    snapshot = read_index(archive)
    read_all(snapshot, Meter(progress, snapshot.bytes))
    return snapshot


def holder(snapshot: Snapshot, entry: Entry) -> Entry:
    """The member that carries the entry's contents."""
    return snapshot.entries[entry.hard_link] if entry.hard_link else entry


def _file(snapshot: Snapshot, path: str) -> Entry:
    entry = snapshot.entries.get(str(path)) or snapshot.entries.get(anchor(path))
    if entry is None or entry.kind != "file":
        raise SnapshotError("not_in_snapshot", path)
    return holder(snapshot, entry)


def read_file(snapshot: Snapshot, path: str) -> bytes:
    member = _file(snapshot, path)
    with reading(snapshot.archive, [member], Meter()) as reader:
        return b"".join(reader.contents(member))


def extract_file(snapshot: Snapshot, path: str, to: Path) -> None:
    """Copy one file's contents to a new, private file, which appears whole or not at all."""
    member = _file(snapshot, path)
    partial = to.with_name(f".runbook-{os.urandom(8).hex()}.part")
    with writing(member.size), reading(snapshot.archive, [member], Meter()) as reader:
        partial.touch(0o600, exist_ok=False)
        try:
            with partial.open("wb") as file:
                file.writelines(reader.contents(member))
            publish(partial, to)
        finally:
            partial.unlink(missing_ok=True)
