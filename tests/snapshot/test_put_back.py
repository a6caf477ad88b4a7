import itertools
import os
import shutil
import signal
import sys

import pytest

from runbook_lib import snapshot
from tests.snapshot.support import NOBODY, furnish, in_child, picture, unprivileged


@pytest.fixture(autouse=True)
def syncs(monkeypatch):
    """A real sync waits for everything else that the machine is writing."""
    calls = []
    monkeypatch.setattr(os, "sync", lambda: calls.append("sync"))
    return calls


def names(root, *relative):
    return [str(root / name) for name in relative]


def test_what_exists_is_left_and_reported_if_it_differs(taken, source, syncs):
    (source / "config.json").write_text("[]")
    (source / "latest").unlink()
    (source / "latest").symlink_to("elsewhere")
    (source / "pipe").unlink()
    (source / "new.md").write_text("since")
    assert snapshot.put_back(taken, [source]) == names(source, "config.json", "latest")
    assert (source / "config.json").read_text() == "[]"
    assert snapshot.changes(taken) == (names(source, "new.md"), [], names(source, "config.json", "latest"))
    assert syncs == ["sync"]


def test_a_file_that_appears_meanwhile_is_not_overwritten(taken, source):
    config = source / "config.json"
    config.unlink()
    assert snapshot.put_back(taken, [source], progress=lambda *_: config.write_text("mine")) == [str(config)]
    assert config.read_text() == "mine"


def test_only_the_chosen_paths_come_back_and_their_parents_keep_their_modes(source, backups):
    source.chmod(0o750)
    taken = snapshot.create([source], backups, label="x")
    before = picture(source)
    snapshot.remove(taken.entries)
    assert snapshot.put_back(taken, [source / "notes"], exclude=[source / "notes/empty"]) == []
    after = picture(source)
    assert list(after) == [".", "notes", "notes/today.md"]
    assert (after["."], after["notes"]) == (before["."], before["notes"])
    assert (source / "notes/today.md").read_text() == "remember this\n"

    assert snapshot.put_back(taken, [source]) == []
    assert picture(source) == before


@pytest.mark.parametrize("chosen", [".", "notes", "notes/today.md"])
def test_nothing_is_written_through_a_link_that_replaced_a_folder(taken, source, tmp_path, chosen):
    (tmp_path / "outside").mkdir()
    before = picture(tmp_path / "outside")
    shutil.rmtree(source / "notes")
    (source / "notes").symlink_to(tmp_path / "outside")
    assert str(source / "notes/today.md") in snapshot.put_back(taken, [source / chosen])
    assert picture(tmp_path / "outside") == before
    assert str(source / "notes/today.md") in snapshot.changes(taken, [source / chosen]).removed


def test_owners_come_back(source, backups):
    owner = NOBODY if os.geteuid() == 0 else os.geteuid()
    for name in ("config.json", "latest", "notes"):
        os.lchown(source / name, owner, -1)
    before = picture(source)
    taken = snapshot.create([source], backups, label="x")
    snapshot.remove(taken.entries)
    snapshot.put_back(taken, [source])
    assert picture(source) == before


def die_before_call(number):
    calls = itertools.count()
    changing = {os.open, os.write, os.mkdir, os.rename, os.link, os.unlink, os.symlink, os.chmod, os.utime}

    def watch(frame, event, function):
        if event == "c_call" and function in changing and next(calls) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)


@pytest.mark.slow
@unprivileged
def test_after_a_kill_at_any_step_a_second_call_finishes_exactly(top):
    source = furnish(top / "source")
    before = picture(source)
    taken = snapshot.create([source], top / "backups", label="x")
    for step in itertools.count():
        snapshot.remove(taken.entries)
        code = in_child(lambda step=step: (die_before_call(step), snapshot.put_back(taken, [source])))
        assert code in (0, -signal.SIGKILL)
        assert not any(map(os.path.isfile, snapshot.changes(taken).modified))
        assert snapshot.put_back(taken, [source]) == []
        assert picture(source) == before
        assert sorted(os.listdir(top)) == ["backups", "source"]
        if code == 0:
            break
    assert step > 30


@unprivileged
def test_read_only_folders_are_written_in_and_keep_their_modes(top):
    source = furnish(top / "source")
    taken = snapshot.create([source], top / "backups", label="x")
    twin = source / "locked/twin.md"
    source.chmod(0)
    snapshot.remove([twin, source / "notes", source / "absent"])
    assert source.stat().st_mode & 0o777 == 0
    assert snapshot.changes(taken).removed == []  # unknown while the folder cannot be read
    source.chmod(0o755)
    assert snapshot.changes(taken, [source / "locked", source / "notes"]) == ([], [str(twin)], [])
    assert snapshot.put_back(taken, [twin]) == []
    assert twin.samefile(source / "notes/today.md")
    assert twin.parent.stat().st_mode & 0o777 == 0o555


def test_remove_does_not_reach_through_a_link_that_replaced_a_folder(taken, source, tmp_path):
    (source / "notes").rename(tmp_path / "moved")
    (source / "notes").symlink_to(tmp_path / "moved")
    snapshot.remove(taken.entries)
    assert not source.exists()
    assert sorted(os.listdir(tmp_path / "moved")) == ["empty", "today.md"]


def test_changes_sees_an_edit_that_keeps_size_and_time_but_not_a_folder_time(taken, source):
    config = source / "config.json"
    status = config.stat()
    os.utime(source / "notes", (1, 1))
    config.write_text("{}")
    os.utime(config, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert snapshot.changes(taken) == ([], [], [])

    config.write_text("[]")
    os.utime(config, ns=(status.st_atime_ns, status.st_mtime_ns))
    (source / "notes/empty").chmod(0o711)
    os.utime(source / "notes/today.md", (1, 1))
    modified = names(source, "config.json", "locked/twin.md", "notes/empty", "notes/today.md")
    assert snapshot.changes(taken) == ([], [], modified)
    assert snapshot.changes(taken, [config]) == ([], [], [str(config)])
