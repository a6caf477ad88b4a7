"""What happens between the approval and the reset, and every way around the approval that we could think of."""

import json
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from runbook_lib.places import notebook_folder
from tests.faults.rig import FULL_RESET
from tests.faults.steps import Stepped, finish, kill_at, resetting

pytestmark = pytest.mark.real


def add_workspace(rig):
    (workspace := rig.sandbox.home / "second").mkdir()
    (workspace / "MEMORY.md").write_text("The second agent's only note.\n")
    config = json.loads(rig.sandbox.config.read_text())
    config["agents"].setdefault("entries", {"main": {}})["second"] = {"workspace": str(workspace)}
    config["agents"]["ownership"] = "explicit"
    rig.sandbox.config.write_text(json.dumps(config))
    return workspace


def edit_config(rig):
    with rig.sandbox.config.open("a") as config:
        config.write("\n")


def edit_record(rig, incident, **changes):
    rig.record_file(incident).write_text(json.dumps(rig.record(incident) | changes))


def act_while(rig, interfere):
    """Interfere once the last snapshot is written, before the record can take note of it."""
    rig.witnesses[0].touch()  # so that a fresh one is due
    rig.original, due = rig.tree(), [interfere]
    return finish(rig, "05_execute", lambda step: due and step.path.endswith(".tar.gz") and due.pop()()) or ""


@pytest.fixture
def second(rig):
    """Another approved incident about the same fault."""
    first, second = rig.id, rig.approved(**FULL_RESET)
    rig.id = first
    return second


def test_notes_written_after_the_approval_and_during_the_last_snapshot_survive(rig):
    (early := rig.workspace / "memory/2026-04-01.md").write_text("After the approval.\n")
    late = rig.workspace / "MEMORY.md"
    assert act_while(rig, lambda: late.write_text("During the snapshot.\n")) == ""
    assert (early.read_text(), late.read_text()) == ("After the approval.\n", "During the snapshot.\n")
    assert rig.resets() == ["whole"]


def test_a_config_edited_after_the_approval_or_during_the_last_snapshot_voids_it(rig):
    for refusal in (lambda: edit_config(rig) or rig.act(), lambda: act_while(rig, lambda: edit_config(rig))):
        rig.load("approved")
        assert refusal() == "approval_required"
        assert "plan_changed" in rig.reasons()
        assert rig.resets() == []
        assert [Path(name).name for name in rig.differences()] == ["openclaw.json"]


def test_a_workspace_added_after_the_approval_needs_a_new_one_and_is_then_protected(rig):
    workspace = add_workspace(rig)
    assert rig.act() == "approval_required"
    assert rig.resets() == []
    rig.approve()
    assert rig.act() == ""
    assert (workspace / "MEMORY.md").read_text() == "The second agent's only note.\n"


def test_a_snapshot_damaged_after_the_approval_is_replaced_before_the_reset(rig):
    Path(damaged := rig.record()["backup"]["snapshot"]["archive"]).write_bytes(b"\0" * 100)
    assert rig.act() == ""
    Path(damaged).unlink()
    rig.undo_and_check()


def test_an_expired_approval_resets_nothing(rig):
    rig.reject()
    rig.approve(minutes=0.001)
    assert rig.act() == "approval_required"
    assert "approval_expired" in rig.reasons()
    assert rig.differences() == rig.resets() == []


def test_a_reset_that_crashed_before_deleting_does_not_start_again_once_its_approval_has_expired(rig):
    assert kill_at(rig, "resume", resetting)
    edit_record(rig, rig.id, approval=rig.record()["approval"] | {"expires_at": datetime.now(UTC).isoformat()})
    assert rig.act() == "approval_expired"
    assert not rig.deleting()
    rig.undo_and_check()


def test_an_approval_cannot_be_replayed(after_reset):
    rig = after_reset
    assert rig.act() == ""
    rig.undo()
    assert rig.act() == ""
    shutil.copy(rig.root / "approved" / rig.record_file().relative_to(rig.root), rig.record_file())
    assert rig.act() == "approval_required"
    assert "approval_spent" in rig.reasons()
    assert rig.resets() == ["whole"]
    assert rig.differences() == []


def test_an_approval_copied_to_another_incident_with_its_plan_and_backup_is_void(rig, second):
    edit_record(rig, second, **{part: rig.record()[part] for part in ("plan", "backup", "approval")})
    assert rig.act(second) == "approval_required"
    assert rig.differences() == rig.resets() == []


def test_an_approval_is_void_on_another_install(rig, tmp_path, monkeypatch):
    home = shutil.copytree(rig.sandbox.home, tmp_path.resolve() / "home", symlinks=True)
    assert rig.runbook("resume", rig.id, HOME=str(home))["error"]["code"] == "other_install"

    record = rig.record_file()
    record.write_text(record.read_text().replace(str(rig.sandbox.home), str(home)))
    (rig.bin / "config").write_text(str(record))  # so that no answer of the first install is replayed
    monkeypatch.setitem(rig.env, "HOME", str(home))
    assert rig.act() in ("approval_required", "over_scoped")
    assert rig.differences() == rig.resets() == []


def test_of_two_approved_incidents_at_once_only_one_resets(rig, second, monkeypatch):
    monkeypatch.setattr("runbook_lib.stages.exclusion._LOCK_WAIT_SECONDS", 0.1)
    with Stepped(rig, "05_execute") as first:
        for step in first:
            if step.path == "reset --dry-run":
                assert rig.act(second) == "install_busy"
    assert first.error is None
    assert rig.act(second) == "reset_plan_blocked"
    assert "install_changed_by_another_incident" in rig.reasons(second)
    assert rig.resets() == ["whole"]


def test_an_interrupted_incident_holds_the_install_unless_its_snapshot_is_lost(rig, second):
    assert kill_at(rig, "resume", resetting)
    assert rig.act(second) == "install_busy"
    Path(rig.record()["backup"]["snapshot"]["archive"]).unlink()
    assert rig.act() == "archive_missing"
    assert rig.act(second) == "reset_plan_blocked"  # no longer held, though its diagnosis is out of date
    assert not rig.deleting()


def test_the_execute_notebook_under_stock_papermill_asks_the_gate_itself(rig):
    def papermill(*parameters):
        notebooks = str(notebook_folder() / "05_execute.ipynb"), str(rig.root / "out.ipynb")
        command = sys.executable, "-m", "papermill", *notebooks, "-p", "incident", rig.id, *parameters
        return rig.call(*command, IPYTHONDIR=str(rig.root / "jupyter"), JUPYTER_DATA_DIR=str(rig.root / "jupyter"))

    rig.reject()
    assert "approval_required" in papermill().stderr
    assert "Unknown parameter" in papermill("-p", "approved", "True").stderr
    assert rig.act() == "approval_required"
    assert rig.differences() == rig.resets() == []

    rig.approve()
    assert papermill().returncode == 0
    assert rig.resets() == ["whole"]
