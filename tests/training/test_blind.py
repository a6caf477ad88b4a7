import os
import re
from itertools import count

import pytest
from filelock import FileLock

from runbook_lib.errors import UsageError
from runbook_lib.gate.vocabulary import RESOLVED, Layer, State
from runbook_lib.incident.case import Case
from runbook_lib.incident.record import Verification
from runbook_lib.incident.request import parse_request
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.stages import backup, diagnose, execute, plan
from runbook_lib.training.blind import (
    PUZZLES,
    attempt,
    deal,
    debrief,
    debrief_view,
    left_sandbox,
    puzzle_in,
    puzzles_for,
)
from runbook_lib.training.drills import approve_in_sandbox, inside, staged
from runbook_lib.training.faults import NEW_FACT, WRONG_FACT
from tests.command import ask, runbook
from tests.incidents import bare_install, diagnosed
from tests.receipts import NOW, changed, receipts_in, stored, undone

SEEDS = {next(puzzles_for(seed)).name: seed for seed in reversed(range(100))}
BY_NAME = {puzzle.name: puzzle for puzzle in PUZZLES}
DATABASE = BY_NAME["agent_database"]
QUICK_OPENCLAW = """#!/bin/sh
case "$*" in
  *--version) echo 'OpenClaw {0.version}' ;;
  *'config validate'*) python -m json.tool "$OPENCLAW_CONFIG_PATH" >/dev/null && echo '{{"valid": true}}' ;;
  *) exec '{0.openclaw}' "$@" ;;
esac
"""


def test_seeds_reach_every_puzzle_and_each_can_be_solved():
    assert set(SEEDS) == {puzzle.name for puzzle in PUZZLES}
    assert all(puzzle.scenario.expected in RESOLVED for puzzle in PUZZLES)


def test_no_complaint_gives_its_layer_away():
    for puzzle in PUZZLES:
        assert len({other.layer for other in PUZZLES if other.complaint == puzzle.complaint}) > 1


def record_in(state, tmp_path, **diagnosis):
    return changed(stored(receipts_in(state), tmp_path).read(), "diagnosis", **diagnosis)


@pytest.mark.parametrize(
    ("layer", "action", "state", "comment"),
    [
        ("state", "repair_database", "verified_repair", "the narrowest action. It ran, and its checks passed."),
        ("state", "full", "verified_reset", "a wider action than it needed. It ran, and its checks passed."),
        ("state", "full", "approval_required", "than it needed. It has not been carried out."),
        ("state", "full", "memory_unverified", "It ran, but recovery is not proven."),
        ("state", "reindex", "over_scoped", "does not fit it. The runbook stopped, and changed nothing"),
        ("index", "reindex", "verified_repair", "The wrong layer. It ran, and its checks passed."),
        ("none", None, "no_incident", "This missed the fault."),
        (None, "full", "uncertain", "No layer was found or named."),
    ],
)
def test_each_choice_is_compared_with_the_narrowest_right_one(layer, action, state, comment, tmp_path):
    record = record_in(state, tmp_path, layer=layer and Layer(layer), action=action)
    assert comment in attempt(DATABASE, record).comment


def test_an_undone_action_is_neither_proof_nor_held_against_the_learner(tmp_path):
    made = attempt(DATABASE, undone(record_in("verified_reset", tmp_path)))
    assert made.comment.endswith("you undid it.") and not made.proof and not made.needless


@pytest.mark.parametrize(("action", "words"), [("full", "right to say no"), ("repair_database", "the one to take")])
def test_a_rejection_is_judged_by_what_was_rejected(action, words, tmp_path):
    record = changed(record_in("ready_to_reset", tmp_path, action=action), "approval", decision="rejected")
    assert words in attempt(DATABASE, record).comment


def test_a_refusal_is_not_put_down_to_the_learner_who_then_closed_the_incident(tmp_path):
    refused = record_in("over_scoped", tmp_path)
    assert attempt(DATABASE, refused.but(closed_at=NOW)).comment == attempt(DATABASE, refused).comment


def test_a_layer_that_was_named_in_vain_is_still_the_learners_choice():
    bare_install()
    made = attempt(DATABASE, diagnosed(symptom="drifted", layer="state").read())
    assert made.layer is Layer.STATE and "cannot cause the symptom" in made.comment


def test_finding_nothing_without_looking_for_the_phrase_proves_nothing(tmp_path):
    made = attempt(BY_NAME["never_saved"], record_in("no_incident", tmp_path))
    assert not made.proof and "was not looked for" in made.comment


