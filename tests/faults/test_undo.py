from pathlib import Path

import pytest

from runbook_lib import snapshot
from tests.faults.rig import tree
from tests.faults.steps import finish, kill_at, resetting

pytestmark = pytest.mark.real


def test_the_preview_changes_nothing_and_undo_needs_no_openclaw(after_reset):
    rig = after_reset
    (rig.bin / "openclaw").unlink()
    before = rig.tree(), tree(rig.root / "runbook")
    preview = rig.runbook("undo", rig.id, PATH="/nowhere")
    assert (rig.tree(), tree(rig.root / "runbook")) == before

    done = rig.runbook("undo", rig.id, "--yes", PATH="/nowhere")
    assert done["put_back"] == preview["put_back"] != []
    assert rig.differences() == []
    assert rig.undo()["error"]["code"] == "already_undone"


def test_undo_keeps_what_was_written_since_and_can_itself_be_undone(after_reset):
    rig = after_reset
    notes = [rig.workspace / "MEMORY.md", rig.workspace / "memory/2026-04-01.md"]
    chat = rig.sandbox.state / "new-chat.txt"
    for path in (*notes, chat):
        path.write_text("Written since.\n")
    since = rig.tree()

    undone = rig.undo()
    assert rig.differences() == [str(note.relative_to(rig.sandbox.home)) for note in notes]
    assert [note.read_text() for note in notes] == ["Written since.\n"] * 2
    assert snapshot.read_file(snapshot.load(Path(undone["saved_in"])), str(chat)) == b"Written since.\n"

    rig.undo("--redo")
    assert rig.differences(since) == []
    assert rig.resets() == ["whole"]


def test_undo_and_redo_can_be_killed_and_repeated(after_reset):
    rig, since = after_reset, after_reset.tree()
    for change in ("open", "record", "mkdir", "rename", "link"):
        assert kill_at(rig, "undo", lambda step, change=change: step.change == change)
    rig.undo_and_check()
    assert kill_at(rig, "redo", lambda step: step.path == str(rig.witnesses[0]))
    assert finish(rig, "redo") is None
    assert rig.differences(since) == []


def test_undo_keeps_all_work_done_since_a_reset_that_never_deleted_anything(rig):
    assert kill_at(rig, "resume", resetting)
    (rig.workspace / "MEMORY.md").write_text("Rewritten since.\n")
    (chat := rig.sandbox.state / "media/new-chat.txt").write_text("A day of work.\n")
    assert rig.undo()["taken_away"] == []
    assert rig.differences() == [
        str(path.relative_to(rig.sandbox.home)) for path in (chat, rig.workspace / "MEMORY.md")
    ]
    assert (rig.workspace / "MEMORY.md").read_text() == "Rewritten since.\n"


def test_undo_from_a_damaged_snapshot_removes_nothing(after_reset):
    rig = after_reset
    archive = Path(rig.record()["backup"]["snapshot"]["archive"])
    data = bytearray(archive.read_bytes())
    data[len(data) // 2] ^= 1
    archive.write_bytes(data)
    before = rig.tree()
    assert rig.undo()["error"]["code"] == "archive_damaged"
    assert rig.differences(before) == []
