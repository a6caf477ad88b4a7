"""Finds a phrase in every byte of an install, in what is compressed too, and in every row of its databases."""

import codecs
import gzip
import io
import os
import re
import sqlite3
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Literal, NamedTuple

import zstandard

from runbook_lib.files import PARTIAL, children
from runbook_lib.gate.needle import Needle
from runbook_lib.git import ask_git
from runbook_lib.openclaw.agents import DATABASE_NAME
from runbook_lib.openclaw.config import text_of
from runbook_lib.openclaw.databases import UNREADABLE, json_of, read, rows
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import NOTES_FOLDER, ROOT_FILES, indexable_files, memory_files
from runbook_lib.openclaw.search import extra_paths, search_of
from runbook_lib.paths import outermost, owner_among
from runbook_lib.places import runbook_home
from runbook_lib.snapshot import workers
from runbook_lib.snapshot.database import SIDECARS

# What an agent can recall from, or OpenClaw has copied there. `settings` and `other` are only ever reported.
Kind = Literal["note", "copy", "database", "settings", "other"]
MEMORY_NAMES = (*ROOT_FILES, "DREAMS.md", "dreams.md", NOTES_FOLDER, "users")  # at the top of a workspace
TRAJECTORY_EXPORTS = ".openclaw/trajectory-exports"
UNDECODABLE = (*UNREADABLE, EOFError, zlib.error, zstandard.ZstdError)

_FIRST_PIECE, _PIECE, _OVERLAP = 2**16, 2**19, 2**14
_SHARES = 16  # of the files, for the workers
_SQLITE, _ZSTD, _GZIP = b"SQLite format 3\0", b"\x28\xb5\x2f\xfd", b"\x1f\x8b\x08"
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_PACKED = (_ZSTD, _GZIP, *_UTF16)
_VECTORS = ("embedding", "trigger_embedding")
_NAMING_COLUMN = re.compile(
    r"(.*_)?(id|key|hash|sha256|status|state|type|kind|role|source|scope|encoding|model|provider|channel|namespace)"
)
# The tables that hold what was said. The others hold keys, jobs and settings, which would stop working.
SAID = re.compile(
    r"(memory|session|transcript|trajectory|standing|conversation|board|heartbeat|context|acp|cache|plugin_state|task"
    r"|subagent|flow|audit|diagnostic|delivery|channel_ingress|cron_run|command_log|capture|meeting)_.*"
    r"|commitments|cron_job_scratch|operator_approvals"
)


@dataclass
class Trace:
    """A file that holds the phrase, or may."""

    path: str
    kind: Kind
    rows: Counter[str] = field(default_factory=Counter)  # by table; none in a database that has only remnants of it
    names_something: bool = False  # it is part of a key, an id or a type, so blotting it out would break the file
    unreadable: bool = False
    may_be_chance: bool = False  # only bytes of a database that resemble it, which is reason enough to compact that

    @property
    def said(self) -> list[str]:
        return sorted(filter(SAID.fullmatch, self.rows))

    @property
    def kept(self) -> list[str]:
        return sorted(self.rows.keys() - self.said)

    @property
    def must_go(self) -> bool:
        return self.kind in ("note", "copy") or (self.kind == "database" and bool(self.said or not self.rows))


class Column(NamedTuple):
    name: str
    names_something: bool


def traces_in(install: Install, needle: Needle, *, everywhere: bool = True) -> list[Trace]:
    """Without `everywhere`, only in the places from which it can be removed."""
    places = _places(install)
    place_of = owner_among(places)
    roots = [place for place, kind in places.items() if everywhere or kind not in ("settings", "other")]
    files = list(files_below(roots, but=os.path.realpath(runbook_home())))
    with workers.crew(len(files)) as crew:
        shares = crew.map(partial(_traces_among, needle), (files[first::_SHARES] for first in range(_SHARES)))
        found = sorted((trace for share in shares for trace in share), key=lambda trace: trace.path)
    for trace in found:
        kind = places[place_of(trace.path) or trace.path]
        if kind in ("note", "copy") and not trace.unreadable and not _is_text(trace.path):
            kind = "other"
        trace.kind = "copy" if kind == "note" and not trace.path.endswith(".md") else kind
    return found


def _traces_among(needle: Needle, files: list[str]) -> list[Trace]:
    return [trace for path in files if (trace := trace_of(path, needle))]


def remaining(install: Install, needle: Needle) -> list[Trace]:
    """What an agent could still recall it from."""
    return [one for one in traces_in(install, needle, everywhere=False) if one.must_go and not one.may_be_chance]


