"""Stretches of ordinary files, which workers pack ahead of their turn."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from . import database, tar, workers
from .blocks import BlockWriter, Table
from .member import Unusable, write_member
from .model import PART_BYTES, Entry, Meter

NAME_BYTES = 8192  # a name costs as much time as about this many bytes
SLOTS = 4 * workers.COUNT  # parts that may wait for their turn, each in a file


class Packed(NamedTuple):
    """The first members of a part, up to one that needs more care."""

    slot: Path
    table: Table
    rows: list[tuple[str, int]]  # the hash, and the offset within the part


def packed_ahead(
    entries: Iterable[Entry], crew: Executor, scratch: Path
) -> Iterator[tuple[list[Entry], Packed | None]]:
    """Each part in order, with what a worker made of it. Its slot is used again once the next is asked for."""
    slots = cycle(scratch / f"slot-{number}" for number in range(SLOTS))
    waiting: deque[tuple[list[Entry], Future[Packed] | None]] = deque()

    def first() -> tuple[list[Entry], Packed | None]:
        part, job = waiting.popleft()
        return part, job.result() if job else None

    for number, part in enumerate(_split(entries)):
        # The caller has nothing to do yet, and is faster than a worker on a large file.
        for_caller = number == 0 or part[0].size > PART_BYTES
        (slot := next(slots)).touch()
        waiting.append((part, None if for_caller else crew.submit(_pack, part, slot)))
        if len(waiting) == SLOTS:
            yield first()
    while waiting:
        yield first()


def _split(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    part: list[Entry] = []
    weight = 0
    for entry in entries:
        if part and weight + entry.size > PART_BYTES:
            yield part
            part, weight = [], 0
        part.append(entry)
        weight += entry.size + NAME_BYTES
    if part:
        yield part


def _pack(part: list[Entry], slot: Path) -> Packed:
    """Stop at a database, a sidecar or a hard link, which depend on other entries, and at a file that has changed."""
    rows, unwatched = [], Meter()
    with slot.open("r+b") as file:
        stream = BlockWriter(file)
        for entry in part:
            start, digest = stream.position, None
            if entry.kind != "file":
                stream.write(tar.header(entry))
                digest = ""
            elif not entry.hard_link and not entry.path.endswith(database.SIDECARS):
                with suppress(Unusable):
                    digest = write_member(stream, entry, entry.path, unwatched, lambda _: False)
            if digest is None:
                stream.rewind(start)
                break
            rows.append((digest, start))
        return Packed(slot, stream.finish(), rows)
