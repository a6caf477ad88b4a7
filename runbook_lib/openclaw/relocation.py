"""Gives the paths that OpenClaw has stored their new values, in text, JSON and databases. Only ever for a copy."""

import json
import os
import re
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import pyjson5

from runbook_lib.openclaw.databases import json_of, tables
from runbook_lib.snapshot.tree import describe
from runbook_lib.snapshot.unpack import make

# What was said or noted is history, and hashes and search tables depend on its exact text.
_VERBATIM_TABLES = ("*transcript*", "trajectory_*", "memory_index_*", "memory_embedding_*", "*_fts*", "standing_*")
_VERBATIM_KEYS = ("content", "snippet")
# These name processes of the other machine.
_LEASES = ("state_leases", "agent_database_leases")
_STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_IN_JSON = re.compile(
    rf"""//[^\n]*|/\*.*?\*/|"(?:{"|".join(_VERBATIM_KEYS)})":\s*(?:{_STRING})|(?P<string>{_STRING})""", re.DOTALL
)
_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE)


def moved(path: str, moves: Mapping[str, str]) -> str:
    """By the deepest of `moves` that holds it."""
    old = max((old for old in moves if f"{path}/".startswith(f"{old}/")), key=len, default=None)
    return path if old is None else moves[old] + path[len(old) :]


class Rewriter:
    """`moves` maps old paths to new ones, and `keys` the hashes under which OpenClaw files things."""

    def __init__(self, moves: Mapping[str, str], keys: Mapping[str, str] = {}) -> None:
        self._new = {**moves, **keys}
        self.changes_anything = any(old != new for old, new in self._new.items())
        paths = "|".join(map(re.escape, sorted(moves, key=len, reverse=True))) or "(?!)"
        whole_names = rf"(?:(?<![\w./~}}-])|(?<=file://))(?:{paths})(?![\w-]|\.\w)"
        self._old = re.compile("|".join([whole_names, *map(re.escape, keys)]))
        # JSON may spell anything but plain ASCII with escapes.
        self._signs = {max(re.findall(r"[\w.-]+", old, re.ASCII), key=len, default="") for old in self._new}

    def text(self, text: str) -> str:
        if not any(sign in text for sign in self._signs):
            return text
        if isinstance(json_of(text), dict | list | str):
            return self.json(text)
        return self._old.sub(lambda found: self._new[found[0]], text)

    def json(self, text: str) -> str:
        """JSON or JSON5. All but the strings that change stays, byte for byte."""
        return _IN_JSON.sub(self._string, text)

    def _string(self, found: re.Match[str]) -> str:
        if not found["string"] or not any(sign in found[0] for sign in self._signs):
            return found[0]
        try:
            value = json_of(found[0]) or pyjson5.decode(found[0])  # the second refuses a name that is not UTF-8
        except pyjson5.Json5Exception:
            return found[0]
        new = self.text(value)
        return found[0] if new == value else json.dumps(new, ensure_ascii=not new.isprintable())

    def file(self, path: Path) -> None:
        """A JSON file or an attestation, which is named by its workspace's key."""
        text = os.fsdecode(path.read_bytes())
        if (new := self.json(text)) != text:
            replace_contents(path, os.fsencode(new))
        if path.suffix == ".attested":
            path.rename(path.with_stem(self.text(path.stem)))

    def database(self, path: Path) -> None:
        """Raises one of UNREADABLE if it is damaged."""
        with closing(sqlite3.connect(path)) as connection, connection:
            for table in tables(connection).intersection(_LEASES):
                connection.execute(f"DELETE FROM {table}")
        if self.changes_anything:
            rewrite_texts(path, self.text)


def replace_contents(path: Path, data: bytes) -> None:
    """Of a file that may be read-only, or have a second name. Its mode, owner and times stay."""
    entry = describe(str(path), path.lstat())
    path.unlink()
    make(str(path), entry, iter([memoryview(data)]))


def rewrite_texts(database: Path, change: Callable[[str], str]) -> None:
    """Pass every text but chats and indexes through `change`, as many columns hold absolute paths."""
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.create_function("moved", 1, partial(_moved_bytes, change), deterministic=True)
        # OpenClaw's constraints use functions that an older SQLite lacks.
        connection.executescript("PRAGMA secure_delete = ON; PRAGMA ignore_check_constraints = ON")
        columns = connection.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
            " WHERE t.type = 'table' AND t.rootpage > 0"
        ).fetchall()
        # Its triggers would mark each changed chat as one that a stranger wrote.
        connection.set_authorizer(lambda what, *on: sqlite3.SQLITE_IGNORE if on[3] and what in _WRITES else 0)
        names = (table for table in dict(columns) if not any(fnmatch(table, kind) for kind in _VERBATIM_TABLES))
        used = {table for table in names if connection.execute(f"SELECT 1 FROM {_quoted(table)} LIMIT 1").fetchall()}
        for table, column in ((_quoted(table), _quoted(column)) for table, column in columns if table in used):
            new = f"moved(CAST({column} AS BLOB))"
            # A row that is already there for the new path is stale.
            connection.execute(
                f"UPDATE OR REPLACE {table} SET {column} = {new} WHERE typeof({column}) = 'text' AND {new} NOT NULL"
            )


def _moved_bytes(change: Callable[[str], str], stored: bytes | None) -> str | None:
    """None if it stays. A text column need not hold UTF-8."""
    try:
        old = (stored or b"").decode()
    except UnicodeDecodeError:
        return None
    return None if (new := change(old)) == old else new


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
