"""The review across incidents."""

import csv
import json
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import papermill
import pytest

from runbook_lib.errors import UsageError
from runbook_lib.incident.publish import publish
from runbook_lib.incident.store import now
from runbook_lib.places import notebook_folder
from runbook_lib.report.postmortem import write_postmortem
from runbook_lib.report.review import Review, usual_folder
from tests.receipts import OPENED, changed, every_kind, interrupted, receipts_in, stored, undone


def put(root, receipts, minutes=20):
    folder = root / receipts.incident
    publish(receipts, folder, receipts.opened_at + timedelta(minutes=minutes))
    return folder


def on(day, state, install="aaaa0001", **fields):
    return receipts_in(state, opened=OPENED + timedelta(days=day), install=install, **fields)


@pytest.fixture
def fleet(tmp_path):
    root = tmp_path / "fleet"
    for receipts in (
        on(0, "over_scoped"),
        on(1, "verified_repair"),
        on(62, "verified_repair", last_rehearsal=OPENED),
        on(3, "no_incident"),
    ):
        put(root / "laptop", receipts)
    for receipts in (
        on(4, "reset_plan_blocked", "bbbb0002"),
        on(5, "verified_reset", "bbbb0002"),
        on(6, "memory_unverified", "cccc0003"),
        on(7, "verified_reset", "dddd0004", drill=True),
    ):
        put(root / "servers" / "reports", receipts)
    return root


def test_the_figures_are_those_of_real_incidents_with_drills_apart(fleet):
    review = Review(fleet)
    real = review.real
    assert (real.incidents, real.installs, real.verified, review.drills.incidents) == (7, 3, 3, 1)
    assert (real.resets_avoided, real.resets_refused, real.resets_run) == (3, 2, 2)
    assert real.by_layer == {"index": 3, "state": 3, "none": 1}
    assert real.by_action == {"full": 4, "reindex": 2, "none": 1}
    assert real.by_month == {"2026-10": 6, "2026-11": 0, "2026-12": 1}
    assert [(row["gate_rule"], row["reason"]) for row in real.gates_closed] == [
        (2, "action_not_permitted"),
        (5, "target_refused"),
    ]
    assert {(row["median_seconds"], row["median_seconds_without_waits"]) for row in real.time_to_verified} == {
        (300, 60)
    }
    assert [(row["install"], row["reason"]) for row in real.left_unverified] == [("cccc0003", "task_failed")]
    ages = [(row["install"], row["age_days"]) for row in real.rehearsals]
    assert ages == [("bbbb0002", None), ("cccc0003", None), ("aaaa0001", (review.at - OPENED).days)]


def test_an_undone_action_is_not_left_unverified_but_half_an_undo_is(tmp_path):
    put(tmp_path, undone(on(0, "verified_reset")))
    put(tmp_path, undone(on(1, "memory_unverified")))
    put(tmp_path, undone(on(2, "verified_reset"), finished=False))
    review = Review(tmp_path)
    assert [row["reason"] for row in review.real.left_unverified] == ["undo_unfinished"]
    assert "1 left unverified, 2 undone" in str(review)


def test_files_that_nobody_counted_are_not_zero(tmp_path):
    put(tmp_path, interrupted(on(0, "verified_reset")))
    put(tmp_path, on(1, "verified_reset"))
    with Review(tmp_path).write(tmp_path)[1].open(encoding="utf-8-sig") as stream:
        assert [row["files_removed"] for row in csv.DictReader(stream)] == ["", "340"]


def test_a_folder_is_named_by_no_more_of_its_path_than_tells_it_apart(tmp_path):
    roots = [tmp_path / "private/a/reports", tmp_path / "private/b/reports", tmp_path / "secret/old", Path.home()]
    for day, root in enumerate(roots):
        put(root, on(day, "no_incident"))
    names = [folder.rpartition("/")[0] for folder in Review(roots).incidents.folder]
    assert names == ["a/reports", "b/reports", "old", "~"]


def test_a_second_try_at_one_fault_is_not_a_repeat(fleet):
    repeats = Review(fleet).real.repeat_offenders
    assert [(row["install"], row["layer"], row["failures"], row["incidents"]) for row in repeats] == [
        ("aaaa0001", "index", 2, 3)
    ]


def test_a_try_that_was_opened_before_the_first_was_verified_is_not_a_repeat(tmp_path):
    for minutes in (0, 2):  # each is verified after five
        put(tmp_path, receipts_in("verified_repair", opened=OPENED + timedelta(minutes=minutes)))
    assert Review(tmp_path).real.repeat_offenders == []
    put(tmp_path, receipts_in("over_scoped", opened=OPENED + timedelta(minutes=6)))
    assert [(row["failures"], row["incidents"]) for row in Review(tmp_path).real.repeat_offenders] == [(2, 3)]


def test_a_rejected_plan_is_not_listed_as_waiting(tmp_path):
    put(tmp_path, every_kind()["rejected"])
    listed = Review(tmp_path).section("Stopped before the action").text
    assert "The plan was rejected" in listed and "Waiting" not in listed


def test_asking_twice_for_a_change_is_not_failing_twice(tmp_path):
    for days in (0, 1):
        saved = receipts_in("verified_repair", action="save_fact", opened=OPENED + timedelta(days=days))
        put(tmp_path, changed(saved, "diagnosis", basis="asserted", findings=()))
    review = Review(tmp_path)
    assert review.real.verified == 2 and review.real.repeat_offenders == []


