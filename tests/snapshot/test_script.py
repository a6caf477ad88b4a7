"""The `.restore.txt` beside an archive, run by plain sh with each stock tar."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from runbook_lib import snapshot
from tests.snapshot.support import TARS, furnish, mount, picture, unprivileged, with_mounts

ROLLED_BACK = "Not restored. Everything is as it was."


@pytest.fixture(params=TARS)
def tools(request, tmp_path_factory, monkeypatch):
    """A folder that comes first on PATH, with the tar under test."""
    folder = tmp_path_factory.mktemp("tools")
    (folder / "tar").symlink_to(shutil.which(request.param))
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return folder


def run(script, *words, code=0):
    done = subprocess.run(["sh", script, *words], capture_output=True, text=True, cwd="/", stdin=subprocess.DEVNULL)
    assert done.returncode == code, done.stderr
    return done.stderr


def names(root):
    """The picture without the times of folders, which any name that comes and goes there changes."""
    return {name: (mode, uid, content) if mode[0] == "d" else (mode, uid, time, content)
            for name, (mode, uid, time, content) in picture(root).items()}  # fmt: skip


def texts(root):
    return {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_it_restores_from_wherever_the_two_files_were_carried_and_merges_nothing(tools, tmp_path):
    source, odd = furnish(tmp_path / "home/source"), tmp_path / "home/it's a\n[file] * $(touch ran)"
    odd.write_text("old")
    taken = snapshot.create([source, odd, tmp_path / "home/absent"], tmp_path / "back 'ups", label="steps")
    carried = taken.archive.parent.rename(tmp_path / "usb: stick")
    before = picture(source, seconds=True)
    (source / "later.md").write_text("written since")
    odd.write_text("new")

    run(carried / taken.instructions.name)

    assert picture(source, seconds=True) == before
    assert odd.read_text() == "old"
    aside = [path for path in source.parent.iterdir() if path not in (source, odd)]
    assert sorted((path / "later.md" if path.is_dir() else path).read_text() for path in aside) == [
        "new",
        "written since",
    ]


@pytest.mark.parametrize("harm", ["cut at a block", "changed", "absent"])
def test_it_does_not_start_from_an_archive_that_is_not_whole(tools, taken, source, tmp_path, harm):
    data = taken.archive.read_bytes()
    if harm == "absent":
        taken.archive.unlink()
    else:
        taken.archive.write_bytes(data[:-1097] if harm == "cut at a block" else data[:60] + b"spoilt" + data[66:])
    before = picture(tmp_path)
    assert ("beside this file" if harm == "absent" else "damaged") in run(taken.instructions, code=1)
    assert picture(tmp_path) == before


def test_windows_line_ends_are_named_and_change_nothing(taken, tmp_path):
    taken.instructions.write_bytes(b"\xef\xbb\xbf" + taken.instructions.read_bytes().replace(b"\n", b"\r\n"))
    before = picture(tmp_path)
    assert "Windows line ends" in run(taken.instructions, code=1)
    assert picture(tmp_path) == before


@pytest.fixture
def displaced(tmp_path):
    """A snapshot, and an install as a reset that was killed left it. Since the snapshot, each original has grown."""
    home = tmp_path / "home"
    write(home, {"state/ws/MEMORY.md": "a", "state/ws/inner/x": "x", "state/config": "c", "state/chat": "hello"})
    write(home, {"other/note": "n", "persona": "p"})
    (home / "state/link").symlink_to("ws")
    order = ["state/ws/inner", "state/ws", "state/config", "state/link", "other", "never-moved"]
    places = {str(home / name): str(home / f"kept-{number}") for number, name in enumerate(order)}
    taken = snapshot.create([home / "state", home / "other"], tmp_path / "backups", label="x", displaced=places)
    write(home, {"state/ws/MEMORY.md": "a+", "state/ws/inner/x": "x+", "state/config": "c+", "other/note": "n+"})
    for path, place in list(places.items())[:-1]:
        os.rename(path, place)
    return home, taken, {Path(path): Path(place) for path, place in places.items()}


def leave_stand_ins(home, places):
    (home / "kept-1/inner").symlink_to(home / "kept-0")
    (home / "state/ws").symlink_to(home / "kept-1")
    (home / "other").symlink_to("kept-4")
    for name in ("state/config", "state/link"):
        os.link(places[home / name], home / name, follow_symlinks=False)


@pytest.mark.parametrize("at_the_old_paths", ["nothing", "stand-ins", "something new"])
def test_renamed_originals_come_back_in_place_of_the_older_copies(tools, displaced, at_the_old_paths):
    home, taken, places = displaced
    new = {"state/ws/MEMORY.md": "new 1", "state/config": "new 2", "other/note": "new 3", "kept-1/inner/x": "new 4"}
    (home / "state/chat").unlink()
    if at_the_old_paths == "nothing":
        (home / "state").rmdir()
    elif at_the_old_paths == "stand-ins":
        leave_stand_ins(home, places)
    else:
        write(home, new)
    with (home / "kept-1/MEMORY.md").open("a") as still_open:
        run(taken.instructions)
        still_open.write("+")

    found = texts(home)
    aside = [found.pop(name) for name in list(found) if ".aside-" in name]
    originals = {"state/ws/MEMORY.md": "a++", "state/ws/inner/x": "x+", "state/config": "c+", "other/note": "n+"}
    assert found == {**originals, "state/chat": "hello", "persona": "p"}
    assert sorted(aside) == (sorted(new.values()) if at_the_old_paths == "something new" else [])
    assert {path: os.readlink(path) for path in home.rglob("*") if path.is_symlink()} == {home / "state/link": "ws"}
    assert (home / "state/config").stat().st_nlink == 1


def test_an_original_that_was_renamed_within_a_root_is_found_too(tools, tmp_path, backups):
    write(tmp_path, {"state/ws/MEMORY.md": "a", "state/chat": "hello"})
    state = tmp_path / "state"
    taken = snapshot.create([state], backups, label="x", displaced={str(state / "ws"): str(state / "kept")})
    write(state, {"ws/MEMORY.md": "a+", "chat": "later"})
    (state / "ws").rename(state / "kept")
    run(taken.instructions)
    assert texts(state) == {"ws/MEMORY.md": "a+", "chat": "hello"}


@pytest.mark.slow
@pytest.mark.parametrize("failure", ["exit 1", 'kill -TERM "$PPID"'], ids=["fails", "is interrupted"])
@pytest.mark.parametrize("tools", ["tar"], indirect=True)
def test_whichever_rename_goes_wrong_all_is_as_it_was(tools, displaced, failure):
    home, taken, places = displaced
    leave_stand_ins(home, places)
    before, calls = names(home), tools / "calls"
    for fatal in range(1, 100):
        calls.write_text("")
        (tools / "mv").write_text(
            f'#!/bin/sh\necho >>{calls}\n[ $(wc -l <{calls}) -ne {fatal} ] || {failure}\nexec /bin/mv "$@"\n'
        )
        (tools / "mv").chmod(0o755)
        done = subprocess.run(["sh", taken.instructions], capture_output=True, text=True)
        if not done.returncode:
            break
        assert ROLLED_BACK in done.stderr
        assert names(home) == before, fatal
    assert 10 < fatal < 99


@pytest.mark.parametrize("workspace", ["state/work space", "beside"])
@with_mounts
def test_a_mount_point_stays_mounted_and_gets_its_contents_back(tools, tmp_path, backups, workspace):
    home = tmp_path / "home"
    mount(home / workspace)
    files = {"state/agents/chat": "hello", f"{workspace}/MEMORY.md": "a", f"{workspace}/.git/HEAD": "h"}
    write(home, files)
    taken = snapshot.create([home / "state", home / workspace], backups, label="x")
    later = {"state/agents/chat": "1", "state/new": "2", f"{workspace}/MEMORY.md": "3", f"{workspace}/.new": "4"}
    write(home, later)

    run(taken.instructions)

    found = texts(home)
    assert sorted(found.pop(name) for name in list(found) if ".aside-" in name) == [*later.values(), "h"]
    assert found == files
    assert (home / workspace).is_mount()


@pytest.mark.parametrize("workspace", ["state/ws", "beside"])
@with_mounts
def test_without_room_nothing_changes(tools, tmp_path, backups, workspace):
    home = tmp_path / "home"
    mount(home / workspace, kib=400)
    write(home, {"state/chat": "hello", f"{workspace}/a.md": "a", f"{workspace}/large": "x" * 300_000})
    taken = snapshot.create([home / "state", home / workspace], backups, label="x")
    write(home, {"state/chat": "later"})
    before = names(home)
    said = run(taken.instructions, code=1)
    assert ("Too little room" if workspace == "beside" else "No space left") in said
    assert names(home) == before


@unprivileged
def test_a_home_that_is_a_link_in_a_folder_closed_to_its_owner_is_left_alone(top):
    write(top, {"data/state/chat": "hello"})
    (top / "homes").mkdir()
    (home := top / "homes/sam").symlink_to("../data")
    home.parent.chmod(0o555)
    taken = snapshot.create([home, home / "state"], home / "backups", label="x")
    write(home, {"state/chat": "later"})
    run(taken.instructions)
    assert (home / "state/chat").read_text() == "hello"
    assert os.listdir(home.parent) == ["sam"]


def test_a_home_that_was_a_link_and_is_a_folder_now_is_not_moved(tmp_path, backups, monkeypatch):
    write(tmp_path, {"data/state/chat": "hello"})
    (home := tmp_path / "sam").symlink_to("data")
    taken = snapshot.create([home, home / "state"], backups, label="x")
    home.unlink()
    write(home, {"photos": "mine"})
    monkeypatch.setenv("HOME", str(home))
    assert "holds your home" in run(taken.instructions, code=1)
    assert texts(home) == {"photos": "mine"}


@unprivileged
def test_rights_are_checked_first_and_read_only_folders_are_no_obstacle(top):
    source = furnish(top / "home/source")
    source.chmod(0o555)
    taken = snapshot.create([source], top / "backups", label="x")
    source.parent.chmod(0o555)
    before = picture(top)
    assert "No right to write" in run(taken.instructions, code=1)
    assert picture(top) == before
    source.parent.chmod(0o755)
    before = picture(source, seconds=True)
    run(taken.instructions)
    assert picture(source, seconds=True) == before
    assert len(os.listdir(source.parent)) == 2
