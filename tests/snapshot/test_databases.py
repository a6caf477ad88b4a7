import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from runbook_lib import snapshot
from runbook_lib.cli import snapshot as command
from runbook_lib.openclaw.install import require_install
from runbook_lib.openclaw.snapshot_paths import whole_install
from runbook_lib.snapshot import database as copying
from tests.command import runbook
from tests.incidents import bare_install
from tests.snapshot.support import picture, refused

# Commits two rows at a time, and prints how many there are. "rest" and "unfinished" stop after 100.
WRITER = """
import itertools, sqlite3, sys
path, journal, habit = sys.argv[1:]
db = sqlite3.connect(path, isolation_level=None, timeout=30)
db.executescript(f"PRAGMA journal_mode={journal}; PRAGMA synchronous=OFF; CREATE TABLE t (x)")
if habit == "locked":
    db.execute("PRAGMA locking_mode=EXCLUSIVE")
add = "INSERT INTO t VALUES (randomblob(900));"
for rows in itertools.count(2, 2):
    if habit == "locked" and rows > 100:
        db.execute("DELETE FROM t WHERE rowid > 100")
    db.executescript(f"BEGIN; {add} {add} COMMIT")
    if rows == 100:
        if habit == "unfinished":
            db.executescript("PRAGMA cache_size=1; BEGIN; UPDATE t SET x = zeroblob(900);" + add * 101)
        print(rows, flush=True)
        if habit not in ("busy", "locked"):
            input()
"""


@contextmanager
def writer(path, journal, habit):
    path.parent.mkdir()
    command = [sys.executable, "-c", WRITER, path, journal, habit]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"100\n"
            yield process
        finally:
            process.kill()


def archived_rows(taken, path, tmp_path):
    assert (list(taken.entries), taken.skipped) == ([str(path.parent), str(path)], ())
    (tmp_path / "copy").write_bytes(snapshot.read_file(taken, str(path)))
    with closing(sqlite3.connect(tmp_path / "copy")) as copy:
        assert copy.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return copy.execute("SELECT count(*) FROM t WHERE x != zeroblob(900)").fetchone()[0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd ?#% folder/agent.sqlite"


@pytest.mark.parametrize("live", [True, False], ids=["live", "in a folder in use"])
def test_a_database_being_written_is_captured_whole(path, backups, tmp_path, live):
    with writer(path, "WAL", "busy") as process:
        with closing(sqlite3.connect(path)) as reader:
            (committed,) = reader.execute("SELECT count(*) FROM t").fetchone()
        taken = snapshot.create([path.parent], backups, label="x", live=live, in_use=[] if live else [str(path.parent)])
        assert process.poll() is None
    rows = archived_rows(taken, path, tmp_path)
    assert rows >= committed
    assert rows % 2 == 0


@pytest.mark.parametrize("crashed", [False, True], ids=["open", "crashed"])
@pytest.mark.parametrize(("journal", "habit"), [("WAL", "rest"), ("WAL", "unfinished"), ("DELETE", "unfinished")])
def test_a_database_at_rest_gives_its_committed_rows_and_is_untouched(path, backups, tmp_path, journal, habit, crashed):
    with writer(path, journal, habit) as process:
        if crashed:
            process.kill()
            process.wait()
        before = picture(path.parent)
        taken = snapshot.create([path.parent], backups, label="x", live=True)
        assert picture(path.parent) == before
    assert archived_rows(taken, path, tmp_path) == 100


@pytest.mark.parametrize("state", ["not live", "closed", "bad header", "bad page"])
def test_otherwise_a_database_and_its_sidecars_are_kept_byte_for_byte(path, backups, state):
    with writer(path, "WAL", "rest"):
        pass
    if state != "not live":
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA wal_checkpoint")
    if state.startswith("bad"):
        path.with_name(path.name + "-wal").write_bytes(b"left behind")
        with path.open("r+b") as file:
            file.seek(16 if state == "bad header" else 3 * 4096)
            file.write(b"\xff" * 64)
    before = picture(path.parent)
    taken = snapshot.create([path.parent], backups, label="x", live=state != "not live")
    assert picture(path.parent) == before
    assert (len(os.listdir(path.parent)) == 1) == (state == "closed")
    for file in path.parent.iterdir():
        assert snapshot.read_file(taken, str(file)) == file.read_bytes()


def test_the_written_steps_leave_no_later_wal_beside_a_database(path, backups):
    with writer(path, "WAL", "rest"):
        taken = snapshot.create([path], backups, label="x", live=True)
    subprocess.run(["sh", taken.instructions], check=True)
    assert [name for name in os.listdir(path.parent) if ".aside-" not in name] == [path.name]


@pytest.mark.slow
def test_a_database_that_is_written_under_an_exclusive_lock_is_named_wherever_its_snapshot_is_used(
    monkeypatch, tmp_path, backups
):
    state = bare_install()
    sound = snapshot.create(whole_install(require_install(os.environ)), backups, label="whole")
    monkeypatch.setattr(copying, "ATTEMPTS", 1)
    monkeypatch.setattr(command, "_has_writers", lambda _: True)
    with writer(path := state / "plugin/notes.sqlite", "WAL", "locked") as process:
        # On a busy machine, the writer may not get its turn, and is then rightly taken to be at rest.
        monkeypatch.setattr(copying, "CLOCK_TICK_NS", 10**9)
        with refused("snapshot_incomplete") as caught:
            command.app(["create", "--backup-dir", str(backups)], standalone_mode=False)
        assert process.poll() is None
    assert str(path) in caught.value.detail

    torn = snapshot.load(snapshot.list_archives(backups)[-1].archive)
    assert str(path) in runbook("snapshot", "verify", torn.archive, code=1).stderr
    assert str(path) in runbook("snapshot", "restore", torn.archive, "--to", tmp_path / "copy", code=1).stderr
    said = runbook("snapshot", "prune", "--keep", "0", "--yes", "--backup-dir", backups, code=0).stdout
    assert f"{torn.archive}  INCOMPLETE" in said
    assert sound.archive.exists()
    script = subprocess.run(["sh", torn.instructions], capture_output=True, text=True)
    assert (script.returncode, str(path) in script.stderr) == (1, True)
    subprocess.run(["sh", torn.instructions, "anyway"], check=True)
