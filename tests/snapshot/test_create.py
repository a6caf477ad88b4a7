import os
import resource
import shutil
import signal
import stat
import subprocess
import sys

import pytest

from runbook_lib import snapshot
from runbook_lib.paths import within
from runbook_lib.snapshot import writer
from runbook_lib.snapshot.archive import BLOCK
from tests.snapshot.support import furnish, in_child, picture, refused, unprivileged


def once(action):
    """A progress callback that acts when the first bytes have been read."""
    pending = [action]
    return lambda done, total: pending and pending.pop()()


def test_roots_are_anchored_and_merged_and_links_are_not_followed(source, tmp_path, backups):
    (tmp_path / "link").symlink_to(source)
    roots = [tmp_path / "link", tmp_path / "link/notes", source / "notes/empty/..", source / "notes/empty"]
    taken = snapshot.create([*roots, tmp_path / "absent"], backups, label="roots")
    listed = ["link", "source/notes", "source/notes/empty"]
    assert taken.roots == tuple(str(tmp_path / name) for name in [*listed, "absent"])
    assert list(taken.entries) == [str(tmp_path / name) for name in [*listed, "source/notes/today.md"]]


@pytest.mark.parametrize(
    ("path", "root", "answer"), [("/a", "/a", True), ("/a/b", "/a", True), ("/ab", "/a", False), ("/a", "/", True)]
)
def test_within_compares_whole_names(path, root, answer):
    assert within(path, root) == answer


def test_archives_are_private_listed_and_deleted_with_their_steps(taken, source, backups):
    empty = snapshot.create([], backups, label="../odd label")
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (backups, taken.archive, taken.instructions)]
    assert modes == [0o700, 0o600, 0o600]
    (backups / "other.tar.gz").write_text("not one")
    listed = {row.archive: (row.label, row.files, row.bytes, row.problem) for row in snapshot.list_archives(backups)}
    assert listed == {
        taken.archive: ("test", 3, 16, ""),
        empty.archive: ("../odd label", 0, 0, ""),
        backups / "other.tar.gz": ("", 0, 0, "archive_damaged"),
    }
    for archive in listed:
        snapshot.delete(archive)
    assert os.listdir(backups) == []


def test_progress_only_rises_and_reaches_its_total(source, backups):
    calls = []
    snapshot.create([source], backups, label="x", progress=lambda *call: calls.append(call))
    assert calls == sorted(calls)
    assert calls[-1] == (32, 32)


def test_a_folder_inside_the_roots_or_the_boundary_is_refused_by_real_path(source, tmp_path):
    (tmp_path / "link").symlink_to(source)
    before = picture(tmp_path)
    with refused("unsafe_destination"):
        snapshot.create([source], tmp_path / "link/backups", label="x")
    with refused("unsafe_destination"):
        snapshot.create([source / "notes"], source / "backups", label="x", boundary=[tmp_path / "link"])
    assert picture(tmp_path) == before


def test_a_folder_that_others_can_read_is_refused_and_left_alone(source, backups):
    backups.mkdir()
    backups.chmod(0o750)
    before = picture(backups)
    with refused("destination_not_private"):
        snapshot.create([source], backups, label="x")
    assert picture(backups) == before


def test_a_file_in_place_of_the_folder_is_refused(source, backups):
    backups.write_text("mine")
    with refused("destination_unusable"):
        snapshot.create([source], backups, label="x")
    assert backups.read_text() == "mine"


@unprivileged
def test_everything_unreadable_is_listed_at_once_or_recorded_as_skipped(top):
    source = furnish(top / "source")
    blocked = [source / "config.json", source / "notes"]
    for path in blocked:
        path.chmod(0)
    expected = tuple((str(path), "unreadable") for path in blocked)
    with refused("snapshot_blocked") as caught:
        snapshot.create([source], top / "backups", label="x")
    assert caught.value.obstacles == expected
    assert not (top / "backups").exists()
    taken = snapshot.create([source], top / "backups", label="x", skip_unreadable=True)
    assert snapshot.verify(taken.archive).skipped == expected
    assert str(blocked[0]) not in taken.entries


