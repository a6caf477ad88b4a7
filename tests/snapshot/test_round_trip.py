import os
import random
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runbook_lib import snapshot
from runbook_lib.files import remove_tree
from runbook_lib.places import scratch_folder
from runbook_lib.snapshot import Entry, tar
from runbook_lib.snapshot.archive import BLOCK
from tests.snapshot.support import TARS, fresh_folder, picture, refused, share_out, under

ODD_NAMES = [b"a\nb", b"back\\slash", b"-rf", b"it's $HOME", b"x" * 255, b"draft.tmp", b"],[", "é😀".encode()]
any_bytes = st.binary(min_size=1, max_size=120).filter(lambda b: not {0, 47} & set(b) and b.strip(b"."))
# macOS accepts only UTF-8 names.
names = (st.sampled_from(ODD_NAMES) | (any_bytes if sys.platform == "linux" else st.nothing())).map(os.fsdecode)
sizes = st.integers(0, 1100) | st.sampled_from([512, BLOCK - 1024, BLOCK, 2 * BLOCK + 1])
kinds = st.sampled_from(["dir", "text", "noise", "symlink", "hard_link", "fifo"])
modes = st.sampled_from([0o700, 0o755, 0o555, 0o500, 0o777, 0o4755])
times = st.integers(-(10**18), 9 * 10**18)
trees = st.lists(st.tuples(kinds, names, sizes, modes, times), max_size=12)


def build(root, plan):
    root.mkdir()
    folders, files, made = [root], [], []
    for kind, name, size, mode, mtime in plan:
        path = folders[size % len(folders)] / name
        if os.path.lexists(path) or len(bytes(path)) > 900:
            continue
        if kind == "dir":
            path.mkdir()
            folders.append(path)
        elif kind == "symlink":
            path.symlink_to(["../", "/", ""][size % 3] + name)
        elif kind == "fifo":
            os.mkfifo(path)
        elif kind == "hard_link" and files:
            os.link(files[size % len(files)], path)
        else:
            path.write_bytes(random.Random(size).randbytes(size) if kind == "noise" else b"t" * size)
            files.append(path)
        made.append((path, mode, mtime))
    for path, mode, mtime in made:
        if not path.is_symlink():
            path.chmod(mode)
        os.utime(path, ns=(mtime, mtime), follow_symlinks=False)


@pytest.mark.slow
@settings(max_examples=40)
@given(trees, st.booleans(), st.sampled_from([None, "threads", "processes"]))
def test_any_tree_comes_back_by_restore_by_tar_and_by_put_back(plan, live, crew):
    with fresh_folder() as top, pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "sync", lambda: None)
        if crew:
            share_out(patch, processes=crew == "processes")
        root = top / "root"
        build(root, plan)
        before, in_seconds = picture(root), picture(root, seconds=True)
        taken = snapshot.create([root], top / "backups", label="any", live=live)
        assert picture(root) == before
        assert snapshot.changes(taken) == ([], [], [])

        snapshot.restore(taken.archive, top / "ours")
        assert picture(under(top / "ours", root)) == before
        for program in TARS:
            (top / program).mkdir()
            subprocess.run([program, "-xpzf", taken.archive, "-C", top / program], check=True)
            assert picture(under(top / program, root), seconds=True) == in_seconds

        snapshot.remove(taken.entries)
        assert not root.exists()
        assert snapshot.put_back(taken, [root]) == []
        assert picture(root) == before


def test_a_socket_is_in_the_index_only_and_comes_back_on_linux(source, backups, tmp_path, monkeypatch):
    monkeypatch.chdir(source)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("agent.sock")
    taken = snapshot.create([source], backups, label="socket")
    snapshot.restore(taken.archive, tmp_path / "copy")
    assert taken.entries[str(source / "agent.sock")].kind == "socket"
    with tarfile.open(taken.archive) as archive:
        assert not [name for name in archive.getnames() if name.endswith(".sock")]
    assert under(tmp_path / "copy", source / "agent.sock").is_socket() == (sys.platform == "linux")


def test_a_device_is_recorded_and_not_read(backups):
    taken = snapshot.create(["/dev/zero"], backups, label="device")
    with tarfile.open(taken.archive) as archive:
        member = archive.getmember("dev/zero")
    assert member.ischr()
    assert os.makedev(member.devmajor, member.devminor) == os.stat("/dev/zero").st_rdev


def test_numbers_too_large_for_octal_are_readable_by_tar():
    entry = Entry("/big", "file", 0o600, 2**32 - 2, 2**21, -5 * 10**9, 20 << 30)
    member = tarfile.TarInfo.frombuf(tar.header(entry), "utf-8", "strict")
    assert (member.uid, member.gid, member.mtime, member.size) == (2**32 - 2, 2**21, -5, 20 << 30)


def test_one_file_is_read_by_any_of_its_names(taken, source):
    assert snapshot.read_file(taken, str(source / "locked/twin.md")) == b"remember this\n"
    assert snapshot.read_file(taken, str(source / "notes/today.md")) == b"remember this\n"
    with refused("not_in_snapshot"):
        snapshot.read_file(taken, str(source / "latest"))


def test_a_format_1_archive_still_opens_without_its_side_file(tmp_path):
    sample = snapshot.restore(Path(__file__).parents[1] / "fixtures/snapshot-v1/sample.tar.gz", tmp_path / "to")
    root = tmp_path / "to/srv/sample"
    assert (sample.label, sample.roots, sample.files, sample.bytes) == ("sample", ("/srv/sample",), 4, 20)
    assert (root / "latest").read_text() == "remember this\n"
    assert (root / "locked/twin.md").samefile(root / "notes/today.md")
    assert (root / ("long" * 40)).read_text() == "long"
    assert (root / "pipe").is_fifo()


def test_an_archive_of_many_parts_comes_back_whole(source, backups, tmp_path):
    for folder in ("locked-too", "m", "z"):
        (source / folder).mkdir()
        (source / folder / "large").write_bytes(os.urandom(BLOCK + 1) * 12)
    os.link(source / "config.json", source / "z/far-twin")
    taken = snapshot.create([source], backups, label="parts")
    snapshot.restore(taken.archive, tmp_path / "copy")
    assert picture(under(tmp_path / "copy", source)) == picture(source)


def test_folders_nested_deeper_than_python_s_stack_come_back(backups, tmp_path):
    deepest = root = tmp_path / "root"
    for _ in range(1100 if sys.platform == "linux" else 300):  # macOS allows no longer path
        deepest.mkdir()
        deepest /= "d"
    deepest.write_text("deep")
    try:
        taken = snapshot.create([root], backups, label="deep")
        with scratch_folder() as copy:
            snapshot.restore(taken.archive, copy)
            assert under(copy, deepest).read_text() == "deep"
        assert not copy.exists()
    finally:
        remove_tree(root)
