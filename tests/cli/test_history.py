import os
import shlex
import time

import pytest

from runbook_lib.incident.history import history_of
from runbook_lib.incident.request import Request
from runbook_lib.openclaw.install import require_install
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.report.history import timeline
from runbook_lib.training import faults
from runbook_lib.training.drills import inside, take_snapshot
from runbook_lib.training.sandbox import NOTES
from tests.command import ask, assert_shares_nothing, contents, runbook

MEMORY = NOTES["main"]["MEMORY.md"]
MARKUP = "- <script>\x1b[2J marigolds"


@pytest.fixture
def edited(make_sandbox):
    """Two days after its notes were written, MEMORY.md has had a line changed and one added, and a note is deleted."""
    sandbox = make_sandbox(TESTED[0])
    workspace = sandbox.workspaces["main"]
    for note in workspace.rglob("*.md"):
        os.utime(note, (time.time() - 2 * 86_400,) * 2)
    faults.change_index(sandbox, "UPDATE memory_index_sources SET mtime = ?", 1000 * (time.time() - 2 * 86_400))
    take_snapshot(sandbox)
    (workspace / faults.NOTE).unlink()
    (workspace / "MEMORY.md").write_text(MEMORY.replace("blue", "green") + MARKUP + "\n")
    return sandbox


def test_history_lists_the_lines_that_came_and_went_and_changes_nothing(edited):
    before = contents(edited.home, edited.root / "runbook")
    answer = ask(edited, "history", "--since", "yesterday", code=0)
    key = f"- The {faults.MEMORY_FACT}."
    assert [(one["file"], one["exists"], one["added"], one["removed"]) for one in answer["changes"]] == [
        (faults.NOTE, False, [], NOTES["main"][faults.NOTE].splitlines()),
        ("MEMORY.md", True, [key.replace("blue", "green"), MARKUP], [key]),
    ]
    assert contents(edited.home, edited.root / "runbook") == before
    with inside(edited):
        entries = timeline(list(history_of(require_install(os.environ, edited.profile), Request())))
    assert "&lt;script&gt;" in "".join(entries)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["history", "MEMROY.md"], "unknown_note"),
        (["history", "../openclaw.json"], "unknown_note"),
        (["history", "--since", "03/04/2026"], "ambiguous_date"),
        (["rollback", "--at", "03/04/2026"], "ambiguous_date"),
        (["rollback", "MEMORY.md"], "bad_usage"),
        (["rollback", "--at", "yesterday", "--from", "index"], "bad_usage"),
    ],
)
def test_bad_input_is_refused_by_name_and_opens_no_incident(edited, arguments, code):
    assert ask(edited, *arguments, code=2)["error"]["code"] == code
    assert not (edited.root / "runbook/incidents").exists()


def test_the_command_that_history_offers_takes_that_note_back_and_is_verified(edited):
    shown = runbook("history", "MEMORY.md", env=edited.env, cwd=edited.cwd, code=0).stdout
    assert "\x1b" not in shown
    _, *offered = shlex.split(shown.splitlines()[-1].partition(": ")[2])
    waiting = ask(edited, *offered, code=3)
    assert (waiting["layer"], waiting["action"]) == ("workspace", "repair_memory")
    ask(edited, "approve", waiting["incident"], "--by", "operator", "--confirm", "repair_memory", code=0)
    assert ask(edited, "resume", waiting["incident"], code=0)["state"] == "verified_repair"
    assert (edited.workspaces["main"] / "MEMORY.md").read_text() == MEMORY
    assert not (edited.workspaces["main"] / faults.NOTE).exists()
    assert_shares_nothing(edited.env["RUNBOOK_REPORTS"], "marigolds", "watering can")
