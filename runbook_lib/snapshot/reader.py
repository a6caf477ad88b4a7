"""Listing archives and reading their members. Every byte that is read is checked against the index."""

import hashlib
import json
import os
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from isal import isal_zlib

from runbook_lib.paths import anchor, outermost, within
from runbook_lib.snapshot import tar, workers
from runbook_lib.snapshot.archive import (
    GZIP_HEADER,
    Block,
    BlockReader,
    Head,
    covering,
    lay_out,
    load,
    open_archive,
    parsing,
    read_head,
    read_trailer,
    stream_index,
)
from runbook_lib.snapshot.model import (
    PART_BYTES,
    SUFFIX,
    Entry,
    Meter,
    Progress,
    Snapshot,
    SnapshotError,
    Summary,
    order_of,
    total_bytes,
)
from runbook_lib.snapshot.tree import changes

Contents = Iterator[memoryview]
Use = Callable[[Entry, Contents], object]

_MEMBER_START = GZIP_HEADER[:8]
_GZIP = 31
_STEP = 32 << 10  # less than a member of a thousand rows usually takes
_PEEK = 1024  # nearly always enough for a member's first path
_BETWEEN_ROWS = '],["/'  # no path can hold it, since its quotes are escaped
_DECODER = json.JSONDecoder()
_QUOTES_IN_A_ROW, _PATH, _HASH = 12, 1, 5

_Order = tuple[str, list[str]]


def contents_of(entry: Entry, stream: BlockReader, meter: Meter) -> Contents:
    """The member's bytes. They are proven only once the iterator has ended."""
    stream.position = entry.offset
    sound = stream.matches(tar.header(entry))
    if sound and entry.kind == "file" and not entry.hard_link:
        digest, left = hashlib.sha256(), entry.size
        while left:
            piece = stream.read(left)
            left -= len(piece)
            digest.update(piece)
            meter.add(len(piece))
            yield piece
        sound = digest.hexdigest() == entry.sha256 and stream.matches(tar.padding(entry.size))
    if not sound:
        raise SnapshotError("archive_damaged", f"differs from the index: {entry.path!r}")


def check(contents: Contents) -> None:
    for _ in contents:
        pass


def _blocks_of(archive: Path) -> list[Block]:
    return lay_out(read_head(archive).blocks)


@contextmanager
def reading(archive: Path, members: Iterable[Entry]) -> Iterator[BlockReader]:
    """A stream from which these members can be read, fastest in the archive's order."""
    blocks = _blocks_of(archive)
    spans = ((member.offset, member.offset + tar.length(member)) for member in members)
    wanted = sorted({block for span in spans for block in covering(blocks, *span)})
    with open_archive(archive) as file, workers.threads() as pool:
        yield BlockReader(file, wanted, pool)


class _Part(NamedTuple):
    """Members that fill whole blocks, so that a worker needs nothing else to read them."""

    entries: list[Entry]
    blocks: list[Block]

    def read(self, archive: Path, use: Use | None, meter: Meter | None = None, pool: Executor | None = None) -> int:
        meter = meter or Meter()
        with open_archive(archive) as file:
            stream = BlockReader(file, self.blocks, pool)
            start = stream.position
            for entry in self.entries:
                if entry.offset != stream.position:
                    raise SnapshotError("archive_damaged", f"an unlisted member precedes {entry.path!r}")
                contents = contents_of(entry, stream, meter)
                if use:
                    use(entry, contents)
                check(contents)
        if stream.position - start != self.size:
            raise SnapshotError("archive_damaged", "it holds an unlisted member")
        return total_bytes(self.entries)

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)


def _parts(rows: Iterable[Entry], blocks: list[Block]) -> Iterator[_Part]:
    numbers = {block.start: number for number, block in enumerate(blocks)}
    entries: list[Entry] = []
    first = 0
    for entry in rows:
        if (number := numbers.get(entry.offset, 0)) > first:
            yield _Part(entries, blocks[first:number])
            entries, first = [], number
        entries.append(entry)
    yield _Part(entries, blocks[first:])


