import json

import pytest

from runbook_lib.actions import operations_of
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.training import faults
from runbook_lib.training.sandbox import NOTES
from tests.incidents import job_of

CHATS = {"agent:main:main": "old news", "agent:main:web": "small talk", "agent:main:cron:1": "a job"}


@pytest.fixture
def desk(open_desk):
    """With three chats, of which the last is the latest."""
    desk = open_desk(TESTED[1])
    (folder := desk.sandbox.state / "agents/main/sessions").mkdir(exist_ok=True)
    listed = {key: {"sessionId": f"s{n}", "updatedAt": 1000 * n} for n, key in enumerate(CHATS)}
    (folder / "sessions.json").write_text(json.dumps(listed))
    for n, text in enumerate(CHATS.values()):
        (folder / f"s{n}.jsonl").write_text(json.dumps({"type": "message", "message": {"content": text}}))
    return desk


@pytest.mark.parametrize(
    ("asked", "key"),
    [({}, "agent:main:web"), ({"session": "main"}, "agent:main:main"), ({"wrong_fact": "old news"}, "agent:main:main")],
)
def test_the_chat_is_the_named_one_else_the_wrong_one_else_the_last_used(desk, asked, key):
    new_chats, _ = operations_of(desk.planned(symptom="drifted", **asked).read().plan)
    assert [chat.key for chat in new_chats.chats] == [key]


def test_an_unknown_chat_lists_the_known_ones(desk):
    assert "--session agent:main:web" in desk.blockers(symptom="drifted", session="other")["no_such_chat"]


def test_decisions_are_saved_once_each_on_a_line_of_its_own(desk):
    (note := desk.workspace / "MEMORY.md").write_text(before := NOTES["main"]["MEMORY.md"].rstrip())
    case = desk.planned(symptom="drifted", decisions=["Sow\nin March."])
    save, *_ = operations_of(case.read().plan)
    save.apply(job_of(case))
    save.apply(job_of(case))
    assert note.read_text() == f"{before}\n- Sow in March.\n"


def test_decisions_go_to_a_daily_note_when_the_prompt_is_full(desk):
    faults.overfill_memory(desk.sandbox)
    targets = desk.planned(symptom="drifted", decisions=["Sow in March."]).read().planned.targets
    assert targets[0].path.startswith(f"{desk.workspace}/memory/")
