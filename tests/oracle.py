"""Where a word lies on disk. It shares no code with the product, which it judges."""

import io
import shutil
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import zstandard


def decoded(value):
    data = value if isinstance(value, bytes) else str(value).encode()
    if data.startswith(b"\x28\xb5\x2f\xfd"):
        return zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data), read_across_frames=True).read()
    return data


def query(database, statement):
    """On a copy, which leaves the original's WAL as it is."""
    with tempfile.TemporaryDirectory() as folder:
        for part in (part for part in ("", "-wal") if Path(f"{database}{part}").exists()):
            shutil.copyfile(f"{database}{part}", f"{folder}/copy{part}")
        with closing(sqlite3.connect(f"{folder}/copy")) as connection:
            connection.text_factory = bytes
            if statement:
                return connection.execute(statement).fetchall()
            names = [
                name.decode()
                for (name,) in connection.execute(
                    "SELECT tbl_name FROM sqlite_master WHERE rootpage AND type = 'table'"
                )
            ]
            return {name: connection.execute(f'SELECT * FROM "{name}"').fetchall() for name in names}


def all_rows(database):
    return query(database, None)


def places_with(word, *roots):
    """The names of files, of tables, and of either inside an archive."""
    wanted, found = word.lower().encode(), set()
    for path in (path for root in roots for path in Path(root).rglob("*") if path.is_file()):
        data = path.read_bytes()
        if wanted in decoded(data).lower():
            found.add(path.name)
        if data.startswith(b"SQLite format 3"):
            for table, rows in all_rows(path).items():
                if any(wanted in decoded(value).lower() for row in rows for value in row):
                    found.add(table)
        if path.name.endswith(".tar.gz"):
            with tempfile.TemporaryDirectory() as folder, tarfile.open(path) as archive:
                for member in filter(tarfile.TarInfo.isfile, archive):
                    (copy := Path(folder, member.name)).parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(archive.extractfile(member).read())
                found |= {f"{path.name}: {place}" for place in places_with(word, folder)}
    return found