def read_all(
    archive: Path,
    crew: Executor,
    meter: Meter,
    use: Use | None = None,
    prepare: Callable[[list[Entry]], None] = lambda entries: None,
) -> Snapshot:
    """Check every member, and that nothing lies between them.

    Parts of the archive are read side by side. Each goes through `prepare` in order and in this thread;
    then its members go through `use`, which must be fit to send to another process.
    """
    snapshot, entries = stream_index(archive)
    jobs, large = [], []
    for part in _parts(entries, _blocks_of(archive)):
        prepare(part.entries)
        if part.size > 2 * PART_BYTES:
            large.append(part)
        else:
            jobs.append(crew.submit(part.read, archive, use))
    with workers.threads() as pool:
        for part in large:
            part.read(archive, use, meter, pool)
    for job in jobs:
        meter.add(job.result())
    meter.finish()
    return snapshot


def verify(archive: Path, *, progress: Progress | None = None) -> Snapshot:
    """Read the whole archive, and fail unless it is exactly what its index describes."""
    head = read_head(archive)
    with workers.crew(head.files) as crew:
        return read_all(archive, crew, Meter(progress, head.bytes))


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
    with reading(snapshot.archive, [member]) as stream:
        return b"".join(contents_of(member, stream, Meter()))


def list_archives(folder: Path) -> list[Summary]:
    """The archives in `folder`, in the order in which they were taken. Only their indexes are checked."""
    summaries = []
    for archive in folder.glob("*" + SUFFIX):
        with suppress(FileNotFoundError):
            summaries.append(_summary(archive))
    return sorted(summaries, key=lambda summary: (order_of(summary.archive), summary.created))


def still_current(roots: list[str], folder: Path, *, label: str) -> Snapshot | None:
    """The last snapshot with this label and first root, if it is sound and a new one would hold the same."""
    newest_first = sorted(folder.glob(f"*Z-{label}-*{SUFFIX}"), key=_order_to_the_tick, reverse=True)
    with suppress(SnapshotError):
        for archive in newest_first:
            if read_head(archive).roots[:1] == roots[:1]:
                taken = verify(archive)
                return taken if taken.roots == tuple(roots) and not any(changes(taken)) else None
    return None


def _order_to_the_tick(archive: Path) -> tuple[tuple[str, int], int]:
    return order_of(archive), archive.lstat().st_mtime_ns


def _summary(archive: Path) -> Summary:
    status = archive.stat()
    try:
        head = read_head(archive)
    except SnapshotError as error:
        return Summary(archive, "", datetime.fromtimestamp(status.st_mtime, UTC), 0, 0, (), status.st_size, error.code)
    created = datetime.fromisoformat(head.created)
    roots, skipped = tuple(head.roots), len(head.skipped)
    return Summary(archive, head.label, created, head.files, head.bytes, roots, status.st_size, skipped=skipped)


