"""Incidents on the real OpenClaw in a real Podman container."""

import json
import os
from pathlib import Path

from runbook_lib.actions.reach import known_failures
from runbook_lib.incident.case import Case
from runbook_lib.incident.request import parse_request
from runbook_lib.openclaw.install import locate
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.openclaw.trust import provenance_of
from runbook_lib.stages import backup, diagnose, execute, plan, undo, verify
from runbook_lib.training import faults
from runbook_lib.training.drills import SCENARIOS, approve_in_sandbox, inside
from tests.command import ask, contents

NEW, OLD = TESTED


def carried_out(sandbox, **request):
    case = Case.open(parse_request(**request))
    diagnose.name_the_layer(case, diagnose.copy_first(case))
    plan.make_plan(case)
    backup.back_up(case)
    assert case.assess().state == "approval_required", case.read().plan
    approve_in_sandbox(sandbox, case)
    execute.act(case)
    verify.run_checks(case)
    assert case.assess().state.startswith("verified"), (case.read().execution, case.read().verification)
    return case


def assert_is_the_containers_own(box):
    """Every file is its user's, none names a path of this machine, and no one-off container is left."""
    paths = [path for source in box.mounts.values() for path in (source, *source.rglob("*"))]
    assert [path for path in paths if path.lstat().st_uid != box.user[0]] == []
    ours = bytes(box.sandbox.root)
    assert [path for path in paths if path.is_file() and ours in path.read_bytes()] == []
    assert [path for path in paths if path.is_symlink() and ours in bytes(path.readlink())] == []
    assert box.ask("ps", "--all", "--format", "{{.Names}}").split() == [box.name]


def test_the_drill_mends_a_running_container_and_leaves_it_running(make_sandbox, contain):
    box = contain(sandbox := make_sandbox(OLD))
    box.start()
    started = box.ask("inspect", "--format", "{{.State.StartedAt}}", box.name)
    SCENARIOS["container"].damage(sandbox)
    del sandbox.env["RUNBOOK_CONTAINER"]
    sandbox.env["OPENCLAW_STATE_DIR"] = str(sandbox.state)  # so it has to be recognised
    with inside(sandbox):
        record = carried_out(sandbox).read()
    assert (record.diagnosed.action, record.request.container) == ("repair_config", f"podman:{box.name}")
    assert record.verification.through == "gateway"
    assert any("CANARY" in json.dumps(request) for request in sandbox.model.requests)
    assert box.ask("inspect", "--format", "{{.State.Status}}", box.name).strip() == "running"
    assert box.ask("inspect", "--format", "{{.State.StartedAt}}", box.name) != started
    assert_is_the_containers_own(box)


def test_a_full_reset_of_a_stopped_container_keeps_the_memory_and_is_undone(make_sandbox, contain):
    box = contain(sandbox := make_sandbox(NEW))
    workspace = sandbox.workspaces["main"]
    with inside(sandbox):
        install, text = locate(os.environ), (workspace / "MEMORY.md").read_text() + "- The gate sticks.\n"
        saved = install.run("agent", "--local", "--agent", "main", "--message", f"SAVE MEMORY.md {json.dumps(text)}")
        assert [record.path for record in provenance_of(install)] == [workspace / "MEMORY.md"], saved

        faults.ruin_agent_databases(sandbox)
        database, folder = sandbox.agent_database("main"), workspace.stat().st_ino
        ruined, notes = database.read_bytes(), contents(workspace)
        case = carried_out(sandbox, action="full", fact="gate sticks")
    assert database.read_bytes() != ruined
    assert (workspace.stat().st_ino, Path(workspace, "MEMORY.md").read_text()) == (folder, text)
    assert_is_the_containers_own(box)

    del sandbox.env["RUNBOOK_CONTAINER"]  # the incident remembers it
    with inside(sandbox):
        undo.revert(Case(case.id), "undo")
    assert database.read_bytes() == ruined
    assert notes.items() <= contents(workspace).items()
    assert ask(sandbox, "check", "--container", box.name, code=3)["action"] == "repair_database"
    assert box.ask("inspect", "--format", "{{.State.Status}}", box.name).strip() == "created"
    assert_is_the_containers_own(box)


def test_the_older_release_would_leave_a_mounted_state_folder_so_its_full_reset_is_refused(make_sandbox, contain):
    contain(sandbox := make_sandbox(OLD))
    with inside(sandbox):
        install = locate(os.environ)
        refused = [why.code for why in known_failures(install, "full", accepted=True)]
        assert (refused, known_failures(install, "config", accepted=True)) == (["release_cannot_reset_mount"], [])
        assert install.run("reset", "--scope", "full", "--yes", "--non-interactive").code == 0
    assert sandbox.agent_database("main").exists()
