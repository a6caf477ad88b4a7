"""One real incident for each repair, and its undo."""

from contextlib import contextmanager, nullcontext
from dataclasses import replace

import pytest

from runbook_lib import diagnosis
from runbook_lib.incident.case import Case
from runbook_lib.openclaw.gateway import writers
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.stages import backup, diagnose, execute, plan, undo, verify
from runbook_lib.training import faults
from runbook_lib.training.drills import SCENARIOS, approve_in_sandbox, inside, staged
from runbook_lib.training.sandbox import NOTES

NEW, OLD = TESTED


@contextmanager
def verified(sandbox, scenario):
    with staged(scenario, sandbox) as incident, inside(sandbox):
        case = Case(incident)
        diagnose.name_the_layer(case, diagnose.copy_first(case))
        plan.make_plan(case)
        backup.back_up(case)
        approve_in_sandbox(sandbox, case)
        execute.act(case)
        verify.run_checks(case)
        assert case.assess().state == "verified_repair", case.assess().notes
        yield case


def faults_after_undo(case):
    undo.revert(case, "undo")
    findings = diagnosis.diagnose(case.resolve(), wrong_fact=case.read().request.wrong_fact).findings
    return [finding.code for finding in findings if finding.severity == "fault"]


@pytest.mark.parametrize(
    ("version", "name", "action", "fault"),
    [
        (OLD, "lost_chunks", "reindex", "index_chunks_lost"),
        (NEW, "invalid_config", "repair_config", "config_invalid"),
        (OLD, "agent_database", "repair_database", "agent_database_damaged"),
    ],
)
def test_a_repair_is_verified_and_undo_brings_the_fault_back(make_sandbox, version, name, action, fault):
    with verified(make_sandbox(version), SCENARIOS[name]) as case:
        assert case.read().diagnosed.action == action
        assert fault in faults_after_undo(case)


def test_a_vanished_workspace_returns_from_the_index_and_openclaw_takes_it(make_sandbox):
    sandbox = make_sandbox(NEW)
    with verified(sandbox, SCENARIOS["vanished_workspace"]) as case:
        assert {name: (sandbox.workspaces["main"] / name).read_text() for name in NOTES["main"]} == NOTES["main"]
        assert faults_after_undo(case) == ["workspace_vanished"]


def test_a_rollback_of_every_note_is_verified_and_can_be_undone(make_sandbox):
    sandbox = make_sandbox(OLD)
    workspace = sandbox.workspaces["main"]
    with verified(sandbox, SCENARIOS["bad_day"]) as case:
        assert {name: (workspace / name).read_text() for name in NOTES["main"]} == NOTES["main"]
        assert not (workspace / "memory/tidied.md").exists()
        undo.revert(case, "undo")
        assert "Mondays" in (workspace / faults.NOTE).read_text()
        assert (workspace / "memory/tidied.md").exists()


def test_a_chat_starts_afresh_without_a_gateway_and_leaves_no_copy_in_memory(make_sandbox):
    sandbox = make_sandbox(OLD)
    memory = sandbox.workspaces["main"] / "MEMORY.md"
    with verified(sandbox, replace(SCENARIOS["drifted_chat"], surroundings=nullcontext)) as case:
        assert faults.NEW_FACT in memory.read_text()
        assert not writers(case.resolve())
        assert not [note for note in memory.parent.rglob("*.md") if faults.WRONG_FACT in note.read_text()]
        assert "wrong_fact_in_chat" in faults_after_undo(case)
        assert memory.read_text() == NOTES["main"]["MEMORY.md"]
