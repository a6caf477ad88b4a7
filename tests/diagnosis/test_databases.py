"""Reading SQLite leaves no trace, sees the WAL, and tells damage from what is merely unknown."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from runbook_lib.openclaw.databases import is_damaged, read, read_only
from runbook_lib.training import faults

WRITER = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1], isolation_level=None)
database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x); INSERT INTO t VALUES ('in the WAL')")
print(flush=True)
input()
"""


@pytest.mark.parametrize("writer", ["running", "killed", "killed, and its -shm lost"])
def test_rows_in_a_wal_are_seen_and_no_file_changes(tmp_path, writer):
    def stamps():
        return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in tmp_path.iterdir()}

    path = tmp_path / "odd ?#%name.sqlite"
    with subprocess.Popen([sys.executable, "-c", WRITER, path], stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        if writer != "running":
            process.kill()
            process.wait()
        if "lost" in writer:
            path.with_name(f"{path.name}-shm").unlink()
        before = stamps()
        with read_only(path) as connection:
            assert connection.execute("SELECT x FROM t").fetchall() == [("in the WAL",)]
        assert not is_damaged(path) and stamps() == before
        process.kill()


def test_a_read_that_a_writer_overtakes_is_repeated(tmp_path):
    def write(statement):
        with closing(sqlite3.connect(tmp_path / "busy")) as database, database:
            database.execute(statement)

    def count_then_write(connection):
        (count,) = connection.execute("SELECT count(*) FROM t").fetchone()
        if not count:
            write("INSERT INTO t VALUES (zeroblob(9000))")
        return count

    write("CREATE TABLE t (x)")
    assert read(tmp_path / "busy", count_then_write) == 1


def test_damage_is_found_past_a_sound_header(tmp_path):
    sound, torn, short = (tmp_path / name for name in ("sound", "torn", "short"))
    with closing(sqlite3.connect(sound)) as database, database:
        database.execute("CREATE TABLE t (x)")
        database.executemany("INSERT INTO t VALUES (?)", [("x" * 500,)] * 200)
    data = sound.read_bytes()
    torn.write_bytes(data[:20480] + b"\xff" * 4096 + data[24576:])
    shutil.copyfile(sound, short)
    with short.open("r+b") as stream:
        stream.truncate(len(data) // 2)
    assert [is_damaged(path) for path in (sound, torn, short, tmp_path / "absent")] == [False, True, True, False]


def test_an_agent_folder_elsewhere_does_not_move_the_index(sandbox, workspace, verdict):
    with faults.editing_config(sandbox) as config:
        roster = config["agents"]
        (roster["list"][0] if "list" in roster else roster["entries"]["main"])["agentDir"] = "~/elsewhere"
    (workspace / "MEMORY.md").unlink()
    assert verdict() == (["note_gone"], "workspace", "repair_memory")
