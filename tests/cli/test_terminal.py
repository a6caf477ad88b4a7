"""`run` at a real terminal. The stand-in CLI cannot verify, so a repair that was made ends unproven."""

import getpass
import shlex

import pytest

from runbook_lib.incident.store import Store, incident_ids, now
from tests.command import at_a_terminal, contents, runbook
from tests.incidents import bare_install, program
from tests.repositories import commit

pytestmark = pytest.mark.slow


@pytest.fixture
def note(monkeypatch):
    """Emptied, with two earlier versions in git."""
    monkeypatch.setenv("RUNBOOK_OPENCLAW", str(program()))
    path = bare_install() / "workspace/MEMORY.md"
    commit(path.parent, when=now().timestamp() - 2 * 86_400)
    path.write_text("- Bees swarm in May.\n")
    commit(path.parent, when=now().timestamp() - 86_400)
    path.write_text("")
    return path


def test_looking_opens_no_incident_and_a_choice_is_a_command_that_asks_yes_or_no(note):
    offers = runbook("run", "--symptom", "wrong_note", "--from", "git:0000000", code=3).stdout
    assert "+- Bees swarm in May." in runbook("run", "--symptom", "wrong_note", "--preview", code=3).stdout
    assert not incident_ids()

    _, oldest = (shlex.split(line)[1:] for line in offers.splitlines() if line.strip().startswith("runbook run"))
    _, screen = at_a_terminal(*oldest, typed=["y"])
    question = screen[screen.index("What happens") : screen.index("[y/N]")]
    assert "+- The shed is locked at dusk." in question and "What you lose" in question
    assert str(note) in question and "<" not in question
    assert len(question.splitlines()) <= 24
    assert note.read_text() == "- The shed is locked at dusk.\n"
    assert [Store(one).read().approval.by for one in incident_ids()] == [getpass.getuser()]


@pytest.mark.parametrize(
    ("options", "typed"), [("--symptom wrong_note", [""]), ("--layer state --action full", ["y", "ful", ""])]
)
def test_enter_says_no_and_a_reset_takes_no_yes(note, options, typed):
    before = contents(note.parents[1])
    code, screen = at_a_terminal("run", *options.split(), typed=typed)
    assert code == 3 and "The plan was rejected" in screen and screen.count("What you lose") == 1
    assert contents(note.parents[1]) == before