def _places(install: Install) -> dict[str, Kind]:
    """By real path. The innermost says what a file is."""
    state, log = install.state, text_of(install.config.get("logging.file"))
    notes: list[Path] = []
    copies = [state / "logs", state / "session-sqlite-import-archive", *state.glob("agents/*/sessions")]
    for workspace in (*install.workspaces, *children(state / "sandboxes")):
        notes += [*(path for path in children(workspace) if path.name in _read_by(install)), *memory_files(workspace)]
        copies.append(workspace / TRAJECTORY_EXPORTS)
    for agent in install.agents:
        listed = rows(agent.database, "SELECT path FROM memory_index_sources WHERE source = 'memory'")
        extra = [*extra_paths(install, agent, search_of(install, agent)), *(agent.workspace / str(n) for n in listed)]
        notes += map(Path, indexable_files(agent.workspace, (), extra))
        beside = children(agent.store.parent)
        copies += [agent.store, agent.store.parent / "cold", *(path for path in beside if ".jsonl" in path.name)]
    by_kind: dict[Kind, Iterable[Path]] = {
        "other": [*install.roots, *([install.path(log)] if log else [])],
        "settings": [*install.config_files, install.credentials, state / "cron"],
        "copy": copies,
        "note": notes,
        "database": [*install.databases, *state.glob(f"agents/*/agent/{DATABASE_NAME}")],
    }
    return {os.path.realpath(path): kind for kind, paths in by_kind.items() for path in paths}


def _read_by(install: Install) -> tuple[str, ...]:
    """What its agents are given of a workspace."""
    return (*MEMORY_NAMES, *install.dialect.prompt_files)


def files_below(roots: Iterable[str], *, but: str = "") -> Iterator[str]:
    """Regular files, and folders that cannot be listed. A database stands for its sidecars; git is asked instead."""
    tops = outermost(roots)
    yield from filter(os.path.isfile, tops)
    pending = list(filter(os.path.isdir, tops))
    while pending:
        try:
            with os.scandir(folder := pending.pop()) as listing:
                entries = list(listing)
        except FileNotFoundError:
            continue
        except OSError:
            yield folder
            continue
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                if not (entry.name.endswith(SIDECARS) and is_database(entry.path.rpartition("-")[0])):
                    yield entry.path
            elif entry.is_dir(follow_symlinks=False) and entry.path != but and not entry.path.endswith("/.git/objects"):
                pending.append(entry.path)


