"""Bad input gets one clear message with the next step and the right exit code, and changes nothing."""

import json
import os
from pathlib import Path

import psutil
import pytest

from runbook_lib.incident.request import parse_request
from runbook_lib.stages import plan
from tests.command import assert_shares_nothing, contents, runbook
from tests.incidents import READ_ONLY_OPENCLAW, at_approval, bare_install, diagnosed, program


def refused(*arguments, code):
    before = contents(os.environ["HOME"])
    error = json.loads(runbook(*arguments, "--json", code=code).stdout)["error"]
    assert error.keys() == {"code", "message"}
    assert "Next: " in error["message"]
    assert contents(os.environ["HOME"]) == before
    return error


def test_without_an_install_nothing_is_opened():
    assert refused("run", "--openclaw", program(), code=2)["code"] == "no_install"
    assert not Path(os.environ["RUNBOOK_HOME"]).exists()


@pytest.mark.parametrize(
    ("arguments", "code", "named"),
    [
        (("--openclaw", "/no/such/openclaw"), 1, "was not found"),
        (("--action", "everything"), 2, "`everything` for `action`"),
        (("--layer", "soul"), 2, "`soul` for `layer`"),
        (("--symptom", "sad"), 2, "`sad` for `symptom`"),
        (("--keep", "workspace,index"), 2, "`index` for `keep`"),
        (("--agent", "nobody"), 2, "`agent`"),
        (("--profile", "../up"), 2, "`profile`"),
        (("--openclaw-backup", "no-such.tar.gz"), 2, "`openclaw_backup`"),
        (("--scope", "full"), 2, "--scope"),
        (("--fact", " * "), 2, "must have words"),
    ],
)
def test_a_bad_option_is_refused_by_name_before_an_incident_exists(arguments, code, named):
    bare_install()
    assert named in refused("run", "--openclaw", program(), *arguments, code=code)["message"]
    assert not Path(os.environ["RUNBOOK_HOME"]).exists()


@pytest.mark.parametrize("command", ["status", "resume", "reject", "undo", "report"])
def test_an_unknown_or_damaged_incident_is_told_apart(command):
    bare_install()
    case = diagnosed()
    assert refused(command, f"../incidents/{case.id}", code=2)["code"] == "unknown_incident"
    record = case.folder / "record.json"
    record.write_bytes(record.read_bytes()[:200])
    assert refused(command, case.id, code=1)["code"] == "damaged_record"


def test_a_damaged_record_does_not_spoil_the_list():
    bare_install()
    damaged, whole = diagnosed(), diagnosed()
    (damaged.folder / "record.json").write_text("[]")
    rows = {row["incident"]: row for row in json.loads(runbook("status", "--json", code=0).stdout)}
    assert rows[damaged.id]["error"]["code"] == "damaged_record"
    assert rows[whole.id]["state"] == "dry_run_required"


def test_an_approval_needs_an_open_gate_the_exact_action_and_a_name():
    bare_install()
    early, case = diagnosed(), at_approval()
    assert refused("approve", early.id, "--by", "operator", "--confirm", "full", code=2)["code"] == "cannot_approve"
    assert refused("approve", case.id, "--by", "operator", "--confirm", "FULL", code=2)["code"] == "wrong_confirmation"
    assert refused("approve", case.id, "--by", " ", "--confirm", "full", code=2)["code"] == "name_needed"
    assert early.read().approval is case.read().approval is None


@pytest.mark.slow
def test_a_cli_that_hangs_is_ended_and_the_incident_can_go_on(monkeypatch, tmp_path):
    bare_install()
    hanging = READ_ONLY_OPENCLAW.replace("""echo '{"valid": true}'""", f"sleep 600 & echo $! >{tmp_path}/pid; wait")
    monkeypatch.setenv("RUNBOOK_TIMEOUT", "2")
    options = ("--openclaw", program(hanging), "--layer", "state", "--action", "full")
    assert refused("run", *options, code=1)["code"] == "timed_out"
    child = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE

    program()
    [row] = json.loads(runbook("status", "--json").stdout)
    assert json.loads(runbook("resume", row["incident"], "--json", code=3).stdout)["state"] == "approval_required"


@pytest.mark.slow
def test_a_crashed_run_keeps_its_private_words_out_of_the_reports(monkeypatch, tmp_path):
    (home := tmp_path / "zqxmarker-home/user").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    (bare_install() / "workspace/memory/zqxmarker.md").write_text("zqxmarker text")
    # Valid JSON of a shape that the library does not expect, quoting a path.
    broken = READ_ONLY_OPENCLAW.replace('{"valid": true}', '{"valid": false, "issues": ["\'"$HOME"\'"]}')
    done = runbook(
        "run", "--openclaw", program(broken), "--fact", "zqxmarker text", "--json", cwd=tmp_path, code=1, crash=True
    )
    assert json.loads(done.stdout)["error"]["code"] == "internal_error"
    reports = Path(os.environ["RUNBOOK_REPORTS"])
    assert "failed unexpectedly" in next(reports.glob("*/01_diagnose.ipynb")).read_text()
    assert list(reports.glob("*/postmortem.html"))
    assert_shares_nothing(reports, "zqxmarker")


def test_python_chooses_the_install_from_the_environment_as_the_command_does(monkeypatch):
    monkeypatch.setenv("RUNBOOK_PROFILE", "work")
    assert (parse_request().profile, parse_request(profile="home").profile) == ("work", "home")


@pytest.mark.parametrize(
    ("message", "finding", "blocker"),
    [
        ("read failed: Error: a lock folder belongs to another user", "config_unreadable", "config_not_judged"),
        ("Invalid input: expected a shorter name", "config_invalid", "config_blocks_reset"),
    ],
)
def test_openclaws_own_words_tell_an_invalid_config_from_one_that_it_could_not_read(message, finding, blocker):
    bare_install()
    answer = json.dumps({"valid": False, "issues": [{"path": "<root>", "message": message}]})
    case = diagnosed(openclaw=program(READ_ONLY_OPENCLAW.replace('{"valid": true}', answer)))
    plan.make_plan(case)
    [fault] = (one for one in case.read().diagnosed.findings if one.severity == "fault")
    assert (fault.code, case.read().planned.blockers[0].code) == (finding, blocker)
    assert message in fault.detail and message in case.read().planned.blockers[0].detail
    assert message not in case.read_receipts().model_dump_json()

    said = runbook("reject", case.id, "--by", "operator", code=0).stdout
    assert "Rejected by operator" in said
    assert "To verify" not in runbook("status", case.id, code=0).stdout
