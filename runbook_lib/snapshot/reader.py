"""Reading members. Every byte that is read is checked against the index."""

import hashlib
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import tar
from .blocks import BLOCK, BlockReader, workers
from .errors import SnapshotError, writing
from .folders import publish
from .index import open_archive, read_head, read_index
from .model import Entry, Meter, Progress, Snapshot
from .tree import anchor


class Reader:
    def __init__(self, stream: BlockReader, size: int, meter: Meter) -> None:
        self._stream = stream
        self._size = size
        self._meter = meter
        self._gaps = False

    def contents(self, entry: Entry) -> Iterator[memoryview]:
        """The member's bytes. They are proven only once the iterator has ended."""
        stream = self._stream
        self._gaps |= stream.position != entry.offset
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

    def check(self, entry: Entry) -> None:
        for _ in self.contents(entry):
            pass

    def require_all_read(self) -> None:
        if self._gaps or self._stream.position != self._size:
            raise SnapshotError("archive_damaged", "it holds something that the index does not list")


@contextmanager
def reading(archive: Path, members: Collection[Entry], meter: Meter) -> Iterator[Reader]:
    """A reader that is fast for these members in the archive's order."""
    with open_archive(archive) as file, workers() as pool:
        head, _ = read_head(file)
        wanted: set[int] = set()
        for offset, size in ((member.offset, member.stored_bytes) for member in members):
            wanted.update(range(offset // BLOCK, min(offset + tar.RECORD + size, head.stream_size) // BLOCK + 1))
        stream = BlockReader(file, pool, head.blocks, head.stream_size, sorted(wanted))
        yield Reader(stream, head.stream_size, meter)


def read_back(snapshot: Snapshot, meter: Meter) -> None:
    with reading(snapshot.archive, snapshot.entries.values(), meter) as reader:
        for entry in snapshot.entries.values():
            reader.check(entry)
        reader.require_all_read()
    meter.finish()


def verify(archive: Path, *, progress: Progress | None = None) -> Snapshot:
    """Read the whole archive, and fail unless it is exactly what its index describes."""
    snapshot = read_index(archive)
    read_back(snapshot, Meter(progress, snapshot.bytes))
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
