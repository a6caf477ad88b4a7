"""Trees large enough to be shared out, to threads and to processes."""

import os
import signal
import sqlite3
import time
from contextlib import closing

import psutil
import pytest

from runbook_lib import snapshot
from runbook_lib.snapshot import reader, workers, writer
from tests.snapshot.support import in_child, picture, refused, share_out, under


@pytest.fixture(params=["threads", "processes"])
def crowd(request, source, monkeypatch):
    share_out(monkeypatch, processes=request.param == "processes")
    for number in range(120):
        (source / f"file-{number:03}").write_bytes(os.urandom(number * 40))
    return source


def after_the_scan(monkeypatch, change):
    def scan(roots, scan=snapshot.scan):
        tree = scan(roots)
        change()
        return tree

    monkeypatch.setattr(writer, "scan", scan)


@pytest.mark.parametrize("size", [0, 5, 50_000, None], ids=["emptied", "shrunk", "grown", "removed"])
@pytest.mark.parametrize("live", [False, True])
def test_a_file_that_changes_before_its_turn_fails_a_snapshot_unless_it_is_live(
    crowd, backups, monkeypatch, size, live
):
    path = crowd / "file-060"
    after_the_scan(monkeypatch, path.unlink if size is None else lambda: os.truncate(path, size))
    if live:
        taken = snapshot.create([crowd], backups, label="x", live=True)
        assert snapshot.changes(taken) == ([], [], [])
    else:
        with refused("snapshot_changed") as caught:
            snapshot.create([crowd], backups, label="x")
        assert caught.value.obstacles == ((str(path), "changed"),)
        assert os.listdir(backups) == []


def test_a_database_in_use_among_other_files_is_stored_as_one_file_with_every_row(crowd, backups, tmp_path):
    path = crowd / "file-060.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t (x); INSERT INTO t VALUES (zeroblob(99999))")
        taken = snapshot.create([crowd], backups, label="x", live=True)
    assert [name for name in taken.entries if ".sqlite" in name] == [str(path)]
    snapshot.restore(taken.archive, tmp_path / "to")
    with closing(sqlite3.connect(under(tmp_path / "to", path))) as copy:
        assert copy.execute("SELECT length(x) FROM t").fetchall() == [(99999,)]


def test_damage_that_a_worker_finds_is_named_and_leaves_nothing_restored(crowd, backups, tmp_path):
    archive = snapshot.create([crowd], backups, label="x").archive
    with archive.open("r+b") as file:
        file.seek(archive.stat().st_size // 2)
        file.write(b"spoilt")
    with refused("archive_damaged") as caught:
        snapshot.restore(archive, tmp_path / "to")
    assert "the block at byte" in caught.value.detail
    assert not (tmp_path / "to").exists()


def test_names_of_one_file_come_back_as_copies_on_a_disk_without_hard_links(source, backups, monkeypatch):
    content = os.urandom(2_500_000)
    (source / "large").write_bytes(content)
    os.link(source / "large", source / "twin")
    taken = snapshot.create([source], backups, label="x")
    snapshot.remove([source / "large", source / "twin"])

    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(os, "sync", lambda: None)
    assert snapshot.put_back(taken, [source]) == []
    assert (source / "large").read_bytes() == (source / "twin").read_bytes() == content


def test_the_room_that_is_asked_for_holds_small_files_that_do_not_compress(tmp_path, backups):
    (root := tmp_path / ("long" * 30)).mkdir()
    for number in range(300):
        (root / str(number)).write_bytes(os.urandom(8193))
    archive = snapshot.create([root], backups, label="x").archive
    assert archive.stat().st_size < writer._room_for(snapshot.scan([root]))


def test_without_leave_to_fork_the_work_is_done_all_the_same(crowd, backups, tmp_path, monkeypatch):
    def refuse():
        raise BlockingIOError

    monkeypatch.setattr(os, "fork", refuse)
    snapshot.restore(snapshot.create([crowd], backups, label="x").archive, tmp_path / "to")
    assert picture(under(tmp_path / "to", crowd)) == picture(crowd)


only_linux = pytest.mark.skipif(not psutil.LINUX, reason="Only Linux uses processes.")


@only_linux
def test_a_killed_worker_is_reported_and_leaves_nothing(crowd, backups, monkeypatch):
    share_out(monkeypatch, processes=True)
    monkeypatch.setattr(reader, "contents_of", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    others = psutil.Process().children()
    with refused("worker_died"):
        snapshot.create([crowd], backups, label="x")
    assert os.listdir(backups) == []
    assert set(psutil.Process().children()) <= set(others)


@only_linux
def test_ctrl_c_during_a_fork_is_not_lost():
    def work():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt), workers.crew(workers.MANY_NAMES):
            pass
        assert not psutil.Process().children()

    assert in_child(work) == 0


@only_linux
def test_workers_end_with_a_parent_that_is_killed(tmp_path):
    def die():
        with workers.crew(workers.MANY_NAMES):
            (tmp_path / "pids").write_text(" ".join(str(child.pid) for child in psutil.Process().children()))
            os.kill(os.getpid(), signal.SIGKILL)

    def runs(pid):
        try:
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert in_child(die) == -signal.SIGKILL
    pids, deadline = (tmp_path / "pids").read_text().split(), time.monotonic() + 60
    assert pids
    while any(map(runs, pids)):
        assert time.monotonic() < deadline, "A worker is left."
        time.sleep(0.01)