def test_a_renamed_folder_that_lost_its_receipts_is_named(tmp_path):
    folder = write_postmortem(stored(on(0, "verified_repair"), tmp_path / "all")).parent
    for receipt in folder.glob("*.json"):
        receipt.unlink()
    folder.rename(tmp_path / "all/the outage")
    assert [item[:2] for item in Review(tmp_path / "all").left_out] == [("all/the outage", "damaged")]


def test_by_default_it_finds_reports_wherever_this_machines_incidents_put_them(tmp_path):
    write_postmortem(stored(on(0, "verified_repair"), tmp_path / "elsewhere"))
    write_postmortem(stored(on(1, "no_incident"), usual_folder()))
    review = Review()
    assert (review.real.incidents, review.left_out) == (2, [])


def test_the_shipped_notebook_looks_in_the_reports_folder_beside_its_own(monkeypatch):
    monkeypatch.delenv("RUNBOOK_REPORTS")
    monkeypatch.chdir(notebook_folder())
    assert usual_folder() == notebook_folder().resolve().parent / "reports"


def test_bad_folders_are_named_and_spoil_nothing(fleet):
    expected = Review(fleet).real.by_state
    (put(fleet / "bad", on(10, "verified_reset")) / "02_plan.json").write_text("{")
    (put(fleet / "bad", on(11, "verified_reset")) / "06_verify.json").unlink()
    (put(fleet / "bad", on(12, "verified_reset")) / "incident.json").unlink()
    (fleet / "bad" / "inc-emptied").mkdir()
    shutil.copytree(fleet / "laptop" / on(1, "verified_repair").incident, fleet / "z-copy")
    review = Review(fleet)
    assert review.real.by_state == expected
    assert [item.problem for item in review.left_out] == [
        "damaged",
        "does_not_follow",
        "damaged",
        "damaged",
        "duplicate",
    ]
    page = review.write(fleet)[0].read_text()
    assert all(item.folder in page for item in review.left_out) and str(fleet) not in page


@pytest.mark.parametrize(("early", "late"), ["ab", "ba"])
def test_the_newest_copy_of_an_incident_counts(tmp_path, early, late):
    put(tmp_path / early, on(0, "verified_reset"), minutes=6)
    put(tmp_path / late, undone(on(0, "verified_reset")))
    review = Review([tmp_path / "a", tmp_path / "b"])
    assert review.real.by_state == {"memory_unverified": 1}
    assert [item.folder.split("/")[0] for item in review.left_out] == [early]


def test_a_folder_reached_twice_or_through_a_loop_counts_once(fleet):
    (fleet / "laptop" / "loop").symlink_to(fleet)
    review = Review([fleet, fleet / "laptop", fleet])
    assert (len(review.incidents), review.left_out) == (8, [])


@pytest.mark.parametrize("kind", every_kind())
def test_any_one_incident_can_be_reviewed(tmp_path, kind):
    receipts = every_kind()[kind]
    review = Review(put(tmp_path, receipts))
    assert ("1 drill" if receipts.drill else "1 real incident") in review.write()[0].read_text()
    assert ("scripted" in review.glance()._repr_html_()) == receipts.drill
    assert "NaN" not in json.dumps(review.as_data(), default=str)


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(1)", "\t=1", " =1", "x;=1", "x\n=1", 'x;"=1'])
def test_no_cell_of_the_csv_is_a_formula(tmp_path, text):
    publish(changed(on(0, "verified_reset", f"12e45678{text}"), "diagnosis", version=text), tmp_path / "=folder", now())
    with Review(tmp_path / "=folder").write(tmp_path)[1].open(encoding="utf-8-sig", newline="") as stream:
        [row] = csv.DictReader(stream)
        assert row["install"].startswith("install-12e45678") and row["folder"] == "'=folder"
        assert row["version"] != text and row["version"].replace("'", "") == text
        stream.seek(0)
        cells = [cell for line in csv.reader(stream, delimiter=";") for cell in line]
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]


def test_no_reports_yet_is_an_empty_review_but_a_mistyped_folder_is_refused(tmp_path):
    assert str(Review()) == "No incidents were found."
    assert "No incidents" in Review().write()[0].read_text()
    with pytest.raises(UsageError):
        Review(tmp_path / "absent")


@pytest.mark.slow
def test_the_command_reads_and_writes_where_reports_go():
    put(usual_folder(), on(0, "verified_repair"))
    output = subprocess.run([sys.executable, "-m", "runbook_lib", "review", "--json"], capture_output=True, check=True)
    result = json.loads(output.stdout)
    assert result["real"]["by_state"] == {"verified_repair": 1}
    assert (result["html"], result["csv"]) == (str(usual_folder() / "review.html"), str(usual_folder() / "review.csv"))


@pytest.mark.slow
@pytest.mark.parametrize("empty", [False, True])
def test_the_notebook_runs_and_shows_no_path(fleet, tmp_path, empty):
    parameters = {"folders": [] if empty else [str(fleet)], "out": str(tmp_path)}
    ran = papermill.execute_notebook(notebook_folder() / "review.ipynb", None, parameters, progress_bar=False)
    outputs = json.dumps([cell.get("outputs") for cell in ran.cells])
    assert ("No incidents" if empty else "7 real incidents on 3 installs") in outputs
    assert empty or ("3 of 7" in outputs and "reset_plan_blocked" in outputs and "..." not in outputs)
    assert str(tmp_path) not in outputs and (tmp_path / "review.csv").is_file()
