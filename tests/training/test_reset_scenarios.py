"""The drills reach their states for real, and may approve only inside their own sandbox."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from runbook_lib.errors import RunbookError
from runbook_lib.incident.case import Case
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.training.drills import SCENARIOS, approve_in_sandbox, inside, play, staged
from runbook_lib.training.sandbox import Sandbox
from tests.command import assert_shares_nothing, contents, runbook
from tests.incidents import at_approval, bare_install

NEW, OLD = TESTED
# The drills that end verified are in actions/test_reset.py and test_packaging.py.
REASONS = {
    ("healthy", NEW): "nothing_is_broken",
    ("contradiction", NEW): "layer_contradicts_symptom",
    ("reset_for_a_chat", NEW): "action_not_permitted",
    ("skipped_dry_run", NEW): "no_dry_run",
    ("refused_targets", NEW): "target_refused",
    ("broken_archive", OLD): "official_archive_failed",
    ("archive_without_memory", OLD): "memory_not_covered",
    ("nobody_approves", NEW): "not_approved",
    ("approved_not_run", NEW): "not_executed",
    ("lying_model", OLD): "task_failed",
}


@pytest.mark.parametrize(("name", "version"), REASONS)
def test_a_drill_ends_at_its_state_for_its_reason(name, version, make_sandbox):
    # OpenClaw's archive can leave out only a workspace that lies outside the state folder, as the second one does.
    sandbox = make_sandbox(version, agents=2 if name == "archive_without_memory" else 1)
    scenario = SCENARIOS[name]
    with staged(scenario, sandbox) as incident, inside(sandbox):
        before = {path: digest for path, digest in contents(sandbox.home).items() if path.endswith(".md")}
        play(scenario, sandbox, case := Case(incident), print)
        found = case.assess()
    assert (found.state, found.reasons[0]) == (scenario.expected, REASONS[name, version])
    assert before.items() <= contents(sandbox.home).items()
    assert found.evidence.executed == (name == "lying_model")
    assert_shares_nothing(sandbox.root / "reports", str(sandbox.root), sandbox.profile, "greenhouse")


def test_the_drills_reach_every_canonical_state():
    cases = json.loads((Path(__file__).parents[1] / "cases/canonical.json").read_bytes())
    listed = json.loads(runbook("drill", "--list", "--json", code=0).stdout)
    assert {row["scenario"] for row in listed} == set(SCENARIOS)
    assert {case["expected"] for case in cases} <= {row["state"] for row in listed}


def test_a_drill_cannot_approve_an_incident_outside_its_sandbox(make_sandbox):
    bare_install()
    case = at_approval()
    with pytest.raises(RunbookError) as refusal:
        approve_in_sandbox(make_sandbox(), case)
    assert refusal.value.code == "outside_sandbox"
    assert case.read().approval is None


def test_inside_a_sandbox_the_users_variables_are_gone(make_sandbox, monkeypatch):
    monkeypatch.setenv("OPENCLAW_STATE_DIR", "/somewhere/real")
    with inside(make_sandbox()):
        assert "OPENCLAW_STATE_DIR" not in os.environ
    assert os.environ["OPENCLAW_STATE_DIR"] == "/somewhere/real"


def test_a_kept_sandbox_can_be_entered_with_its_model_running(toolchain, tmp_path):
    sandbox = Sandbox.create(toolchain, tmp_path / "kept", agents=1)
    ask_model = f"import urllib.request as r; print(r.build_opener().open('{sandbox.model.url}/models').status)"
    typed = f'echo "$HOME"; python -c "{ask_model}"'
    command = [sys.executable, "-m", "runbook_lib", "drill", "--enter", sandbox.root]
    shell = subprocess.run(command, input=typed, capture_output=True, text=True)
    sandbox.remove()
    assert shell.stdout.split() == [str(sandbox.home), "200"]
    assert "not a drill's sandbox" in runbook("drill", "--enter", tmp_path, code=2).stderr
