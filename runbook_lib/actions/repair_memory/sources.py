"""Where an earlier version of a note may be: git, our snapshots, and as a last resort the search index."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from runbook_lib import snapshot
from runbook_lib.actions.versions import Archives, Version, unpacked_database
from runbook_lib.git import ask_git
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.index import Chunk, Index, read_index
from runbook_lib.openclaw.install import Install

INDEX, INDEX_TEXT = "index", "index-text"

_COMMITS = 30
# A commit, and the blob that it gave a regular file.
_CHANGE = re.compile(rb"^(\w+) (\d+)\n+:\d+ 100\d+ \w+ (\w+) ", re.MULTILINE)
_BLANK_ENDS = 4


def committed(path: Path) -> list[Version]:
    """From the repository that holds the real file."""
    real = Path(os.path.realpath(path))
    folder = next(parent for parent in real.parents if os.path.isdir(parent))
    options = ("--raw", "--root", "--no-abbrev", "--no-renames", "--no-show-signature", "--no-color", f"-{_COMMITS}")
    log = ask_git(folder, "log", *options, "--format=%H %ct", "--", str(real.relative_to(folder)))
    return [
        Version(f"git:{commit[:10].decode()}", int(time), data)
        for commit, time, blob in _CHANGE.findall(log)
        if (data := ask_git(folder, "cat-file", "blob", blob.decode()))
    ]


class Indexes:
    """An agent's index as it is, then as snapshots hold it: OpenClaw may have caught up with the damage since."""

    def __init__(self, install: Install, agent: Agent, archives: Archives) -> None:
        self._unread = self._read(install, agent, archives)
        self._known: list[Index] = []

    def __iter__(self) -> Iterator[Index]:
        yield from self._known
        for index in self._unread:
            self._known.append(index)
            yield index

    @staticmethod
    def _read(install: Install, agent: Agent, archives: Archives) -> Iterator[Index]:
        yield read_index(install, agent) or Index()
        for taken, entry in archives.holding(agent.database):
            index = None
            with suppress(snapshot.SnapshotError), unpacked_database(taken, entry.path) as copy:
                index = read_index(install, replace(agent, database=copy))
            yield index or Index()


def indexed(index: Index, name: str) -> Version | None:
    """The note put together from its chunks. It is labelled `index` only if that reproduces its recorded hash."""
    if not (chunks := index.chunks.get(name)):
        return None
    source, body = index.sources.get(name), stitched(chunks).rstrip("\n")
    written = source.modified if source else index.updated
    for data in ((body + "\n" * ends).encode() for ends in range(_BLANK_ENDS)):
        if source and hashlib.sha256(data).hexdigest() == source.hash:
            return Version(INDEX, written, data)
    return Version(INDEX_TEXT, written, f"{body}\n".encode())


def stitched(chunks: list[Chunk]) -> str:
    """A chunk may repeat the end of the one before, and has a line break wherever a long line was cut."""
    text, previous = "", Chunk(0, 0, "")
    for chunk in chunks:
        parts, shared = chunk.text.split("\n"), previous.last_line - chunk.first_line + 1
        overlaps = (n for n in (shared, *range(len(parts) - 1, 0, -1)) if shared > 0 and n <= len(parts))
        new = parts[next((n for n in overlaps if previous.text.endswith("\n".join(parts[:n]))), 0) :]
        # More pieces than lines means cuts, and those follow the longest pieces. Fewer means blank lines left out.
        cuts = len(new) - (chunk.last_line - previous.last_line)
        before = [previous.text.rpartition("\n")[2], *new]
        joined = sorted(range(len(new)), key=lambda n: -len(before[n]))[: max(cuts, 0)]
        text += "\n" * -cuts + "".join(part if n in joined else f"\n{part}" for n, part in enumerate(new))
        previous = chunk
    return text[1:]
