import random
from pathlib import Path

import pytest

from runbook_lib import snapshot
from runbook_lib.openclaw.memory import CANARY_PREFIX
from tests.faults.kills import kill_undo, undo_and_check
from tests.faults.rig import tree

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
    since = {path: facts for path, facts in rig.tree().items() if not path.name.startswith(CANARY_PREFIX)}

    undone = rig.undo()
    assert rig.differences() == [str(note.relative_to(rig.sandbox.home)) for note in notes]
    assert [note.read_text() for note in notes] == ["Written since.\n"] * 2
    assert snapshot.read_file(snapshot.load(Path(undone["saved_in"])), str(chat)) == b"Written since.\n"

    rig.undo("--redo")
    assert rig.differences(since) == []
    assert rig.resets() == ["whole"]


def test_undo_and_redo_can_be_killed_and_repeated(after_reset):
    rig, chance = after_reset, random.Random(3)
    since = {path: facts for path, facts in rig.tree().items() if not path.name.startswith(CANARY_PREFIX)}
    landings = [kill_undo(rig, chance), kill_undo(rig, chance)]
    undo_and_check(rig)
    landings.append(kill_undo(rig, chance, "--redo"))
    rig.undo("--redo")
    assert rig.differences(since) == []
    assert any(landings)


def test_undo_from_a_damaged_snapshot_removes_nothing(after_reset):
    rig = after_reset
    archive = Path(rig.record()["backup"]["snapshot"]["archive"])
    data = bytearray(archive.read_bytes())
    data[len(data) // 2] ^= 1
    archive.write_bytes(data)
    before = rig.tree()
    assert rig.undo()["error"]["code"] == "archive_damaged"
    assert rig.differences(before) == []
