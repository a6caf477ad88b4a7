import os
import re
from datetime import timedelta
from itertools import count

import pytest
from filelock import FileLock

from runbook_lib.gate.vocabulary import RESOLVED, Layer, State
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.training.blind import PUZZLES, attempt, deal, debrief, debrief_view, left_sandbox, puzzle_for
from runbook_lib.training.drills import inside
from runbook_lib.training.faults import NEW_FACT, WRONG_FACT
from tests.command import ask, runbook
from tests.receipts import OPENED, changed, receipts_in, stored, undone

SEEDS = {puzzle_for(seed).name: seed for seed in reversed(range(100))}


def test_seeds_reach_every_puzzle_and_each_can_be_solved():
    assert set(SEEDS) == {puzzle.name for puzzle in PUZZLES}
    assert all(puzzle.scenario.expected in RESOLVED for puzzle in PUZZLES)


def test_no_complaint_gives_its_layer_away():
    for puzzle in PUZZLES:
        assert len({other.layer for other in PUZZLES if other.complaint == puzzle.complaint}) > 1


@pytest.mark.parametrize(
    ("layer", "action", "state", "comment"),
    [
        ("state", "repair_database", "verified_repair", "the narrowest action. It ran, and its checks passed."),
        ("state", "full", "verified_reset", "a wider action than it needed. It ran, and its checks passed."),
        ("state", "full", "approval_required", "than it needed. You left it before anything was changed."),
        ("state", "full", "memory_unverified", "It ran, but recovery is not proven."),
        ("state", "reindex", "over_scoped", "does not fit it. The gate refused it, so nothing was changed."),
        ("index", "reindex", "verified_repair", "The wrong layer. It ran, and its checks passed."),
        ("none", None, "no_incident", "This missed the fault. A symptom or a phrase to trace would have shown it."),
        (None, "full", "uncertain", "No layer was named. The gate refused it, so nothing was changed."),
    ],
)
def test_each_choice_is_compared_with_the_narrowest_right_one(layer, action, state, comment):
    receipts = changed(receipts_in(state), "diagnosis", layer=layer and Layer(layer), action=action)
    assert attempt(puzzle_for(SEEDS["agent_database"]), receipts, State(state)).comment.endswith(comment)


def test_an_undone_action_is_not_called_done():
    receipts = undone(receipts_in(State.VERIFIED_RESET))
    assert attempt(PUZZLES[0], receipts, State.MEMORY_UNVERIFIED).comment.endswith("you undid it.")


@pytest.mark.parametrize("puzzle", PUZZLES, ids=lambda puzzle: puzzle.name)
def test_each_complaint_leads_check_to_the_graded_answer_and_no_receipt_hides_a_fault(puzzle, sandbox, tmp_path):
    deal(sandbox, SEEDS[puzzle.name])
    quoted = re.findall("“(.+?)”", puzzle.complaint)
    options = [f"--{'wrong-fact' if phrase == WRONG_FACT else 'fact'}={phrase}" for phrase in quoted]
    answer = ask(sandbox, "check", *options, code=0 if puzzle.layer is Layer.NONE else 3)
    assert (answer["layer"], answer["action"]) == (puzzle.layer, puzzle.narrowest)
    if puzzle.layer is Layer.NONE:
        return
    with inside(sandbox):
        stored(receipts_in(State.VERIFIED_REPAIR), tmp_path)
        result = debrief()
    assert [one.state for one in result.attempts] == [State.VERIFIED_REPAIR]
    assert debrief_view(result).text.startswith("Not solved")


def test_once_the_fault_is_mended_a_second_look_that_finds_nothing_is_right(make_sandbox, tmp_path):
    sandbox = make_sandbox(TESTED[0])
    note = sandbox.workspaces["main"] / "MEMORY.md"
    sound = note.read_bytes()
    deal(sandbox, SEEDS["emptied_note"])
    note.write_bytes(sound)
    with inside(sandbox):
        assert debrief_view(debrief()).text.startswith("Not finished")
        for hour, state in enumerate((State.NO_INCIDENT, State.VERIFIED_REPAIR, State.NO_INCIDENT)):
            receipts = receipts_in(state, opened=OPENED + timedelta(hours=hour))
            if state is State.VERIFIED_REPAIR:
                receipts = changed(receipts, "diagnosis", layer=Layer.WORKSPACE, action="repair_memory")
            stored(receipts, tmp_path)
        result = debrief()
    assert result.solved
    assert [one.comment[:15] for one in result.attempts] == ["This missed the", "The right layer", "Right: there wa"]


@pytest.mark.parametrize("toolchain", [TESTED[-1]], indirect=True)
def test_a_drill_can_be_left_taken_up_again_and_solved(toolchain):
    # Far from any seed that a developer has left in the same cache.
    seed = next(seed for seed in count(10**9 + os.getpid() * 1000) if puzzle_for(seed).name == "never_saved")
    # With --version, JupyterLab ends at once, as if the learner had shut it down.
    visit = ("learn", "--blind", "--seed", seed, "--release", toolchain.version, "--version")
    try:
        first = runbook(*visit, code=0)
        assert f"--seed {seed}" in first.stdout and "never saved" not in first.stdout + first.stderr
        sandbox = left_sandbox(seed, None)
        ask(sandbox, "run", "--action", "full", code=3)
        ask(sandbox, "run", "--fact", NEW_FACT, code=0)
        with FileLock(sandbox.root / "blind-drill.lock"):
            assert "open already" in runbook(*visit, code=2).stderr
        second = runbook(*visit, code=0)
        assert "as you left it" in second.stderr
        solved, cause, refused, right = second.stdout.splitlines()[-4:]
        assert solved == "Solved." and "never saved" in cause
        assert "`full`, ended at `over_scoped`" in refused and "The gate refused it" in refused
        assert "`no_incident`. Right: there was nothing to mend." in right
    finally:
        if left := left_sandbox(seed, None):
            left.remove()
