"""What a reset keeps is never deleted: it is the same files afterwards, whoever writes and wherever a kill lands."""

import errno
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest

from runbook_lib.openclaw.releases import TESTED
from tests.faults.rig import RUNBOOK
from tests.faults.steps import Stepped, finish, kill_at, resetting

pytestmark = pytest.mark.real


def append(path, text):
    with path.open("a") as stream:
        stream.write(text)


def identities(rig):
    """Of everything that is kept: its inode, owner, mode and extended attributes."""
    tops = [*rig.sandbox.workspaces.values(), rig.sandbox.state / "credentials", rig.sandbox.config]
    found = {}
    for path in (path for top in tops for path in (top, *top.rglob("*"))):
        status = path.lstat()
        found[path] = status.st_ino, status.st_uid, status.st_gid, status.st_mode, attributes(path)
    return found


def attributes(path):
    return {name: os.getxattr(path, name) for name in os.listxattr(path)} if sys.platform == "linux" else {}


def remarks(rig):
    return {remark["code"]: remark["detail"] for remark in rig.record()["execution"]["remarks"]}


@pytest.mark.parametrize("rig", TESTED, indirect=True)
def test_a_real_reset_keeps_the_same_files_and_every_line_that_is_written_meanwhile(rig):
    memory, log = rig.workspace / "MEMORY.md", rig.workspace / "memory/2026-03-02.md"
    texts, numbers = {path: path.read_text() for path in (memory, log)}, count()
    with suppress(OSError, AttributeError):  # not every disk has them
        os.setxattr(memory, "user.origin", b"the shed")
    if not os.geteuid():
        os.chown(memory, 1234, 5678)
    (rig.workspace / "memory").chmod(0o2750)
    before = identities(rig)

    def write(_):
        line = f"- Line {next(numbers)}.\n"
        texts[log] += line
        held.write(line)
        with suppress(FileNotFoundError):  # its writer is told so
            append(memory, line)
            texts[memory] += line

    with log.open("a", buffering=1) as held, Stepped(rig, "05_execute") as run:
        for step in run:
            if step.change != "open":  # a file that never stands still has a test of its own
                write(step)
            if resetting(step):
                run.into_openclaw(write)
        write(None)
    assert run.error is None
    assert rig.deleting()
    assert {path: path.read_text() for path in texts} == texts
    assert identities(rig) == before
    assert finish(rig, "undo") is None
    assert {path: path.read_text() for path in texts} == texts


def restore_by_hand(rig):
    archive = rig.record()["backup"]["snapshot"]["archive"]
    done = rig.call("sh", archive.removesuffix(".tar.gz") + ".restore.txt")
    assert done.returncode == 0, done.stderr


WAYS_ON = {
    "resume": lambda rig: finish(rig, "05_execute"),
    "undo": lambda rig: finish(rig, "undo"),
    "by hand": restore_by_hand,
}


def kill_points(rig):
    """The number of each step that follows a change to the install, or to the record in the middle of the reset."""
    steps = []
    assert finish(rig, "05_execute", steps.append) is None
    first = next(number for number, step in enumerate(steps) if step.change == "mkdir")
    # The config's copies move as the config does, and one deleted database is like another.
    return [n for n, step in enumerate(steps) if n >= first and ".bak" not in step.path and ".sqlite" not in step.path]


@pytest.mark.parametrize("way_on", WAYS_ON)
def test_after_a_kill_at_any_step_the_moved_folders_are_found(rig, way_on):
    points = kill_points(rig)
    assert len(points) > 25
    for point in points:
        rig.load("approved")
        notes, numbers = [top / "MEMORY.md" for top in rig.sandbox.workspaces.values()], count()
        texts, before = [note.read_text() + "- In no snapshot.\n" for note in notes], identities(rig)
        with notes[0].open("a") as one, notes[1].open("a") as other:
            step = kill_at(rig, "05_execute", lambda _, numbers=numbers, point=point: next(numbers) == point)
            were_aside = [not note.exists() or note.parent.is_symlink() for note in notes]
            for held in (one, other):
                held.write("- In no snapshot.\n")

        assert WAYS_ON[way_on](rig) is None, step

        if way_on == "by hand":  # it puts the snapshot's copy in place of what was never moved, and keeps that too
            for note, text, was_aside in zip(notes, texts, were_aside, strict=True):
                places = [note] if was_aside else rig.sandbox.home.rglob("MEMORY.md")
                assert text in [place.read_text() for place in places], step
            found = rig.tree()  # tar keeps whole seconds, so only kinds, modes and contents are compared
            others = {path: facts for path, facts in rig.original.items() if path not in notes}
            assert {path: found.get(path, ())[::2] for path in others} == {p: f[::2] for p, f in others.items()}, step
        else:
            assert [note.read_text() for note in notes] == texts, step
            assert identities(rig) == before, step
            assert not list(rig.sandbox.home.glob("runbook-kept-*")), step
            changed = rig.differences(kept_only=way_on == "resume")
            assert [name for name in changed if not name.endswith("/MEMORY.md")] == [], step
        assert "damaged" not in rig.resets(), step


