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

from runbook_lib.openclaw.redirect import rewrite_texts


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
        rewrite_texts(database, lambda text: plain(in_json(text) if text.startswith("{") else text))
        _attest_now(database)


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _replacer(changes: Mapping[str, str]) -> Callable[[str], str]:
    pattern = re.compile("|".join(map(re.escape, sorted(changes, key=len, reverse=True))))
    return lambda text: pattern.sub(lambda match: changes[match[0]], text)


def _attest_now(database: Path) -> None:
    with closing(sqlite3.connect(database)) as connection, connection:
        tables = connection.execute(
            "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.rootpage > 0"
            " AND c.name = 'attested_at_ms'"
        ).fetchall()
        for (table,) in tables:
            connection.execute(
                f'UPDATE "{table}" SET attested_at_ms = ? WHERE attested_at_ms', [time.time_ns() // 10**6]
            )
