"""Removes a phrase, or one agent's past, from OpenClaw's tables. No command of its own reaches them.

Nothing else may have the database open, and its schema must be one that `is_known`.
"""

import hashlib
import os
import re
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from runbook_lib.gate.needle import Needle
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.databases import is_damaged, rows, tables
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.traces import SAID, plain_tables, quoted, text_columns, unpacked, virtual_tables
from runbook_lib.openclaw.trust import workspace_key
from runbook_lib.paths import real

# In place of a chunk's hash, from when its text is blotted until OpenClaw has embedded it again.
_STALE = "forgotten"
# Of an agent's database: keys, the addresses of its channels, and what says how to read the rest.
_OUTLIVES_A_WIPE = re.compile(r"auth_.*|schema_meta|session_key_contract|conversations|memory_index_(meta|state)")
_OF_ITS_CHATS = "substr({}, 1, length(:chats)) = :chats"
_OF_AN_AGENT = {
    **dict.fromkeys(("task_runs", "flow_runs"), _OF_ITS_CHATS.format("owner_key")),
    "subagent_runs": _OF_ITS_CHATS.format("requester_session_key"),
    **dict.fromkeys(
        (
            *("session_state_events", "session_state_heads", "acp_sessions", "acp_replay_events"),
            *("acp_replay_sessions", "delivery_queue_entries", "commitments", "command_log_entries"),
        ),
        _OF_ITS_CHATS.format("session_key"),
    ),
    # Dreaming's state and backups, the log of recalls, and which notes were trusted.
    "plugin_state_entries": "plugin_id IN ('memory-core', 'core:memory-artifact-provenance') AND ("
    "instr(entry_key, :key) = 1 OR instr(entry_key, :short_key) = 1"
    " OR CASE WHEN json_valid(value_json) THEN json_extract(value_json, '$.workspaceDir') IN (:named, :real) END)",
}


def is_known(install: Install, database: str) -> bool:
    is_shared = real(database) == real(install.database)
    schema = install.dialect.shared_schema if is_shared else install.dialect.agent_schema
    return rows(Path(database), "PRAGMA user_version") == [schema] and not is_damaged(Path(database))


@contextmanager
def _editing(database: str) -> Iterator[sqlite3.Connection]:
    """One transaction."""
    with closing(sqlite3.connect(f"{Path(database).as_uri()}?mode=rw", uri=True)) as connection:
        if sqlite3.sqlite_version_info < (3, 43):  # OpenClaw's constraints use it
            connection.create_function("octet_length", 1, _octet_length, deterministic=True)
        connection.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA synchronous = FULL")
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute("PRAGMA defer_foreign_keys = ON")
            yield connection


def _octet_length(value: object) -> int | None:
    return None if value is None else len(value if isinstance(value, bytes) else str(value).encode())


def blotted(data: bytes, needle: Needle) -> bytes:
    plain, pack = unpacked(data)
    return pack(needle.blotted(plain)) if needle.is_in(plain) else data


