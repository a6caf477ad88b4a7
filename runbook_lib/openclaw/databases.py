"""Reads OpenClaw's SQLite files without leaving a trace, whether or not a gateway is writing to them."""

import json
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from runbook_lib.openclaw.config import dig
from runbook_lib.places import scratch_folder

# What reading a database of unknown contents can raise. SQLite's own message need not be UTF-8.
UNREADABLE = (sqlite3.Error, OSError, UnicodeDecodeError)

_Answer = TypeVar("_Answer")
_ATTEMPTS = 8
_BUSY_SECONDS = 30
_PAUSE_SECONDS = 0.005
_KEY_STORES = {
    "auth_profile_store": "SELECT store_json FROM auth_profile_store",
    "auth_profile_stores": "SELECT store_json FROM auth_profile_stores",
    "config_machine_state": "SELECT value_json FROM config_machine_state WHERE state_key = 'authProfiles.store'",
}


class Holdings(NamedTuple):
    chats: int
    keys: int


@contextmanager
def read_only(path: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view, rows in the WAL included. Raises one of UNREADABLE.

    A plain read-only connection would create or rewrite the -wal and -shm files.
    """
    real = os.path.realpath(path)
    if not os.path.isfile(real):
        raise FileNotFoundError(f"Not a file: {path}")
    pending = [part for part in ("-wal", "-journal") if os.path.isfile(real + part) and os.path.getsize(real + part)]
    with ExitStack() as stack:
        if not pending:
            uri = f"{Path(real).as_uri()}?mode=ro&immutable=1"
        elif pending == ["-wal"] and os.path.isfile(real + "-shm") and os.path.getsize(real):
            uri = f"{Path(real).as_uri()}?mode=ro&readonly_shm=1"
        else:
            copy = Path(stack.enter_context(scratch_folder()), "copy")
            for part in ("", *pending):
                shutil.copyfile(real + part, f"{copy}{part}")
            with closing(sqlite3.connect(copy)) as recovering:
                recovering.execute("PRAGMA schema_version")
            uri = f"{copy.as_uri()}?mode=ro"
        connection = stack.enter_context(closing(sqlite3.connect(uri, uri=True, timeout=2)))
        connection.text_factory = lambda data: data.decode(errors="replace")
        connection.execute("BEGIN")
        yield connection


def read(path: Path, ask: Callable[[sqlite3.Connection], _Answer]) -> _Answer:
    """Ask again if a writer came or went meanwhile, which can make a sound file seem torn. Raises as `read_only`."""
    for _ in range(_ATTEMPTS):
        before = _stamps(path)
        try:
            with read_only(path) as connection:
                answer = ask(connection)
            if _stamps(path)[0] == before[0]:
                return answer
        except UNREADABLE:
            time.sleep(_PAUSE_SECONDS)  # file times move in ticks
            if _stamps(path) == before:
                raise
    with read_only(path) as connection:
        return ask(connection)


def _stamps(path: Path) -> list[tuple[int, int] | None]:
    stamps: list[tuple[int, int] | None] = [None, None]
    for position, part in enumerate(("", "-wal")):
        with suppress(OSError):
            stat = os.stat(os.path.realpath(path) + part)
            stamps[position] = stat.st_mtime_ns, stat.st_size
    return stamps


def tables(connection: sqlite3.Connection) -> set[str]:
    return {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def rows(path: Path, query: str, **values: object) -> list[Any]:
    """The first column of a query, for evidence that may well be absent: nothing if it cannot be read."""
    try:
        return read(path, lambda connection: [row[0] for row in connection.execute(query, values)])
    except UNREADABLE:
        return []


def delete_rows(path: Path, conditions: Mapping[str, str], **values: object) -> None:
    """By table, in one transaction, with the rows that depend on them. If none matches, the file is not touched."""
    due = {
        table: condition
        for table, condition in conditions.items()
        if rows(path, f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1", **values)
    }
    if due:
        with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS)) as connection, connection:
            connection.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
            for table, condition in due.items():
                connection.execute(f"DELETE FROM {table} WHERE {condition}", values)


def json_of(text: Any) -> Any:
    """The value of stored JSON, or None."""
    try:
        return json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return None


def broken_references(connection: sqlite3.Connection) -> set[str]:
    """The tables with rows whose parent row is gone."""
    return {row[0] for row in connection.execute("PRAGMA foreign_key_check")}


def is_damaged(path: Path) -> bool:
    """Whether SQLite finds damage. A file that is absent, locked or forbidden is not known to be damaged."""
    try:
        return not read(path, _is_sound)
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or "unsupported file format" in str(error)
    except UnicodeDecodeError:
        return True
    except OSError:
        return False


def _is_sound(connection: sqlite3.Connection) -> bool:
    if connection.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
        return False
    # The index's tables are derived data, which a reindex replaces.
    return all(table.startswith("memory_index_") for table in broken_references(connection))


def stored_keys(connection: sqlite3.Connection) -> list[Any]:
    """Each stored key or login, with its `provider` and `type`."""
    queries = [_KEY_STORES[table] for table in tables(connection) & _KEY_STORES.keys()]
    stores = [dig(json_of(text), "profiles") for query in queries for (text,) in connection.execute(query)]
    return [profile for store in stores if isinstance(store, dict) for profile in store.values()]


def holdings(database: Path) -> Holdings | None:
    """What only this file holds, judged by its tables; None if it cannot be read."""
    try:
        return read(database, _holdings)
    except UNREADABLE:
        return None


def _holdings(connection: sqlite3.Connection) -> Holdings:
    has_chats = "session_nodes" in tables(connection)
    chats = connection.execute("SELECT count(*) FROM session_nodes").fetchone()[0] if has_chats else 0
    return Holdings(chats, len(stored_keys(connection)))