@pytest.mark.parametrize("killed", [False, True])
def test_something_new_at_the_old_place_is_kept_beside_the_original_and_reported(rig, killed):
    script = f"mkdir -p '{rig.workspace}'; cd '{rig.workspace}'; echo New >>MEMORY.md; echo {{}} >../openclaw.json"
    (rig.bin / "after-reset").write_text(script)
    if killed:
        assert kill_at(rig, "resume", lambda step: step.change == "rename" and rig.deleting())
    assert finish(rig, "resume") is None

    for _ in ("after the reset", "after its undo"):
        assert rig.differences(kept_only=True) == []
        config, folder = map(Path, sorted(remarks(rig)["written_meanwhile"].splitlines()))
        assert config.parent == folder.parent == rig.sandbox.state
        assert (config.read_text(), (folder / "MEMORY.md").read_text()) == ("{}\n", "New\n")
        finish(rig, "undo")


def test_a_kill_does_not_hide_that_something_was_kept_beside_the_original(rig):
    (rig.bin / "after-reset").write_text(f"mkdir -p '{rig.workspace}'; echo New >'{rig.workspace}/MEMORY.md'")
    assert kill_at(rig, "resume", lambda step: step.change == "record" and rig.deleting())
    rig.resume_and_check()
    assert Path(remarks(rig)["written_meanwhile"], "MEMORY.md").read_text() == "New\n"


def test_a_config_that_is_edited_while_openclaw_starts_is_kept_beside_the_original(rig):
    edited = rig.sandbox.config.read_text() + "\n\n"
    assert finish(rig, "resume", lambda step: resetting(step) and append(rig.sandbox.config, "\n\n")) is None
    assert rig.differences(kept_only=True) == []
    assert Path(remarks(rig)["written_meanwhile"]).read_text() == edited


@contextmanager
def writer(path):
    """Another program, which has the file open."""
    with path.open("a") as stream, subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=stream) as process:
        stream.close()
        yield f"cat (process {process.pid}): {path}"


@pytest.fixture
def unmovable(rig, monkeypatch):
    """The workspace refuses to be renamed, as a folder from a container's image does."""

    def rename(source, *rest, rename=os.rename, **options):
        if os.fspath(source) == str(rig.workspace):
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        rename(source, *rest, **options)

    monkeypatch.setattr(os, "rename", rename)
    return rig


def test_a_folder_that_cannot_be_renamed_is_not_reset_while_a_program_has_a_file_open(unmovable):
    rig = unmovable
    with writer(rig.workspace / "MEMORY.md") as name:
        with Stepped(rig, "resume") as run:
            list(run)
        assert (run.error, run.detail) == ("files_open_for_writing", name)
        assert rig.differences() == rig.resets() == []
    rig.resume_and_check()


def test_a_folder_that_cannot_be_renamed_is_not_reset_while_its_snapshot_is_behind(unmovable):
    rig, memory = unmovable, unmovable.workspace / "MEMORY.md"
    assert (
        finish(rig, "resume", lambda step: step.change == "symlink" and append(memory, "- Late.\n")) == "files_changing"
    )
    assert rig.resets() == []
    rig.original = rig.tree()
    assert kill_at(rig, "resume", lambda step: not memory.exists())
    rig.resume_and_check()
    assert "- Late.\n" in memory.read_text()


def test_a_mount_point_with_an_open_file_blocks_the_plan_and_names_the_program(rig):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("A mount needs Linux with user namespaces")
    script = """
        mount --bind "$1" "$1"; sleep 600 >>"$1/MEMORY.md" 2>&1 & echo $! >&2
        shift; "$@"; kill $!
    """
    done = rig.call("unshare", "-rm", "sh", "-c", script, "sh", rig.workspace, *RUNBOOK, "resume", rig.id, "--json")
    assert json.loads(done.stdout)["state"] == "reset_plan_blocked"
    blockers = {blocker["code"]: blocker["detail"] for blocker in rig.record()["plan"]["blockers"]}
    name = f"sleep (process {done.stderr.split()[0]}): {rig.workspace / 'MEMORY.md'}"
    assert set(blockers["files_open_for_writing"].splitlines()) == {name}
    assert rig.differences() == rig.resets() == []
