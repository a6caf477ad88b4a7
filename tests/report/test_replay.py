"""Receipts from someone else: the schema, and `runbook report`."""

import json
import shutil
import sys
from datetime import timedelta
from pathlib import Path

import jsonschema
import pytest

from runbook_lib.cli import main
from runbook_lib.incident.publish import MAX_RECEIPT_BYTES, publish, read_published
from runbook_lib.report.replay import replay
from tests.receipts import NOW, OPENED, changed, every_kind, receipts_in, stored

SCHEMA = Path(__file__).parents[2] / "docs" / "receipts.schema.json"
KINDS = every_kind()


@pytest.fixture
def runbook(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["runbook", "report", *map(str, arguments), "--json"])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def folder(tmp_path):
    publish(KINDS["verified_reset"], tmp_path / "report", NOW)
    return tmp_path / "report"


def edit(path, where, value):
    data = parent = json.loads(path.read_text())
    *keys, last = (int(key) if key.isdigit() else key for key in where.split("."))
    for key in keys:
        parent = parent[key]
    parent[last] = value
    path.write_text(json.dumps(data))


def test_every_receipt_matches_the_schema_and_a_private_field_does_not(folder):
    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA.read_text()))
    assert [validator.is_valid(json.loads(path.read_text())) for path in folder.iterdir()] == [True] * 7
    edit(folder / "02_plan.json", "plan.targets.0.path", "/somewhere")
    assert not validator.is_valid(json.loads((folder / "02_plan.json").read_text()))


@pytest.mark.parametrize("kind", KINDS)
def test_honest_receipts_are_read_back_whole_and_follow_long_afterwards(kind, tmp_path):
    publish(KINDS[kind], tmp_path, NOW)
    receipts, _, flaws = replay(read_published(tmp_path))
    assert dict(KINDS[kind]).items() <= dict(receipts).items()
    assert flaws == []


def test_report_writes_a_folder_that_its_own_check_accepts(runbook, tmp_path):
    store = stored(KINDS["verified_repair"], tmp_path)
    code, written = runbook(store.id)
    assert (code, written["state"]) == (0, "verified_repair")
    assert all(Path(written[key]).is_file() for key in ("html", "markdown", "notes"))
    code, result = runbook("--check", store.reports)
    assert (code, result["follows"], result["problems"]) == (0, True, [])
    Path(written["notes"]).write_bytes(b"\xff")
    assert runbook(store.id)[1]["error"]["code"] == "notes_unusable"


EARLY, LATE = (OPENED + timedelta(seconds=30)).isoformat(), (NOW + timedelta(hours=1)).isoformat()


@pytest.mark.parametrize(
    ("name", "where", "value", "code"),
    [
        ("incident.json", "state", "verified_repair", "state_differs"),
        ("incident.json", "reasons", [], "reasons_differ"),
        ("incident.json", "timeline.1.finished_at", OPENED.isoformat(), "out_of_order"),
        ("01_diagnose.json", "diagnosis.findings", [], "inconsistent"),
        ("02_plan.json", "plan.digest", "another", "state_differs"),
        ("02_plan.json", "incident", "inc-20260101-000000-0000", "foreign_receipt"),
        ("03_backup.json", "backup.snapshot", None, "inconsistent"),
        ("03_backup.json", "backup.coverage.0.in_snapshot", 339, "inconsistent"),
        ("04_approve.json", "approval.decision", "rejected", "inconsistent"),
        ("04_approve.json", "approval.spent_at", None, "inconsistent"),
        ("04_approve.json", "approval.at", NOW.isoformat(), "out_of_order"),
        ("05_execute.json", "execution.removed_files", {"<home>": 1}, "inconsistent"),
        ("05_execute.json", "execution.journal.0.finished_at", None, "inconsistent"),
        ("06_verify.json", "verification.checks.3.result", "failed", "state_differs"),
        ("06_verify.json", "verification.at", EARLY, "out_of_order"),
        ("06_verify.json", "verification.at", LATE, "out_of_order"),
    ],
)
def test_an_edited_receipt_does_not_follow(runbook, folder, name, where, value, code):
    edit(folder / name, where, value)
    status, result = runbook("--check", folder)
    assert (status, result["follows"]) == (3, False)
    assert code in [problem["code"] for problem in result["problems"]]


@pytest.mark.parametrize("stage", ["01_diagnose", "02_plan", "03_backup", "04_approve", "05_execute", "06_verify"])
def test_a_missing_receipt_is_named(runbook, folder, stage):
    (folder / f"{stage}.json").unlink()
    status, result = runbook("--check", folder)
    assert status == 3 and result["problems"][0]["text"].startswith(f"{stage}.json is missing")


def test_dropping_the_agent_that_failed_is_noticed(tmp_path):
    one_agent = receipts_in("verified_repair", agents=1)
    publish(changed(one_agent, "diagnosis", agents=2), tmp_path, NOW)
    assert [flaw.code for flaw in replay(read_published(tmp_path)).flaws] == ["inconsistent"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "incident.json").unlink(),
        lambda folder: (folder / "02_plan.json").write_text('{"format": 1, "inc'),
        lambda folder: (folder / "02_plan.json").write_text("[]"),
        lambda folder: (folder / "02_plan.json").write_bytes(b"\xff\xfe"),
        lambda folder: (folder / "02_plan.json").write_text(" " * (MAX_RECEIPT_BYTES + 1)),
        lambda folder: shutil.copy(folder / "03_backup.json", folder / "02_plan.json"),
        lambda folder: edit(folder / "incident.json", "format", 2),
        lambda folder: edit(folder / "03_backup.json", "backup.checklist.read_back", "yes"),
    ],
)
def test_a_damaged_receipt_is_an_error(runbook, folder, damage):
    damage(folder)
    status, result = runbook("--check", folder)
    assert (status, result["error"]["code"]) == (1, "damaged_receipts")


def test_bad_usage_exits_with_two(runbook, folder, tmp_path):
    wrong = [("--check", tmp_path / "absent"), ("--check", tmp_path), (), ("inc-1",), ("inc-1", "--check", folder)]
    assert [runbook(*arguments)[0] for arguments in wrong] == [2] * 5
