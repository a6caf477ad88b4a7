import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from runbook_lib.gate.rules import Evidence
from runbook_lib.places import notebook_folder

NOTEBOOK = notebook_folder() / "canonical_cases.ipynb"
CELLS = [cell for cell in nbformat.read(NOTEBOOK, as_version=4).cells if cell.cell_type == "code"]
SETUP, SHOWN = CELLS[:2], CELLS[2:]
CASES = json.loads((Path(__file__).parents[1] / "cases/canonical.json").read_bytes())


def test_there_is_one_cell_for_each_case_and_one_for_the_missing_workspace():
    assert [cell.id for cell in SHOWN] == [*(case["case"] for case in CASES), "verified_backup_without_workspace"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_a_cell_holds_the_evidence_and_asserts_the_state_of_its_recorded_case(case):
    cell, names = next(cell for cell in SHOWN if cell.id == case["case"]), {}
    exec("\n".join(one.source for one in (*SETUP, cell)), names)
    assert names["case"] == Evidence(**{name: case[name] for name in Evidence._fields})
    assert f'assert judge(case).state == "{case["expected"]}"' in cell.source


def test_every_cell_has_stored_output_for_nbval_to_compare():
    """nbval passes a cell that was never run, whatever it shows."""
    assert [cell.execution_count for cell in CELLS] == list(range(1, len(CELLS) + 1))
    assert all(set(cell.outputs[0].data) == {"text/html", "text/plain"} for cell in SHOWN)


def failing_cells(tmp_path, sabotage):
    """Runs nbval on the notebook itself, with a kernel in which `sabotage` has changed the rules."""
    startup = tmp_path / "profile_default/startup"
    startup.mkdir(parents=True)
    (startup / "sabotage.py").write_text(
        f"from runbook_lib.gate.rules import *\nrules = list(RULES)\n{sabotage}\njudge.__defaults__ = (rules,)"
    )
    nbval = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "-rA", "-pno:cacheprovider", NOTEBOOK]
    done = subprocess.run(nbval, env=os.environ | {"IPYTHONDIR": str(tmp_path)}, capture_output=True, text=True)
    results = [line.split() for line in done.stdout.splitlines() if line.startswith(("PASSED ", "FAILED "))]
    assert len(results) == len(CELLS), done.stdout
    failed = [CELLS[int(words[2])].id for words in results if words[0] == "FAILED"]
    assert done.returncode == bool(failed)
    return failed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sabotage", "failing"),
    [
        ("del rules[5], rules[6]", ["dry_run_exits_zero_but_refuses_targets", "verified_backup_without_workspace"]),
        ("rules[8] = rules[8]._replace(next='Just run it.')", ["nobody_has_approved"]),
    ],
    ids=["rules_dropped", "only_the_card_differs"],
)
def test_breaking_a_rule_makes_nbval_fail_in_its_cell_and_no_other(tmp_path, sabotage, failing):
    assert failing_cells(tmp_path, sabotage) == failing
