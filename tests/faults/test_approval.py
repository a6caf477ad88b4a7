"""What happens between the approval and the reset, and every way around the approval that we could think of."""

import json
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from filelock import FileLock

from runbook_lib.places import notebook_folder
from tests.faults.kills import AIMS, undo_and_check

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
        config.write("// edited\n")


def edit_record(rig, incident, **changes):
    rig.record_file(incident).write_text(json.dumps(rig.record(incident) | changes))


def act_in_background(rig, incident=None):
    return subprocess.Popen(rig.act_command(incident), env=rig.env, cwd=rig.sandbox.cwd, stdout=subprocess.PIPE)


def act_while(rig, interfere):
    """Interfere once the last snapshot is written, before the record can take note of it."""
    with act_in_background(rig) as acting:
        while not rig.snapshotting():
            assert acting.poll() is None
            time.sleep(0.002)
        with FileLock(rig.record_file().with_name("record.lock")):
            assert not rig.record()["execution"]
            while rig.snapshotting():
                time.sleep(0.01)
            interfere()
        return acting.communicate()[0].decode().strip()


@pytest.fixture
def second(rig):
    """Another approved incident about the same fault."""
    if (rig.root / "two").exists():
        rig.load("two")
    else:
        rig.approve(rig.open_incident())
        rig.save("two")
    return max(path.name for path in (rig.root / "runbook/incidents").iterdir())


def test_notes_written_after_the_approval_and_during_the_last_snapshot_survive(rig):
    (early := rig.workspace / "memory/2026-04-01.md").write_text("After the approval.\n")
    late = rig.workspace / "MEMORY.md"
    assert act_while(rig, lambda: late.write_text("During the snapshot.\n")) == ""
    assert (early.read_text(), late.read_text()) == ("After the approval.\n", "During the snapshot.\n")
    assert rig.resets() == ["whole"]


def write_as_openclaw_starts(rig):
    """The script waits until both files are saved, so that a slow machine gives the same result."""
    saved = rig.record_file().with_name("staged") / "late" / rig.workspace.relative_to("/")
    (rig.bin / "before-reset").write_text(f"""
        cd '{rig.workspace}'; mkdir drafts; echo Rewritten >MEMORY.md; echo New >drafts/note.md
        for _ in $(seq 600); do
            grep -q Rewritten '{saved}/MEMORY.md' && grep -q New '{saved}/drafts/note.md' && break; sleep 0.1
        done 2>/dev/null
    """)
    return saved


def test_notes_written_while_openclaw_starts_survive_the_reset_and_an_undo(rig):
    write_as_openclaw_starts(rig)
    assert "written_during_reset" not in rig.runbook("resume", rig.id)["reasons"]
    record = rig.record()
    assert record["execution"]["deviations"] == []
    assert {"check": "memory_files_verified", "result": "passed"}.items() <= record["verification"]["checks"][1].items()
    assert rig.undo()["done"]
    assert [(rig.workspace / name).read_text() for name in ("MEMORY.md", "drafts/note.md")] == ["Rewritten\n", "New\n"]


def test_a_late_note_that_cannot_go_back_is_kept_and_the_reset_is_not_verified(rig):
    """What is written after the deletion must not be taken for its newer version."""
    saved = write_as_openclaw_starts(rig)
    (rig.bin / "after-reset").write_text(
        f"mkdir -p '{rig.workspace}'; echo Other >'{rig.workspace}/MEMORY.md'; sleep 0.5"
    )
    assert rig.act() == ""
    assert "written_during_reset" in rig.reasons()
    assert [(folder / "MEMORY.md").read_text() for folder in (saved, rig.workspace)] == ["Rewritten\n", "Other\n"]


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
    assert rig.record()["execution"]["removed_files"]["<workspace 2>"] == 1
    assert (workspace / "MEMORY.md").read_text() == "The second agent's only note.\n"


def test_a_snapshot_damaged_after_the_approval_is_replaced_before_the_reset(rig):
    Path(damaged := rig.record()["backup"]["snapshot"]["archive"]).write_bytes(b"\0" * 100)
    assert rig.act() == ""
    Path(damaged).unlink()
    undo_and_check(rig)


def test_an_expired_approval_resets_nothing(rig):
    rig.runbook("reject", rig.id)
    rig.approve(minutes=0.001)
    assert rig.act() == "approval_required"
    assert "approval_expired" in rig.reasons()
    assert rig.differences() == rig.resets() == []


def test_a_reset_that_crashed_before_deleting_does_not_start_again_once_its_approval_has_expired(rig):
    run = rig.start("resume", rig.id)
    assert run.until(lambda: AIMS["reset"][0](rig))
    run.kill(whole_tree=True)
    edit_record(rig, rig.id, approval=rig.record()["approval"] | {"expires_at": datetime.now(UTC).isoformat()})
    assert rig.act() == "approval_expired"
    assert not rig.deleting()
    undo_and_check(rig)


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


def test_an_approval_is_void_on_another_install(rig, tmp_path):
    home = shutil.copytree(rig.sandbox.home, tmp_path.resolve() / "home", symlinks=True)
    assert rig.runbook("resume", rig.id, HOME=str(home))["error"]["code"] == "other_install"

    record = rig.record_file()
    record.write_text(record.read_text().replace(str(rig.sandbox.home), str(home)))
    (rig.bin / "config").write_text(str(record))  # so that no answer of the first install is replayed
    assert rig.call(*rig.act_command(), HOME=str(home)).stdout.strip() in ("approval_required", "over_scoped")
    assert rig.differences() == rig.resets() == []


def test_of_two_approved_incidents_at_once_only_one_resets(rig, second):
    with act_in_background(rig) as one, act_in_background(rig, second) as other:
        refusals = {rig.id: one.communicate()[0].strip(), second: other.communicate()[0].strip()}
    (loser,) = (incident for incident, refusal in refusals.items() if refusal)
    assert rig.act(loser) == "reset_plan_blocked"
    assert "install_changed_by_another_incident" in rig.reasons(loser)
    assert rig.resets() == ["whole"]


def test_an_interrupted_incident_holds_the_install_unless_its_snapshot_is_lost(rig, second):
    run = rig.start("resume", rig.id)
    assert run.until(lambda: AIMS["reset"][0](rig))
    run.kill(whole_tree=True)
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

    rig.runbook("reject", rig.id)
    assert "approval_required" in papermill().stderr
    assert "Unknown parameter" in papermill("-p", "approved", "True").stderr
    assert rig.act() == "approval_required"
    assert rig.differences() == rig.resets() == []

    rig.approve()
    assert papermill().returncode == 0
    assert rig.resets() == ["whole"]