def test_too_little_room_is_refused_before_writing(source, backups):
    size = 2 * shutil.disk_usage(source).free
    with (source / "sparse").open("wb") as file:
        file.truncate(size)
    with refused("no_room") as caught:
        snapshot.create([source], backups, label="x")
    assert caught.value.bytes_needed > size
    assert not backups.exists()


def test_a_disk_that_fills_midway_leaves_nothing(source, backups, tmp_path):
    (source / "photo").write_bytes(os.urandom(3 * BLOCK))
    taken = snapshot.create([source], tmp_path / "first", label="x")
    (source / "photo").unlink()

    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (BLOCK, BLOCK))
        with refused("no_room"):
            snapshot.create([tmp_path / "first"], backups, label="x")
        with refused("no_room"):
            snapshot.restore(taken.archive, tmp_path / "copy")
        with refused("no_room"):
            snapshot.put_back(taken, [source])

    assert in_child(work) == 0
    assert os.listdir(backups) == []
    assert not (tmp_path / "copy").exists()
    assert snapshot.changes(taken) == ([], [str(source / "photo")], [])


def test_a_killed_writer_leaves_no_snapshot_and_the_next_one_clears_up(source, backups):
    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    assert in_child(lambda: snapshot.create([source], backups, label="x", progress=die)) == -signal.SIGKILL
    assert os.listdir(backups)
    assert snapshot.list_archives(backups) == []
    taken = snapshot.create([source], backups, label="x")
    assert set(backups.iterdir()) == {taken.archive, taken.instructions}


def test_a_second_writer_leaves_the_first_one_alone(source, backups):
    second = once(lambda: snapshot.create([source], backups, label="second"))
    snapshot.create([source], backups, label="first", progress=second)
    assert [row.label for row in snapshot.list_archives(backups)] == ["first", "second"]


def test_an_archive_that_reads_back_wrong_is_never_published(source, backups, monkeypatch):
    def write_and_spoil(file, *rest, write=writer.write_index):
        write(file, *rest)
        file.flush()
        os.pwrite(file.fileno(), b"spoilt", 40)

    monkeypatch.setattr(writer, "write_index", write_and_spoil)
    with refused("archive_damaged"):
        snapshot.create([source], backups, label="x")
    assert os.listdir(backups) == []


@pytest.mark.parametrize("size", [0, 5, 5 * BLOCK, None], ids=["emptied", "shrunk", "grown", "removed"])
def test_a_file_that_changes_as_it_is_read_fails_a_snapshot_unless_it_is_live(tmp_path, backups, size):
    root = tmp_path / "root"
    root.mkdir()
    path = root / "being-read"

    def take(live):
        for each in ("being-read", "next"):
            (root / each).write_bytes(os.urandom(3 * BLOCK))
        change = path.unlink if size is None else lambda: os.truncate(path, size)
        return snapshot.create([root], backups, label="x", live=live, progress=once(change))

    with refused("snapshot_changed"):
        take(live=False)
    assert os.listdir(backups) == []
    taken = take(live=True)
    assert {name: snapshot.read_file(taken, name) for name in taken.entries if name != str(root)} == {
        str(each): each.read_bytes() for each in root.iterdir()
    }


def test_a_live_snapshot_keeps_a_hard_link_whose_first_name_vanished(source, backups):
    os.link(source / "notes/today.md", source / "first")
    taken = snapshot.create([source], backups, label="x", live=True, progress=once((source / "first").unlink))
    assert snapshot.read_file(taken, str(source / "notes/today.md")) == b"remember this\n"
    assert taken.entries[str(source / "notes/today.md")].hard_link == str(source / "locked/twin.md")


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, runbook_lib.snapshot; print(*{'pydantic', 'pandas', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
