"""OpenClaw's databases hold absolute paths in many columns. A copy of an install needs them rewritten."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path


def rewrite_texts(database: Path, replace: Callable[[str], str]) -> None:
    """Pass every text in `database` through `replace`. Only ever for a copy."""
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.create_function("moved", 1, lambda old: replace(old) if isinstance(old, str) else old)
        connection.execute("PRAGMA secure_delete = ON")
        columns = connection.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
            " WHERE t.type = 'table' AND t.rootpage > 0"
        ).fetchall()
        used = {t for t in dict(columns) if connection.execute(f'SELECT 1 FROM "{t}" LIMIT 1').fetchall()}
        for table, column in columns:
            if table in used:
                connection.execute(
                    f'UPDATE "{table}" SET "{column}" = moved("{column}") WHERE "{column}" <> moved("{column}")'
                )
