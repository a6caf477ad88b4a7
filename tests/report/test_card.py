"""The state card and the tables."""

import pytest

from runbook_lib.gate.vocabulary import State
from runbook_lib.incident.assessment import assess
from runbook_lib.report import tables
from runbook_lib.report.card import state_card
from runbook_lib.report.words import COLOURS, STATES
from tests.receipts import NOW, changed, every_kind, receipts_in

KINDS = every_kind()
ON_COURSE = {
    "diagnosed": KINDS["dry_run_required"],
    "planned": receipts_in("approval_required", backup=None),
    "backed up": KINDS["approval_required"],
    "approved": KINDS["ready_to_repair"],
    "executed": receipts_in("verified_reset", verification=None),
}


def test_every_state_has_plain_words():
    assert STATES.keys() == set(State)


@pytest.mark.parametrize("kind", KINDS)
def test_plain_words_lead_and_the_code_stands_beside_them(kind):
    first, *_, last = state_card(KINDS[kind], NOW).text.splitlines()
    assert "_" not in first and f"`{assess(KINDS[kind], NOW).state}`" in last


@pytest.mark.parametrize("step", ON_COURSE)
def test_ordinary_progress_does_not_look_like_failure(step):
    markup = state_card(ON_COURSE[step], NOW).html
    assert COLOURS["wait"] in markup and COLOURS["bad"] not in markup and COLOURS["warn"] not in markup


@pytest.mark.parametrize("kind", ["backup_unverified", "memory_unverified", "interrupted", "half_undone"])
def test_a_failure_in_the_same_state_does(kind):
    assert COLOURS["bad"] in state_card(KINDS[kind], NOW).html


@pytest.mark.parametrize(("kind", "ticked"), [("interrupted", False), ("undone", False), ("memory_unverified", True)])
def test_the_action_is_ticked_only_once_it_has_ended_and_while_it_stands(kind, ticked):
    assert ("✓ action" in state_card(KINDS[kind], NOW).html) is ticked


def test_one_finding_of_two_agents_is_one_row():
    receipts = KINDS["verified_reset"]
    findings = [receipts.diagnosis.findings[0].model_copy(update={"subject": f"<agent {n}>"}) for n in (1, 2)]
    [row] = tables.findings(changed(receipts, "diagnosis", findings=findings)).text.splitlines()[1:]
    assert "(<agent 1>, <agent 2>)" in row


def test_a_column_that_is_blank_in_every_row_is_left_out():
    assert "Why" not in tables.checks(KINDS["verified_reset"]).text
    assert "Why" in tables.checks(KINDS["memory_unverified"]).text
