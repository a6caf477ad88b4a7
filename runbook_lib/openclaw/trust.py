"""Which memory files OpenClaw trusts. It withholds an untrusted MEMORY.md or USER.md from every chat, without a word.

It records the hash of each file that the agent saves. If the file has another hash at the agent's next save, it becomes
untrusted for good. A file with no record is trusted, and 2026.7 keeps no records.
"""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from runbook_lib.openclaw.config import dig
from runbook_lib.openclaw.databases import is_damaged, json_of, rows, tables
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import hash_of, read_text
from runbook_lib.paths import owner_among

_PLUGIN, _NAMESPACE = "core:memory-artifact-provenance", "workspace-files"
_OURS = f"plugin_id = '{_PLUGIN}' AND namespace = '{_NAMESPACE}'"
_BUSY_SECONDS = 30


class Provenance(NamedTuple):
    path: Path
    stored: dict[str, Any]

    @property
    def key(self) -> str:
        return f"{self.stored['workspaceKey']}:{hash_of(self.stored['relativePath'])}"

    @property
    def trusted(self) -> bool:
        return self.stored.get("originClass") != "untrusted"

    @property
    def edited_outside(self) -> bool:
        """If so, the agent's next save makes the file untrusted."""
        return self.stored.get("fileHash") != _present_hash(self.path)


def provenance_of(install: Install, database: Path | None = None) -> list[Provenance]:
    """The records about this install's workspaces; none if the shared database, or this copy of it, cannot be read."""
    workspaces = {workspace_key(install, workspace): workspace for workspace in install.workspaces}
    return records_in(database or install.database, workspaces)


def records_in(database: Path, workspaces: Mapping[str, Path]) -> list[Provenance]:
    """Those about the workspaces that have these keys."""
    stored = map(json_of, rows(database, f"SELECT value_json FROM plugin_state_entries WHERE {_OURS}"))
    return [
        Provenance(workspace / name, value)
        for value in stored
        if (workspace := workspaces.get(str(dig(value, "workspaceKey"))))
        and isinstance(name := dig(value, "relativePath"), str)
    ]


def untrusted_files(install: Install) -> list[Path]:
    return [record.path for record in provenance_of(install) if not record.trusted and record.path.exists()]


def distrust_records(install: Install) -> dict[str, dict[str, Any]]:
    """By path, in a form that an incident can store."""
    return {str(record.path): record.stored for record in provenance_of(install) if not record.trusted}


def is_trust_unknown(install: Install) -> bool:
    """Whether there may be untrusted files that a damaged database no longer names."""
    return install.dialect.records_provenance and is_damaged(install.database)


def keep_trusted(install: Install, paths: Iterable[str]) -> None:
    """So that our own change at or below these paths does not count as an outside edit. Untrusted files stay so."""
    changed = owner_among(map(os.path.realpath, paths))
    everything = changed(os.path.realpath(install.database))  # another copy of it knows other hashes
    due = [
        record
        for record in provenance_of(install)
        if record.trusted and (everything or changed(os.path.realpath(record.path))) and record.edited_outside
    ]
    # Only the hash, since a running gateway may have withdrawn its trust this very moment.
    _write(
        install,
        "UPDATE plugin_state_entries SET value_json = json_set(value_json, '$.fileHash', ?)"
        f" WHERE {_OURS} AND entry_key = ?",
        [(_present_hash(record.path), record.key) for record in due],
    )


def keep_untrusted(install: Install, earlier: Iterable[Provenance]) -> None:
    """After the shared database was replaced by a copy that may not know these files to be untrusted."""
    known = {record.key for record in provenance_of(install) if not record.trusted}
    due = [record for record in earlier if not record.trusted and record.key not in known]
    _write(
        install,
        "INSERT OR REPLACE INTO plugin_state_entries (plugin_id, namespace, entry_key, value_json, created_at)"
        " VALUES (?, ?, ?, ?, ?)",
        [(_PLUGIN, _NAMESPACE, one.key, json.dumps(one.stored), one.stored.get("observedAt", 0)) for one in due],
    )


def forget_provenance(install: Install, record: Provenance) -> None:
    """With no record, the file is trusted as it stands."""
    _write(install, f"DELETE FROM plugin_state_entries WHERE {_OURS} AND entry_key = ?", [(record.key,)])


def _write(install: Install, statement: str, values: list[tuple[Any, ...]]) -> None:
    if values and rows(install.database, "SELECT 1 FROM sqlite_master LIMIT 1"):
        with closing(sqlite3.connect(install.database, timeout=_BUSY_SECONDS)) as connection, connection:
            if "plugin_state_entries" in tables(connection):
                connection.executemany(statement, values)


def workspace_key(install: Install, workspace: Path) -> str:
    return key_for(install.host.paths.to_inside(os.path.realpath(workspace)) or workspace)


def key_for(named: str | Path) -> str:
    """Under which OpenClaw files what it knows of the workspace that it names so."""
    return hashlib.sha256(os.fsencode(str(named).replace("\\", "/"))).hexdigest()


def _present_hash(path: Path) -> str:
    return hash_of(read_text(path) or "")
