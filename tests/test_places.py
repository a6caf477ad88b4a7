"""What a kill leaves behind, and the guards on paths."""

import os
import signal

import pytest

from runbook_lib import places, snapshot
from runbook_lib.files import discard_partial, sync, write_atomically
from runbook_lib.paths import contains, route
from tests.command import runbook
from tests.snapshot.support import furnish, in_child, mount, refused, unprivileged, with_mounts


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def abandoned(helper, top):
    def work():
        with helper() as folder:
            (top / "where").symlink_to(furnish(folder))
            die()

    assert in_child(work) == -signal.SIGKILL
    assert (top / "where/config.json").exists()
    return (top / "where").readlink()


@unprivileged
def test_a_dead_process_s_folder_is_cleared_by_the_next_and_a_living_one_s_is_not(top):
    os.environ["RUNBOOK_HOME"] = str(top / "runbook")
    for helper in (places.scratch_folder, places.socket_folder):
        with helper() as living:
            write_atomically(living / "secret", b"mine")
            dead = abandoned(helper, top)
            with helper():
                assert not dead.parent.exists()
            assert (living / "secret").exists()
            assert living.parent.stat().st_mode & 0o777 == 0o700
        assert not living.parent.exists()
        (top / "where").unlink()


def test_any_snapshot_command_clears_what_a_killed_rehearsal_left(tmp_path):
    dead = abandoned(places.scratch_folder, tmp_path)
    runbook("snapshot", "list", code=0)
    assert not dead.exists()


@pytest.mark.parametrize("then", ["another write", "put_back", "discard_partial"])
def test_a_killed_write_leaves_the_old_file_and_no_lasting_copy_of_the_new(tmp_path, then):
    (state := tmp_path / "state").mkdir()
    (config := state / "config").write_text("old")
    taken = snapshot.create([config], tmp_path / "backups", label="x")

    def work():
        os.replace = die
        write_atomically(config, b"secret")

    assert in_child(work) == -signal.SIGKILL
    assert sorted(path.read_text() for path in state.iterdir()) == ["old", "secret"]
    if then == "another write":
        write_atomically(config, b"old")
    elif then == "put_back":
        snapshot.put_back(taken, [config])
    else:
        discard_partial(state)
    assert [path.read_text() for path in state.iterdir()] == ["old"]


def test_where_the_system_can_empty_the_drive_s_cache_it_is_asked_to(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr("fcntl.fcntl", lambda descriptor, what: asked.append((os.fstat(descriptor).st_ino, what)))
    write_atomically(tmp_path / "file", b"x")
    sync(tmp_path / "file")
    assert asked == [(path.stat().st_ino, 51) for path in (tmp_path / "file", tmp_path, tmp_path / "file")]


@with_mounts
def test_a_guard_knows_a_folder_by_its_other_name_as_on_a_disk_that_ignores_case(tmp_path):
    state = furnish(tmp_path / "state")
    mount(tmp_path / "STATE", same_as=state)
    (tmp_path / "link").symlink_to(state)
    assert contains(state, tmp_path / "STATE/not/yet")
    assert contains(tmp_path / "STATE", tmp_path / "link/notes")
    assert not contains(tmp_path / "link", state / "notes")
    assert not contains(state / "notes", tmp_path / "STATE")
    with refused("unsafe_destination"):
        snapshot.create([state], tmp_path / "STATE/backups", label="x")


@pytest.mark.parametrize("length", [1, 2, 3])
def test_the_route_through_a_loop_is_its_links_and_nothing_above_them(tmp_path, length):
    links = [tmp_path / str(number) for number in range(length)]
    for link, target in zip(links, [*links[1:], links[0]], strict=True):
        link.symlink_to(target)
    assert set(route(links[0] / "memory")) == set(map(str, links))
