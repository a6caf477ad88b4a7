"""Finds a few files in an archive, and expands only the parts of its index that can list them.

The rows stand in the order of the walk, a thousand to a gzip member, so the members can be bisected.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from isal import isal_zlib

from runbook_lib.paths import outermost, within
from runbook_lib.snapshot import tar
from runbook_lib.snapshot.archive import (
    GZIP_HEADER,
    BlockReader,
    Head,
    covering,
    lay_out,
    open_archive,
    parsing,
    read_region,
)
from runbook_lib.snapshot.model import Entry, Meter, SnapshotError
from runbook_lib.snapshot.reader import contents_of

_MEMBER = re.compile(re.escape(GZIP_HEADER[:8]))
_FILE_ROW = re.compile(r'\["([^"\\]*+(?:\\.[^"\\]*+)*+)","file",[^"]++"(\w{64})"')
_GZIP = 31
_LONGEST_PATH = 6 * 4096  # as JSON may spell it
_DECODER = json.JSONDecoder()


class Lookup:
    """One archive, opened for questions. Whatever it expands is checked, but it does not verify the rest."""

    def __init__(self, archive: Path) -> None:
        self.archive = archive
        with open_archive(archive) as file, parsing():
            region = read_region(file)[0]
            starts = [found.start() for found in _MEMBER.finditer(region)]
            # The first member holds the head, and the last one tar's padding.
            first, *self._members = (memoryview(region)[a:b] for a, b in pairwise(starts))
            fields = json.loads(isal_zlib.decompress(first, _GZIP)[tar.RECORD :])
            self._head = Head(*(fields[name] for name in Head._fields))
            self.created = datetime.fromisoformat(self._head.created)
            self._roots = outermost(self._head.roots)
        self._first_paths: dict[int, tuple[str, list[str]]] = {}
        self._texts: dict[int, str] = {}

    def covers(self, path: str) -> bool:
        """Whether the archive would hold this file, had it been there."""
        skipped = (place for place, _ in self._head.skipped)
        return any(within(path, root) for root in self._roots) and not any(within(path, place) for place in skipped)

    def hashes(self, place: str) -> dict[str, str]:
        """The SHA-256 of each file at or below `place`."""
        found: dict[str, str] = {}
        for rows in self._rows(place):
            listed = _FILE_ROW.findall(rows)
            found.update([(json.loads(f'"{path}"'), digest) for path, digest in listed] if "\\" in rows else listed)
        return found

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
            blocks = covering(lay_out(self._head.blocks), entry.offset, entry.offset + tar.length(entry))
            yield from contents_of(entry, BlockReader(file, blocks, None), Meter())

    def _rows(self, place: str) -> Iterator[str]:
        """Runs of rows, as text, that together list everything at or below `place`."""
        tops = [place] if self._root_of(place) else [root for root in self._roots if within(root, place)]
        for top in tops:
            (root, names), numbers = self._order(top), range(len(self._members))
            with parsing():
                first = max(bisect_right(numbers, (root, names), key=self._first_path) - 1, 0)
                after = bisect_right(numbers, (root, [*names[:-1], names[-1] + "\0"]), key=self._first_path)
                texts = [self._text(number) for number in range(first, after)]
            itself = f"[{json.dumps(top)}"
            below = itself[:-1] + "/"
            for text in texts:
                start = text.find(itself) if itself in text else text.find(below)
                if start >= 0:
                    end = text.find('],["/', max(start, text.rfind(below, start)))
                    yield text[start:] if end < 0 else text[start : end + 1]

    def _root_of(self, path: str) -> str:
        return next((root for root in self._roots if within(path, root)), "")

    def _order(self, path: str) -> tuple[str, list[str]]:
        return self._root_of(path), path.split("/")

    def _first_path(self, number: int) -> tuple[str, list[str]]:
        if number not in self._first_paths:
            start = isal_zlib.decompressobj(_GZIP).decompress(self._members[number][:_LONGEST_PATH], _LONGEST_PATH)
            self._first_paths[number] = self._order(_DECODER.raw_decode(start.decode(), 1)[0])
        return self._first_paths[number]

    def _text(self, number: int) -> str:
        if number not in self._texts:
            self._texts[number] = isal_zlib.decompress(self._members[number], _GZIP).decode()
        return self._texts[number]
