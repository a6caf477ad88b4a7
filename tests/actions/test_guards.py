"""Ways in which an incident could lose something, or end with the wrong words, across several actions."""

import shutil
from datetime import timedelta

import pytest

from runbook_lib.actions import operations, operations_of
from runbook_lib.errors import GateClosed, RunbookError
from runbook_lib.incident import approval
from runbook_lib.incident.retention import Policy, reasons_to_keep, stored_snapshots
from runbook_lib.incident.store import now
from runbook_lib.stages import backup, execute, undo, verify
from runbook_lib.stages.checks import what_remains
from runbook_lib.training import faults


def prunable():
    held = stored_snapshots(None)
    staying = reasons_to_keep(held, Policy(0, timedelta(), 0, 0))
    return {str(one.summary.archive) for one in held if one.summary.archive not in staying}


def test_prune_spares_the_copy_that_an_approved_repair_will_put_back(desk):
    with pytest.raises(GateClosed):
        desk.planned()  # a healthy install: it leaves its opening snapshot, and nothing needs that
    faults.damage_agent_database(desk.sandbox)
    _, copy = operations_of(desk.approved().read().plan)
    assert copy.archive and not prunable()


def test_a_note_that_was_not_chosen_is_remarked_on_and_its_last_copy_is_kept(desk):
    for note in desk.workspace.glob("memory/*.md"):
        note.unlink()
    case = desk.repaired(files=[faults.NOTE])
    verify.run_checks(case)
    assert "last_copies_leave_index" in [remark.code for remark in case.read().verification.remarks]
    undo.revert(case, "undo")
    assert prunable() and case.read().diagnosed.opening_snapshot.archive not in prunable()


def test_a_reset_says_that_it_drops_the_last_copy_of_a_note(desk):
    faults.delete_note(desk.sandbox)
    assert "last_copies_leave_index" in [
        loss.code for loss in desk.planned(layer="state", action="full").read().planned.losses
    ]


def test_an_interrupted_repair_does_not_go_on_after_its_approval_has_expired(desk, monkeypatch):
    faults.empty_note(desk.sandbox)
    case = desk.approved()
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(
            "runbook_lib.actions.operations.replace_file", lambda *_, **__: open("/no/such/folder/file", "w").close()
        )
        execute.act(case)
    monkeypatch.setattr(approval, "now", lambda: now() + timedelta(days=1))
    with pytest.raises(RunbookError) as refusal:
        execute.act(case)
    assert refusal.value.code == "approval_expired"
    assert not (desk.workspace / "MEMORY.md").read_bytes()


def test_an_option_of_another_action_is_not_dropped_in_silence(desk):
    with pytest.raises(GateClosed, match=r"You gave an option.*uncertain"):
        desk.planned(settings=["gateway.port=1"])


def test_a_config_repair_is_not_blamed_for_an_overlong_note_that_the_config_hid(desk):
    faults.overfill_memory(desk.sandbox)
    faults.cut_config_short(desk.sandbox)
    failures, remarks = what_remains((case := desk.repaired()).resolve(), case.read(), ["main"])
    assert (failures, [remark.code for remark in remarks]) == ([], ["other_faults_remain"])


def test_a_mistyped_canary_or_command_shows_before_approval(desk):
    reset = {"layer": "state", "action": "full"}
    own = {"canary_not_in_memory", "outcome_check_unusable"}
    assert own <= desk.blockers(**reset, canary="Thursdayz", outcome_check="./no-such-script --now").keys()
    assert "outcome_check_unusable" in desk.blockers(**reset, outcome_check="test 'a")
    assert not own & desk.blockers(**reset, canary="Thursdays", outcome_check="A=1 test -d .").keys()


def test_a_workspace_that_is_a_loop_of_links_stops_a_run_by_name(desk):
    shutil.rmtree(desk.workspace)
    desk.workspace.symlink_to(desk.workspace.name)
    backup.back_up(case := desk.planned())
    (problem,) = case.read().backup.problems
    assert (case.assess().state, str(desk.workspace) in problem.detail) == ("backup_unverified", True)


@pytest.mark.parametrize("way_on", [execute.act, lambda case: undo.revert(case, "undo")])
def test_a_config_repair_that_was_cut_short_leaves_no_copy_of_the_config(desk, monkeypatch, way_on):
    before = set(desk.sandbox.state.iterdir())
    case = desk.approved(layer="config", settings=["gateway.port=19999"])
    with monkeypatch.context() as killed, pytest.raises(ZeroDivisionError):
        killed.setattr(operations, "_settle", lambda *_: 1 / 0)
        execute.act(case)
    assert set(desk.sandbox.state.iterdir()) > before
    way_on(case)
    assert set(desk.sandbox.state.iterdir()) == before
