"""The copies of notes that OpenClaw keeps for itself: in the search index, and as dreaming's backups."""

import hashlib
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from runbook_lib.openclaw.config import dig
from runbook_lib.openclaw.databases import json_of, rows
from runbook_lib.openclaw.index import Chunk, Index
from runbook_lib.openclaw.install import Install
from runbook_lib.paths import real

_BLANK_ENDS = 4
_DREAMING_BACKUPS = (
    "SELECT value_json FROM plugin_state_entries WHERE plugin_id = 'memory-core'"
    " AND namespace = 'dreaming-memory-backups'"
)


class Copy(NamedTuple):
    data: bytes
    time: float  # a moment at which the note was like this, in seconds
    exact: bool  # it matches the hash that OpenClaw recorded


def dreaming_backups(install: Install, workspace: Path) -> list[Copy]:
    """MEMORY.md as it was before dreaming rewrote it, newest first. 2026.9 keeps the last eight, and 2026.7 none."""
    found = []
    for stored in map(json_of, rows(install.database, _DREAMING_BACKUPS)):
        with suppress(TypeError, ValueError, AttributeError):  # a row of another shape is no copy
            data = dig(stored, "value.content").encode()
            time = datetime.fromisoformat(dig(stored, "value.createdAt")).timestamp()
            if real(dig(stored, "workspaceDir")) == real(workspace):
                found.append(Copy(data, time, _is_exact(data, dig(stored, "value.contentHash"))))
    return sorted(found, key=lambda copy: -copy.time)


def indexed(index: Index, name: str) -> Copy | None:
    """The note put together from its chunks."""
    if not (chunks := index.chunks.get(name)):
        return None
    source, body = index.sources.get(name), stitched(chunks).rstrip("\n")
    written = source.modified if source else index.updated
    for data in ((body + "\n" * ends).encode() for ends in range(_BLANK_ENDS)):
        if source and _is_exact(data, source.hash):
            return Copy(data, written, exact=True)
    return Copy(f"{body}\n".encode(), written, exact=False)


def _is_exact(data: bytes, recorded: str) -> bool:
    """OpenClaw hashes a note after decoding it, when what was not UTF-8 has already been replaced."""
    return hashlib.sha256(data).hexdigest() == recorded and "\ufffd".encode() not in data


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
