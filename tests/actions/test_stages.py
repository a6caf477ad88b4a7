"""What the stages do for any action, shown with one that is nothing but a module and a row."""

import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from runbook_lib import snapshot
from runbook_lib.actions.proposal import Proposal
from runbook_lib.cli.snapshot import app
from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.gate.vocabulary import ACTIONS, Action, Layer
from runbook_lib.incident.approval import approve, reject
from runbook_lib.incident.retention import stored_snapshots
from runbook_lib.stages import execute, undo
from runbook_lib.stages.plan import make_plan
from tests.incidents import at_approval, bare_install, diagnosed

SECRET = b"TOKEN=a-new-secret\n"


def propose(situation):
    plan = Proposal()
    plan.write(situation.install.state / "token", SECRET, "<token>", Layer.CREDENTIALS)
    return plan


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setitem(ACTIONS, "renew_token", Action("renew_token", (Layer.CREDENTIALS,), True, "Renew the token"))
    monkeypatch.setitem(sys.modules, "runbook_lib.actions.renew_token", SimpleNamespace(propose=propose))
    (path := bare_install() / "token").write_bytes(b"old")
    return path


def waiting():
    return at_approval(layer="credentials", action="renew_token")


def acted(case):
    approve(case, by="operator", confirm="renew_token")
    execute.act(case)
    return case


def test_a_new_action_gets_the_gate_the_snapshot_and_undo(token):
    case = waiting()
    with pytest.raises(RunbookError, match="approval_required"):
        execute.act(case)
    acted(case)
    assert (token.read_bytes(), case.assess().state) == (SECRET, "memory_unverified")
    undo.revert(case, "undo")
    assert token.read_bytes() == b"old"


@pytest.mark.parametrize("approved", [False, True])
def test_an_overtaken_incident_says_so_until_the_other_is_undone(approved):
    second = waiting()
    if approved:
        approve(second, by="operator", confirm="renew_token")
    earlier, first = second.assess(), acted(waiting())

    found = second.assess()
    assert (found.state, found.reasons[0]) == ("reset_plan_blocked", "install_changed_by_another_incident")
    assert "`runbook check`" in found.next
    with pytest.raises(UsageError, match="Another incident has acted"):
        approve(second, by="operator", confirm="renew_token")
    assert second.id not in {one.needed_by for one in stored_snapshots(None)}

    undo.revert(first, "undo")
    assert second.assess() == earlier


def test_an_interrupted_redo_is_named_as_one_to_every_incident(monkeypatch):
    case = acted(waiting())
    undo.revert(case, "undo")
    other = waiting()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(snapshot, "put_back", lambda *_, **__: 1 / 0)
        undo.revert(case, "redo")
    command = f"`runbook undo {case.id} --redo --yes`"
    assert command in case.assess().next
    with pytest.raises(RunbookError, match=command):
        acted(other)


def test_staged_contents_stay_as_long_as_a_resume_or_a_redo_can_need_them():
    rejected, case = waiting(), waiting()
    reject(rejected, by="operator")
    undo.revert(acted(case), "undo")
    unfinished = waiting()

    def staged_after_pruning(*options):
        assert CliRunner().invoke(app, ["prune", *options]).exit_code == 0
        return [one.staged.exists() for one in (rejected, case, unfinished)]

    assert staged_after_pruning("--keep", "0") == [True, True, True]
    assert staged_after_pruning("--keep", "99", "--yes") == [False, True, True]
    assert staged_after_pruning("--keep", "0", "--yes") == [False, False, True]
    with pytest.raises(UsageError, match=r"have been pruned.*Open a new incident"):
        acted(rejected)


def test_any_incident_can_be_closed_and_then_holds_no_snapshot_or_secret():
    unverified = acted(at_approval(layer="credentials", action="renew_token", fact="the shed is locked"))
    unplanned = diagnosed(fact="the shed is locked")
    assert {unverified.id, unplanned.id} <= {one.needed_by for one in stored_snapshots(None)}
    for case in (unverified, unplanned):
        reject(case, by="operator")
        assert case.assess().reasons[0] == "closed"
    assert {one.needed_by for one in stored_snapshots(None)} == {None}

    unverified.forget_request()
    assert "is locked" not in (unverified.folder / "record.json").read_text()
    assert unverified.assess().state == "memory_unverified"


def test_an_incident_that_ends_at_its_diagnosis_keeps_no_phrase():
    case = diagnosed(layer="", action="", fact="hunter2 is the password")
    assert "hunter2" not in (case.folder / "record.json").read_text()


def test_a_fault_in_the_files_contradicts_the_word_that_nothing_has_failed(token):
    (database := token.parent / "state/openclaw.sqlite").parent.mkdir()
    database.write_bytes(b"\xa5" * 4096)
    assert diagnosed(layer="none", action="").assess().state == "uncertain"


def test_an_action_that_proposes_nothing_is_never_approved(monkeypatch):
    monkeypatch.setattr(sys.modules["runbook_lib.actions.renew_token"], "propose", lambda _: Proposal())
    make_plan(case := diagnosed(layer="credentials", action="renew_token"))
    assert (case.assess().state, case.assess().reasons[0]) == ("reset_plan_blocked", "nothing_would_change")


@pytest.mark.parametrize(
    ("asked", "code"),
    [
        ({"decisions": ["caf\udce9"]}, "unknown_value"),
        ({"decisions": ["a\0b"]}, "unknown_value"),
        ({"wrong_fact": "the gate", "decisions": ["The gate is red."]}, "facts_contradict"),
        ({"wrong_fact": "the gate", "fact": "The gate is red"}, "facts_contradict"),
    ],
)
def test_a_request_that_no_action_could_meet_is_refused(asked, code):
    with pytest.raises(UsageError) as refusal:
        diagnosed(**asked)
    assert refusal.value.code == code
