"""What an agent's search index holds, read from its tables."""

import sqlite3
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from runbook_lib.files import is_absent
from runbook_lib.gate.phrase import Line, Phrase
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.databases import UNREADABLE, broken_references, json_of, read, tables
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import MAX_NOTE_BYTES
from runbook_lib.openclaw.releases import DIALECTS, TESTED

_TABLES = {"memory_index_meta", "memory_index_sources", "memory_index_chunks"}
_OVERSIZED = f"SELECT path FROM memory_index_sources WHERE source = 'memory' AND size > {MAX_NOTE_BYTES}"


class Source(NamedTuple):
    hash: str
    modified: float  # the file's time when it was indexed, in seconds


class Chunk(NamedTuple):
    first_line: int
    last_line: int
    text: str


@dataclass(frozen=True)
class Index:
    """Memory files only, by their path from the workspace. Indexed transcripts are left out."""

    sources: dict[str, Source] = field(default_factory=dict)
    chunks: dict[str, list[Chunk]] = field(default_factory=dict)
    identity: Any = None  # the provider and model that it was built with
    updated: float = 0  # when a memory file was last indexed, in seconds
    orphaned: bool = False  # rows refer to rows that are gone
    oversized: frozenset[str] = frozenset()  # files whose chunks were left unread

    def text(self, name: str) -> str:
        """The indexed copy of a file. Where chunks overlap, lines repeat."""
        return "\n".join(chunk.text for chunk in self.chunks.get(name, ()))


def read_index(install: Install, agent: Agent) -> Index | None:
    """An empty index if none was built; None if the database cannot be read or its schema is unknown."""
    if is_absent(agent.database):
        return Index()
    # An untested release may count its schemas higher, and is judged by its tables alone.
    tested = install.config.get("meta.lastTouchedVersion") in TESTED
    try:
        return read(agent.database, lambda connection: _read(connection, tested=tested))
    except UNREADABLE:
        return None


def indexed_chats(agent: Agent, phrase: Phrase) -> list[Line]:
    """The first line that holds a phrase in each transcript of the index."""
    query = "SELECT CAST(path AS TEXT), CAST(text AS BLOB) FROM memory_index_chunks WHERE source = 'sessions'"

    def search(connection: sqlite3.Connection) -> list[Line]:
        found: dict[str, Line] = {}
        for path, data in connection.execute(query):
            if (
                path not in found
                and phrase.may_be_in(data or b"")
                and phrase.is_in(text := data.decode(errors="replace"))
            ):
                found[path] = phrase.lines_in(path, text)[0]._replace(number=0)
        return list(found.values())

    try:
        return read(agent.database, search)
    except UNREADABLE:
        return []


def _read(connection: sqlite3.Connection, *, tested: bool) -> Index | None:
    if tested and connection.execute("PRAGMA user_version").fetchone()[0] > DIALECTS[0].agent_schema:
        return None
    present = tables(connection)
    if not present or ("schema_meta" in present and not present & _TABLES):
        return Index()
    # SQLite lets any column hold any type, hence the casts.
    sources = connection.execute(
        "SELECT CAST(path AS TEXT), hash, CAST(ifnull(mtime, 0) AS REAL) / 1000 FROM memory_index_sources"
        " WHERE source = 'memory' AND path NOT NULL"
    )
    listed = {path: Source(digest, modified) for path, digest, modified in sources}
    chunks: dict[str, list[Chunk]] = {}
    updated = 0.0
    for path, first, last, text, written in connection.execute(
        "SELECT CAST(path AS TEXT), CAST(start_line AS INTEGER), CAST(end_line AS INTEGER), CAST(text AS TEXT),"
        " CAST(updated_at AS REAL) / 1000 FROM memory_index_chunks WHERE source = 'memory' AND path NOT NULL"
        f" AND path NOT IN ({_OVERSIZED}) ORDER BY rowid"
    ):
        chunks.setdefault(path, []).append(Chunk(first or 0, last or 0, text or ""))
        updated = max(updated, written or 0)
    meta = connection.execute("SELECT value FROM memory_index_meta WHERE key = 'memory_index_meta_v1'").fetchone()
    oversized = frozenset(str(path) for (path,) in connection.execute(_OVERSIZED))
    return Index(listed, chunks, meta and json_of(meta[0]), updated, bool(broken_references(connection)), oversized)
