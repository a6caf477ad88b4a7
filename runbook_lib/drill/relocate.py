"""Make a copied install forget where it was built.

OpenClaw writes absolute paths into its config, the config's copies, its audit log and the databases under
`state/`. It also files each workspace's attestation under the hash of that workspace's path.
"""

import hashlib
import json
import re
import sqlite3
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path


def digest(value: Path | bytes) -> str:
    return hashlib.sha256(bytes(value)).hexdigest()


def relocate(state: Path, changes: Mapping[str, str]) -> None:
    """Replace each old text in `changes` wherever the install in `state` has recorded it."""
    config = state / "openclaw.json"
    old_config = digest(config.read_bytes())
    in_json = _replacer({_escaped(old): _escaped(new) for old, new in changes.items()})
    for file in [*state.glob("openclaw.json*"), *state.glob("logs/*.jsonl")]:
        file.write_bytes(in_json(file.read_bytes().decode()).encode())

    plain = _replacer({**changes, old_config: digest(config.read_bytes())})
    # An attestation guards its workspace for a day, and the copy may be older than that.
    for attestation in list(state.glob("workspace-attestations/*")):
        attestation.rename(attestation.with_name(plain(attestation.name))).touch()
    for database in state.glob("state/*.sqlite"):
        _rewrite(database, lambda text: plain(in_json(text) if text.startswith("{") else text))


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _replacer(changes: Mapping[str, str]) -> Callable[[str], str]:
    pattern = re.compile("|".join(map(re.escape, sorted(changes, key=len, reverse=True))))
    return lambda text: pattern.sub(lambda match: changes[match[0]], text)


def _rewrite(database: Path, replace: Callable[[str], str]) -> None:
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.create_function("moved", 1, lambda old: replace(old) if isinstance(old, str) else old)
        connection.execute("PRAGMA secure_delete = ON")
        columns = connection.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
            " WHERE t.type = 'table' AND t.rootpage > 0"
        ).fetchall()
        used = {t for t in dict(columns) if connection.execute(f'SELECT 1 FROM "{t}" LIMIT 1').fetchall()}
        for table, column in columns:
            if table not in used:
                continue
            value = str(time.time_ns() // 10**6) if column == "attested_at_ms" else f'moved("{column}")'
            connection.execute(f'UPDATE "{table}" SET "{column}" = {value} WHERE "{column}" <> {value}')