def is_database(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as stream:
        return stream.read(len(_SQLITE)) == _SQLITE


def trace_of(path: str, needle: Needle) -> Trace | None:
    try:
        with open(path, "rb", buffering=0) as stream:
            start = stream.read(_FIRST_PIECE)
            # Most files are small, plain and without it.
            if not (start.startswith((_SQLITE, *_PACKED)) or stream.read(1) or needle.may_be_in(start)):
                return None
            stream.seek(len(start))
            if not start.startswith(_SQLITE):
                return _in_file(path, start, stream, needle)
        return _in_database(path, needle)
    except FileNotFoundError:
        return None
    except UNDECODABLE:
        return Trace(path, "other", unreadable=True)


def _in_file(path: str, start: bytes, stream: IO[bytes], needle: Needle) -> Trace | None:
    pieces = _pieces(start, stream)
    if start.startswith((_ZSTD, _GZIP)):
        stream.seek(0)
        plain = _unpacking(start, stream)
        pieces = _pieces(plain.read(_PIECE), plain)
    elif start.startswith(_PACKED):
        pieces = iter([unpacked(start + stream.read())[0]])
    trace = None
    for piece in pieces:
        if (needle.is_distinctive or b"\0" not in piece or path.endswith(".md")) and needle.is_in(piece):
            if _would_break(piece, needle) and not path.endswith((".md", PARTIAL)):
                return Trace(path, "other", names_something=True)
            trace = Trace(path, "other")
    return trace


def _pieces(piece: bytes, stream: IO[bytes]) -> Iterator[bytes]:
    """Each starts with the end of the one before, from the start of a line if there is one."""
    yield piece
    while more := stream.read(_PIECE):
        tail = piece[-_OVERLAP:]
        yield (piece := tail[tail.find(b"\n", 0, _OVERLAP // 2) + 1 :] + more)


def _would_break(data: bytes, needle: Needle) -> bool:
    lines = (line for line in data.split(b"\n") if line.startswith(b"{") and needle.is_in(line))
    return needle.names_something(data) or any(json_of(line) and not json_of(needle.blotted(line)) for line in lines)


def _in_database(path: str, needle: Needle) -> Trace | None:
    """Rows, because a value may be compressed or lie across pages. Bytes, because a deleted row leaves its own."""
    try:
        trace = read(Path(path), lambda connection: _in_rows(connection, Trace(path, "other"), needle))
    except UNDECODABLE:
        return Trace(path, "other", unreadable=True)
    if not trace.rows:
        if not _in_bytes(path, needle.resembles):
            return None
        trace.may_be_chance = not (needle.is_distinctive and _in_bytes(path, needle.is_in))
    return trace


def _in_bytes(path: str, holds: Callable[[bytes], bool]) -> bool:
    for part in filter(os.path.isfile, (path, *(path + end for end in SIDECARS))):
        with open(part, "rb", buffering=0) as stream:
            if any(map(holds, _pieces(stream.read(_PIECE), stream))):
                return True
    return False


def _in_rows(connection: sqlite3.Connection, trace: Trace, needle: Needle) -> Trace:
    for table, columns in text_columns(connection).items():
        values = ", ".join(f"CAST({quoted(column.name)} AS BLOB)" for column in columns)
        for row in connection.execute(f"SELECT {values} FROM {quoted(table)}"):
            plain = [unpacked(value)[0] if value and value.startswith(_PACKED) else value or b"" for value in row]
            if needle.may_be_in(b"\0".join(plain)):
                held = [(column, value) for column, value in zip(columns, plain, strict=True) if needle.is_in(value)]
                trace.rows.update([table] if held else [])
                if SAID.fullmatch(table) and any(one.names_something or _would_break(v, needle) for one, v in held):
                    trace.names_something = True
    return trace


def virtual_tables(connection: sqlite3.Connection) -> dict[str, str]:
    """Each with its definition, in lower case."""
    query = "SELECT name, lower(sql) FROM sqlite_master WHERE type = 'table' AND rootpage = 0"
    return dict(connection.execute(query).fetchall())


def plain_tables(connection: sqlite3.Connection) -> list[str]:
    """With the full-text tables that keep their own text, and without the tables behind any virtual one."""
    virtual = virtual_tables(connection)
    own_text = {name for name, sql in virtual.items() if "using fts5" in sql and not re.search(r"content\s*=", sql)}
    behind = re.compile(
        f"({'|'.join(map(re.escape, virtual))})_(data|idx|content|docsize|config|info|chunks|rowids|vector_chunks\\d+)"
    )
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0 AND name NOT GLOB 'sqlite_*'"
    return [*(name for (name,) in connection.execute(query) if not behind.fullmatch(name)), *sorted(own_text)]


def text_columns(connection: sqlite3.Connection) -> dict[str, list[Column]]:
    query = "SELECT name, pk FROM pragma_table_info(?) WHERE upper(type) NOT IN ('INTEGER', 'INT', 'REAL')"
    found = {
        table: [
            # The index may list a note that has since got another name.
            Column(name, bool(is_key or _NAMING_COLUMN.fullmatch(name)) and name != "path")
            for name, is_key in connection.execute(query, (table,))
            if name not in _VECTORS
        ]
        for table in plain_tables(connection)
    }
    return {table: columns for table, columns in found.items() if columns}


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _unpacking(start: bytes, stream: IO[bytes]) -> IO[bytes]:
    if start.startswith(_GZIP):
        return gzip.open(stream)  # type: ignore[return-value]
    return zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True)


def unpacked(data: bytes) -> tuple[bytes, Callable[[bytes], bytes]]:
    """The text in a file or a value, and how to pack another text likewise."""
    try:
        if data.startswith(_ZSTD):
            return _unpacking(data, io.BytesIO(data)).read(), zstandard.compress
        if data.startswith(_GZIP):
            return gzip.decompress(data), lambda text: gzip.compress(text, mtime=0)
        if encoding := _UTF16.get(data[:2]):
            return data[2:].decode(encoding).encode(), lambda text: data[:2] + text.decode().encode(encoding)
    except UNDECODABLE:
        pass  # random bytes that merely start like one of these
    return data, bytes


def _is_text(path: str) -> bool:
    return path.endswith(".md") or ".jsonl" in path or b"\0" not in unpacked(Path(path).read_bytes())[0]


def repositories_with(install: Install, needle: Needle) -> list[Path]:
    """The workspaces whose git history, on any branch, has it in a note or a message."""
    log = ("log", "--all", "--reflog", "--patch", "--text", "--no-ext-diff", "--no-textconv", "--no-show-signature")
    return [
        workspace
        for workspace in install.workspaces
        if needle.is_in(re.sub(rb"\n[+-]", b"\n", ask_git(workspace, *log, "--no-color", "--", *_read_by(install))))
    ]
