import json
from itertools import product
from pathlib import Path

import pytest

from runbook_lib.gate.rules import CHECKS, FLAGS, RULES, Evidence, judge
from runbook_lib.gate.vocabulary import State

CASES = [
    case
    for file in sorted((Path(__file__).parents[1] / "cases").glob("*.json"))
    for case in json.loads(file.read_bytes())
]

# The design's two tables, stated again without the library's help.
PERMITS = {
    "none": [],
    "session": ["new_session"],
    "index": ["reindex"],
    "workspace": ["repair_memory"],
    "config": ["repair_config", "config"],
    "credentials": ["repair_config", "config", "config+creds+sessions"],
    "state": ["repair_database", "config", "config+creds+sessions", "full"],
}
ALL_ACTIONS = sorted({action for actions in PERMITS.values() for action in actions})
RESETS = ("config", "config+creds+sessions", "full")


def designed_state(e):
    if e.layer == "none" and e.action is None:
        return "no_incident"
    if e.layer not in PERMITS or e.action not in ALL_ACTIONS:
        return "uncertain"
    if e.action not in PERMITS[e.layer]:
        return "over_scoped"
    kind = "reset" if e.action in RESETS else "repair"
    checks = e.config_valid, e.memory_files_verified, e.index_ready, e.canary_found, e.outcome_verified
    ladder = (
        (e.dry_run_completed, "dry_run_required"),
        (e.plan_within_scope, "over_scoped"),
        (e.targets_resolved, "reset_plan_blocked"),
        (e.backup_verified, "backup_unverified"),
        (e.backup_covers_workspace or e.action != "full", "workspace_unprotected"),
        (e.approved, "approval_required"),
        (e.executed, f"ready_to_{kind}"),
        (all(checks), "memory_unverified"),
    )
    return next((state for holds, state in ladder if not holds), f"verified_{kind}")


def evidence(case):
    return Evidence(**{name: case[name] for name in Evidence._fields if name in case})


def recovered(**changes):
    return Evidence("state", "full", **dict.fromkeys(FLAGS, True) | changes)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_each_recorded_case_reaches_its_state(case):
    assert judge(evidence(case)).state == case["expected"]


def test_every_combination_of_evidence_gets_the_designed_state():
    reached = set()
    for layer, action in product([*PERMITS, None, "other"], [*ALL_ACTIONS, None, "other"]):
        for flags in product((False, True), repeat=len(FLAGS)):
            given = Evidence(layer, action, *flags)
            state = judge(given).state
            assert state == designed_state(given), given
            reached.add(state)
    assert reached == set(State)


@pytest.mark.parametrize("dropped", RULES[:-1], ids=lambda rule: rule.reason)
def test_without_any_one_rule_some_case_gets_a_wrong_state(dropped):
    others = [rule for rule in RULES if rule is not dropped]
    assert any(judge(evidence(case), others).state != case["expected"] for case in CASES)


def test_only_the_last_rule_accepts_a_recovery():
    assert [rule for rule in RULES if rule.applies(recovered())] == [RULES[-1]]


@pytest.mark.parametrize("value", ["false", "true", 1, None])
@pytest.mark.parametrize("flag", FLAGS)
def test_nothing_but_true_counts_as_true(flag, value):
    assert judge(recovered(**{flag: value})) == judge(recovered(**{flag: False})) != judge(recovered())


@pytest.mark.parametrize("check", CHECKS)
def test_an_unverified_recovery_names_the_check_that_failed(check):
    assert judge(recovered(**{check: False})).reasons == ("checks_not_passed", f"not_{check}")
