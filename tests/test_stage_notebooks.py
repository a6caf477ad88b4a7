"""The stage notebooks: their shape, and each by itself under the stock `papermill` command."""

import json
import os
import subprocess
import sys

import nbformat
import pytest

from runbook_lib import notebook as stage_notebook
from runbook_lib.gate.vocabulary import STAGES
from runbook_lib.incident.request import Request
from runbook_lib.incident.store import Store, incident_ids
from runbook_lib.places import notebook_folder
from tests.command import assert_shares_nothing, contents
from tests.incidents import bare_install, diagnosed, program


def cells(stage, kind):
    notebook = nbformat.read(notebook_folder() / f"{stage}.ipynb", 4)
    return [cell for cell in notebook.cells if cell.cell_type == kind]


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_is_mostly_prose_with_short_cells_and_no_stored_output(stage):
    code, prose = cells(stage, "code"), "".join(cell.source for cell in cells(stage, "markdown"))
    assert code[0].metadata.tags == ["parameters"]
    assert "What it may change" in prose
    assert len(prose) > 2 * sum(len(cell.source) for cell in code)
    assert all(len(cell.source.splitlines()) <= 7 and "def " not in cell.source for cell in code[1:])
    assert not any(cell.outputs for cell in code)


def test_the_first_stage_has_a_parameter_for_everything_that_can_be_asked():
    names = {line.partition(" = ")[0] for line in cells(STAGES[0], "code")[0].source.splitlines()}
    assert names == {"incident", *Request.model_fields}


def test_a_stage_ends_its_own_entry_of_the_timeline_though_another_has_begun():
    bare_install()
    incident = diagnosed().id
    first, second = (stage_notebook.begin(stage, incident) for stage in STAGES[1:3])
    stage_notebook.finish(first)
    assert [(step.name, bool(step.finished_at)) for step in second.read().timeline] == [
        ("02_plan", True),
        ("03_backup", False),
    ]


@pytest.fixture
def papermill(tmp_path):
    """Returns the exit code, and the error lines that the saved notebook shows."""
    (tmp_path / "out").mkdir()

    def run(stage, **parameters):
        saved = tmp_path / "out" / f"{stage}.ipynb"
        options = [word for name, value in parameters.items() for word in ("-p", name, value)]
        command = [sys.executable, "-m", "papermill", notebook_folder() / f"{stage}.ipynb", saved, *options]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True)
        notebook = json.loads(saved.read_bytes())
        del notebook["metadata"]["papermill"]  # its own note of the two paths that it was given
        saved.write_text(json.dumps(notebook))
        outputs = [output for cell in notebook["cells"] for output in cell.get("outputs", ())]
        return done.returncode, [line for output in outputs for line in output.get("traceback", ())]

    return run


@pytest.mark.slow
def test_each_stage_runs_by_itself_and_a_closed_gate_stops_it_with_one_line(papermill, tmp_path, monkeypatch):
    bare_install()
    monkeypatch.setenv("RUNBOOK_OPENCLAW", str(program()))
    monkeypatch.setenv("RUNBOOK_FACT", "shed is locked")
    before = contents(os.environ["HOME"] + "/.openclaw")

    assert papermill("01_diagnose", layer="state", action="full") == (0, [])
    [incident] = incident_ids()
    assert incident in (tmp_path / "out/01_diagnose.ipynb").read_text()
    results = {stage: papermill(stage, incident=incident) for stage in STAGES[1:]}

    for stage, (code, lines) in results.items():
        stopped = stage in ("05_execute", "06_verify")
        assert (code, len(lines)) == ((1, 1) if stopped else (0, 0)), (stage, lines)
        assert not stopped or (lines[0].startswith("This stage cannot go on.") and "(approval_required)" in lines[0])
    assert Store(incident).assess().state == "approval_required"
    assert contents(os.environ["HOME"] + "/.openclaw") == before
    assert_shares_nothing(tmp_path / "out", os.environ["HOME"], os.environ["RUNBOOK_HOME"], "shed is locked")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "parameters", "words"),
    [
        ("01_diagnose", {"actoin": "full"}, "Unknown parameter `actoin`"),
        ("01_diagnose", {"set_aside": "maybe"}, "Unknown value `maybe` for `set_aside`"),
        ("05_execute", {"approved": "True"}, "Unknown parameter `approved`"),
    ],
)
def test_unknown_parameters_and_values_are_refused_by_name(papermill, stage, parameters, words):
    bare_install()
    known = {"incident": diagnosed().id} if stage != STAGES[0] else {}
    code, [line] = papermill(stage, **known, **parameters)
    assert code == 1 and line.startswith(words)
