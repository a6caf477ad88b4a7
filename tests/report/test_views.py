"""What the controls show, and how a next step is worded for its reader."""

import ast
import re
import shlex
from datetime import timedelta
from pathlib import Path

import papermill
import pytest

import runbook_lib
from runbook_lib.cli.run import run
from runbook_lib.incident.request import Request, parse_request
from runbook_lib.incident.store import now
from runbook_lib.places import notebook_folder
from runbook_lib.report import briefing, tables
from runbook_lib.report.controls import ApprovalControls, Standing
from runbook_lib.report.wording import FIELDS, command_for, disarmed, for_lab
from tests.controls import buttons, markup, press, text
from tests.incidents import at_approval, bare_install
from tests.receipts import NOW, changed, every_kind, receipts_in, stored

DIFF = "--- /a/MEMORY.md\n+++ index\n@@ -1,3 +1,2 @@\n - stays\n-- goes\n--- goes too\n+- <b>comes</b> \u202egnp.exe\n"
COMMAND = re.compile(r"`(runbook|openclaw) ")


def sentences_of_the_library():
    for part in ("gate", "diagnosis", "incident", "actions", "stages"):
        for path in Path(runbook_lib.__file__).with_name(part).rglob("*.py"):
            strings = (node.value for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Constant))
            yield from (
                one for one in strings if isinstance(one, str) and one.endswith(".") and one.count("`") % 2 == 0
            )


def test_no_sentence_offers_a_command_in_a_drill_or_an_option_of_the_form_as_a_flag():
    sentences, flags = list(sentences_of_the_library()), {field.flag for field in FIELDS.values()}
    assert sum(bool(COMMAND.search(one)) for one in sentences) > 50
    for sentence in sentences:
        assert not COMMAND.search(worded := for_lab(sentence, drill=True)), worded
        assert not flags.intersection(re.findall(r"--[a-z-]+", re.sub("`.*?`", "", worded))), worded
    assert disarmed("openclaw onboard\nMEMORY.md").splitlines() == ["# Outside a drill: openclaw onboard", "MEMORY.md"]


@pytest.mark.parametrize(
    ("step", "in_lab"),
    [
        ("Add it, then `runbook resume inc-1`.", "Add it, then press “Go on”."),
        ("Run `runbook undo inc-1 --redo --yes` again.", "Press “Redo” again."),
        (
            "Mend that first: `runbook run --layer config`.",
            "Mend that first: press “Start again” with “Failing part” set to the config.",
        ),
        (
            "Give it in a new `runbook run --file MEMORY.md --from FILE`.",
            "Give it in a new start with “Notes to repair” MEMORY.md and “Take it from”.",
        ),
        ("See what `openclaw memory index --agent a` says.", "See what `openclaw memory index --agent a` says."),
    ],
)
def test_a_next_step_names_a_control(step, in_lab):
    assert for_lab(step, drill=False) == in_lab


def test_a_whole_command_gives_the_same_request_again():
    request = Request(fact="it's $HOME", keep=(), files=("a b.md", "c.md"), set_aside=True, profile="work")
    options = run.make_context("run", shlex.split(command_for(request))[2:]).params
    assert parse_request(**{name: options[name] for name in options.keys() & Request.model_fields.keys()}) == request


@pytest.mark.parametrize("kind", every_kind())
def test_no_view_of_a_drill_offers_a_command(kind, tmp_path):
    store = stored(every_kind()[kind].but(drill=True), tmp_path)
    for panel in (Standing(store), ApprovalControls(store)):
        assert not re.search(r"runbook (run|resume|undo|approve|report|check)|unexpectedly", text(panel))


@pytest.mark.slow
def test_a_closed_gate_in_a_drill_offers_no_terminal_command(tmp_path):
    store = stored(receipts_in("dry_run_required", drill=True), tmp_path)
    with pytest.raises(papermill.PapermillExecutionError) as raised:
        papermill.execute_notebook(notebook_folder() / "03_backup.ipynb", None, {"incident": store.id})
    [line] = raised.value.traceback
    assert "(02_plan)" in line and "runbook resume" not in line


def test_the_name_of_an_approver_is_shown_as_it_was_typed(tmp_path):
    receipts = receipts_in("ready_to_reset")
    receipts = changed(receipts, "approval", by="<i>`x`", expires_at=NOW.replace(year=9000))
    for shown in (tables.decision(receipts).html, markup(ApprovalControls(stored(receipts, tmp_path)))):
        assert "&lt;i&gt;`x`" in shown


def test_the_controls_follow_the_record_and_the_clock():
    bare_install()
    case = at_approval()
    controls = ApprovalControls(case)
    assert "~/.openclaw/workspace" in text(controls) and "<workspace" not in text(controls)
    controls.decision.confirm.value = "full"
    press(controls, "Approve")
    assert list(buttons(controls)) == ["Revoke"] and "Approved by" in text(controls)
    case.write(approval=case.read().approval.but(expires_at=now() - timedelta(seconds=1)))
    assert list(buttons(controls)) == ["Approve", "Reject"]
    assert "The approval has expired" in text(controls) and "Approved by" not in text(controls)
    case.write(plan=case.read().plan.but(digest="other"), backup=case.read().backup.but(plan_digest="other"))
    assert "The plan has changed since it was first shown" in text(controls)


def test_the_operator_reads_no_role():
    said = briefing.named("`<agent 2>`, `<database of agent 2>`, `<config>`", {"<agent 2>": "research"})
    assert said == "`research`, `database of research`, `config`"


def test_a_diff_is_in_sight_tells_what_goes_from_what_comes_and_stays_text():
    bare_install()
    case = at_approval()
    case.write(plan=case.read().plan.but(diff=DIFF))
    controls = ApprovalControls(case)
    assert DIFF.replace("\u202e", r"\u202e") in text(controls)
    colours = re.findall(r"background:rgba\(([\d,]+),0.22\);font-weight", markup(controls))
    assert colours == ["128,128,128", "229,72,77", "229,72,77", "46,160,67"]