class Lookup:
    """One archive, opened for questions. Whatever it expands is checked, but it does not verify the rest.

    The index's rows stand in the order of the walk, a thousand to a gzip member, so the members can be bisected.
    """

    def __init__(self, archive: Path) -> None:
        self.archive = archive
        self._starts: dict[int, int] = {}
        self._first_paths: dict[int, _Order] = {}
        self._texts: dict[int, str] = {}
        with open_archive(archive) as file, parsing():
            offset, self._end, seal = read_trailer(file)
            self.digest = seal.hex()  # of the index, which has every file's hash
            self._first_rows = self._start_from(offset + 1)
            fields = json.loads(self._text(offset)[tar.RECORD :])
            self.head = Head.of(fields)
            self.created = datetime.fromisoformat(self.head.created)
            self._roots = outermost(self.head.roots)

    @cached_property
    def entries(self) -> dict[str, Entry]:
        return load(self.archive).entries

    def covers(self, path: str) -> bool:
        """Whether the archive would hold this file, had it been there."""
        skipped = (place for place, _ in self.head.skipped)
        return any(within(path, root) for root in self._roots) and not any(within(path, place) for place in skipped)

    def hashes(self, place: str) -> dict[str, str]:
        """The SHA-256 of each file at or below `place`."""
        found: dict[str, str] = {}
        for rows in self._rows(place):
            if "\\" in rows:
                with parsing():
                    found.update((entry.path, entry.sha256) for entry in map(Entry._make, json.loads(f"[{rows}]")))
            else:  # ten times as fast
                texts = rows.split('"')
                found.update(zip(texts[_PATH::_QUOTES_IN_A_ROW], texts[_HASH::_QUOTES_IN_A_ROW], strict=False))
        return {path: digest for path, digest in found.items() if digest}

    def entry(self, path: str) -> Entry | None:
        """The row of a regular file."""
        for rows in self._rows(path):
            with parsing():
                entry = Entry._make(_DECODER.raw_decode(rows)[0])
            if (entry.path, entry.kind) == (path, "file"):
                return entry
        return None

    def contents(self, path: str) -> Iterator[memoryview]:
        """A file's bytes, which are proven only once the iterator has ended."""
        if (entry := self.entry(path)) and entry.hard_link:
            entry = self.entry(entry.hard_link)
        if not entry:
            raise SnapshotError("not_in_snapshot", path)
        with open_archive(self.archive) as file:
            blocks = covering(lay_out(self.head.blocks), entry.offset, entry.offset + tar.length(entry))
            yield from contents_of(entry, BlockReader(file, blocks, None), Meter())

    def _rows(self, place: str) -> Iterator[str]:
        """Runs of rows, as text, that together list everything at or below `place`."""
        tops = [place] if self._root_of(place) else [root for root in self._roots if within(root, place)]
        for top in tops:
            with parsing():
                texts = list(self._members_with(top))
            itself = f"[{json.dumps(top)}"
            below = itself[:-1] + "/"
            for text in texts:
                if (start := 0 if text.startswith(below) else text.find(itself)) < 0:
                    continue
                end = text.find(_BETWEEN_ROWS, start)
                if text.startswith(below, end + 2):
                    end = text.find(_BETWEEN_ROWS, text.rfind(below))
                yield text[start:] if end < 0 else text[start : end + 1]

    def _members_with(self, top: str) -> Iterator[str]:
        root, names = first = self._order(top)
        last = root, [*names[:-1], names[-1] + "\0"]
        steps = range(self._first_rows, self._end, _STEP)
        step = bisect_right(steps, first, key=lambda offset: self._first_path(self._start_from(offset)))
        start = self._start_from(steps[max(step - 1, 0)])
        while self._first_path(start) <= last:
            following = self._start_from(start + 1)
            if self._first_path(following) > first:
                yield self._text(start)
            start = following

    def _root_of(self, path: str) -> str:
        return next((root for root in self._roots if within(path, root)), "")

    def _order(self, path: str) -> _Order:
        return self._root_of(path), path.split("/")

    def _start_from(self, offset: int) -> int:
        """Of the first member at or after `offset`; the index's end if there is none."""
        if offset not in self._starts:
            places = ((at, self._read(at, _STEP + len(_MEMBER_START))) for at in range(offset, self._end, _STEP))
            found = (at + index for at, data in places if (index := data.find(_MEMBER_START)) >= 0)
            self._starts[offset] = next(found, self._end)
        return self._starts[offset]

    def _first_path(self, start: int) -> _Order:
        if start not in self._first_paths:
            text = zlib.decompressobj(_GZIP).decompress(self._read(start, _PEEK), _PEEK).decode()
            if text.startswith("["):
                path = _DECODER.raw_decode(text if _BETWEEN_ROWS in text else self._text(start), 1)[0]
                self._first_paths[start] = self._order(path)
            else:  # tar's padding, which follows the rows
                self._first_paths[start] = "\U0010ffff", []
        return self._first_paths[start]

    def _text(self, start: int) -> str:
        if start not in self._texts:
            member = self._read(start, self._start_from(start + 1) - start)
            self._texts[start] = isal_zlib.decompress(member, _GZIP).decode()
        return self._texts[start]

    def _read(self, offset: int, size: int) -> bytes:
        descriptor = os.open(self.archive, os.O_RDONLY)
        try:
            return os.pread(descriptor, min(size, self._end - offset), offset)
        finally:
            os.close(descriptor)