def test_saving_the_fact_that_was_never_saved_is_right_too(tmp_path):
    made = attempt(
        BY_NAME["never_saved"], record_in("verified_repair", tmp_path, layer=Layer.WORKSPACE, action="save_fact")
    )
    assert made.proof and not made.needless


def test_a_fault_that_a_release_cannot_have_is_not_dealt_on_it(make_sandbox):
    sandbox = make_sandbox(TESTED[-1])
    assert puzzle_in(sandbox, SEEDS["untrusted_memory"]).name != "untrusted_memory"
    with pytest.raises(UsageError, match="cannot happen"), staged(BY_NAME["untrusted_memory"].scenario, sandbox):
        pass


def work(sandbox, **request):
    """An incident as far as it goes, with a real action. Only the verdict on the config and the checks are made up."""
    (program := sandbox.root / "quick-openclaw").write_text(QUICK_OPENCLAW.format(sandbox.toolchain))
    program.chmod(0o755)
    agent = None if request.get("action") == "full" else "main"
    case = Case.open(parse_request(openclaw=program, profile=sandbox.profile, agent=agent, **request))
    diagnose.name_the_layer(case, diagnose.copy_first(case))
    if case.assess().state is State.DRY_RUN_REQUIRED:
        plan.make_plan(case)
        backup.back_up(case)
        approve_in_sandbox(sandbox, case)
        execute.act(case)
        passed = receipts_in("verified_repair", agents=1).verification
        case.write(verification=Verification(**passed.model_dump()))
    return case


@pytest.mark.parametrize("puzzle", PUZZLES, ids=lambda puzzle: puzzle.name)
def test_the_right_route_solves_each_puzzle_and_a_needless_action_spoils_it(puzzle, make_sandbox):
    sandbox = make_sandbox()
    deal(sandbox, SEEDS[puzzle.name])
    quoted = re.findall("“(.+?)”", puzzle.complaint)
    phrases = {"wrong_fact" if phrase == WRONG_FACT else "fact": phrase for phrase in quoted}

    def verdict():
        return debrief_view(debrief(sandbox.env)).text.splitlines()[0]

    with inside(sandbox):
        assert work(sandbox, layer="session", action="full").assess().state is State.OVER_SCOPED
        assert verdict().startswith("Not finished" if puzzle.layer is Layer.NONE else "Not solved: the install still")
        work(sandbox, **phrases, settings=puzzle.scenario.request.get("settings"))
        assert verdict() == "Solved."
        needless = work(sandbox, layer="config", settings=["agents.defaults.timeoutSeconds=900"])
        assert needless.assess().state is State.VERIFIED_REPAIR
        assert verdict() == "Not solved: the agent is well, but an action ran that it did not need."


def test_a_verified_incident_does_not_hide_a_fault_that_remains(make_sandbox, tmp_path):
    sandbox = make_sandbox()
    deal(sandbox, SEEDS["emptied_note"])
    with inside(sandbox):
        stored(receipts_in("verified_repair", action="repair_memory"), tmp_path)
        result = debrief(sandbox.env)
    assert result.attempts[0].proof and not result.solved and not result.finished


@pytest.mark.parametrize("toolchain", [TESTED[-1]], indirect=True)
def test_a_drill_can_be_left_taken_up_again_and_solved(toolchain):
    # Far from any seed that a developer has left in the same cache.
    seed = next(seed for seed in count(10**9 + os.getpid() * 1000) if next(puzzles_for(seed)).name == "never_saved")
    # With --version, JupyterLab ends at once, as if the learner had shut it down.
    visit = ("learn", "--blind", "--seed", seed, "--release", toolchain.version, "--version")
    try:
        first = runbook(*visit, code=0)
        assert f"--seed {seed}" in first.stdout and "only ever said" not in first.stdout + first.stderr
        sandbox = left_sandbox(seed, None)
        ask(sandbox, "run", "--action", "full", code=3)
        ask(sandbox, "run", "--fact", NEW_FACT, code=0)
        with FileLock(sandbox.root / "blind-drill.lock"):
            assert "open already" in runbook(*visit, code=2).stderr
        second = runbook(*visit, code=0)
        assert "as you left it" in second.stderr
        solved, cause, refused, right = second.stdout.splitlines()[-4:]
        assert solved == "Solved." and "only ever said" in cause
        assert "action `full`" in refused and "(`over_scoped`)" in refused and "changed nothing" in refused
        assert "Right: there was nothing to mend. (`no_incident`)" in right
    finally:
        if left := left_sandbox(seed, None):
            left.remove()