def blot_rows(database: str, needle: Needle, files: Collection[str]) -> None:
    """`files` have been blotted already, and the database may hold the hash of some."""
    with _editing(database) as connection:
        connection.create_function("holds", 1, lambda value: needle.is_in(unpacked(value or b"")[0]))
        connection.create_function("blotted", 1, lambda value: blotted(value, needle))
        connection.create_function("sha256", 1, lambda value: hashlib.sha256(value).hexdigest())
        present = tables(connection)
        if "memory_index_chunks" in present:
            _mark_stale(connection)
        # Any change marks a chat's entry as one that OpenClaw's doctor must look at.
        query = "SELECT session_key FROM session_nodes WHERE entry_valid = 1"
        valid = connection.execute(query).fetchall() if "session_nodes" in present else []
        for table, columns in text_columns(connection).items():
            for column in (quoted(column.name) for column in columns if SAID.fullmatch(table)):
                new = f"blotted(CAST({column} AS BLOB))"
                changes = f"{column} = iif(typeof({column}) = 'blob', {new}, CAST({new} AS TEXT))"
                if column == '"archive_blob"':
                    changes += f", archive_sha256 = sha256({new})"
                    changes += f", archive_bytes = length({new})" if "cold" in table else ""
                connection.execute(f"UPDATE {quoted(table)} SET {changes} WHERE holds(CAST({column} AS BLOB))")
        for key in valid:
            connection.execute(
                "UPDATE session_nodes SET entry_valid = 1 WHERE session_key = ? AND NOT entry_valid", key
            )
        for path in map(Path, files) if "session_transcript_cold_archives" in present else ():
            if path.parent.name == "cold" and path.exists():
                connection.execute(
                    "UPDATE session_transcript_cold_archives SET archive_sha256 = sha256(:data),"
                    " archive_bytes = length(:data) WHERE archive_name = :name AND storage = 'file'",
                    {"data": path.read_bytes(), "name": path.name},
                )


def _mark_stale(connection: sqlite3.Connection) -> None:
    held = "FROM memory_index_chunks WHERE holds(CAST(text AS BLOB))"
    connection.execute(f"DELETE FROM memory_embedding_cache WHERE hash IN (SELECT hash {held})")
    connection.execute(f"UPDATE memory_index_sources SET hash = ? WHERE path IN (SELECT path {held})", (_STALE,))
    connection.execute(f"UPDATE memory_index_chunks SET hash = ? WHERE id IN (SELECT id {held})", (_STALE,))


def has_stale_vectors(database: str) -> bool:
    """Whether embeddings of the text as it was are left. Only OpenClaw can change the table of vectors."""
    query = "SELECT 1 FROM memory_index_chunks WHERE hash = :stale AND length(embedding) > 2 LIMIT 1"
    return bool(rows(Path(database), query, stale=_STALE))


def compact(database: str) -> None:
    """Deleted text lingers in full-text indexes, free pages and the WAL, and its embedding in the cache."""
    with _editing(database) as connection:
        if {"memory_embedding_cache", "memory_index_chunks"} <= tables(connection):
            unused = "hash NOT IN (SELECT hash FROM memory_index_chunks)"
            connection.execute(f"DELETE FROM memory_embedding_cache WHERE {unused}")
        for name in (quoted(name) for name, sql in virtual_tables(connection).items() if "using fts5" in sql):
            connection.execute(f"INSERT INTO {name} ({name}) VALUES ('rebuild')")
        connection.commit()
        connection.execute("VACUUM")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def empty_agent_database(database: str) -> None:
    with _editing(database) as connection:
        vectors = filter(re.compile(r".*_vec_(chunks|rowids|vector_chunks\d+)").fullmatch, sorted(tables(connection)))
        for table in (*plain_tables(connection), *vectors):
            if not _OUTLIVES_A_WIPE.fullmatch(table):
                connection.execute(f"DELETE FROM {quoted(table)}")


def shared_tables_with(install: Install, agent: Agent) -> list[str]:
    """The tables of the shared database that have something of this agent's past."""
    queries = {table: f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1" for table, condition in _OF_AN_AGENT.items()}
    return [table for table, query in queries.items() if rows(install.database, query, **_names(install, agent))]


def delete_shared_rows(install: Install, agent: Agent) -> None:
    due = shared_tables_with(install, agent)
    with _editing(os.path.realpath(install.database)) as connection:
        for table in due:
            connection.execute(f"DELETE FROM {table} WHERE {_OF_AN_AGENT[table]}", _names(install, agent))


def _names(install: Install, agent: Agent) -> dict[str, str]:
    key, workspace = workspace_key(install, agent.workspace), agent.workspace
    paths = {"named": str(install.inside(workspace)), "real": str(install.host.paths.to_inside(real(workspace)))}
    return {"chats": f"agent:{agent.id}:", "key": f"{key}:", "short_key": f"{key[:24]}:", **paths}
