import re
from html import unescape

import pytest

from runbook_lib.gate import rules as gate
from runbook_lib.gate.rules import FLAGS
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.training import exercises
from runbook_lib.training.lessons import FOLDER, compare_hashes, rebuilt, recording
from runbook_lib.training.stories import COMPLAINTS, REMEDIES, STORIES, WISHES
from tests.command import runbook


def right(question):
    [label] = [label for label, answer in question.answers.items() if answer.right]
    return label


def shown(exercise):
    return unescape(re.sub(r"<[^>]+>", "", exercise.feedback.value))


def pick(question, label):
    question.choice.value = label
    return shown(question)


def test_the_five_complaints_have_five_different_answers():
    answers = [right(exercises.which_layer(f"complaint_{number}")) for number in range(1, 6)]
    assert [answer.split()[1] for answer in answers] == ["index", "workspace", "session", "install", "nothing"]


def test_deleting_the_config_is_not_said_to_mend_a_database():
    question = exercises.which_action("state")
    assert not shown(question)
    assert "would leave it as it is" in pick(question, "Delete the config file (config)")
    assert right(question).endswith("(repair_database)")


def test_each_wish_is_granted_by_a_command_of_its_own_that_exists():
    commands = [right(exercises.which_command(wish)).removeprefix("runbook ") for wish in WISHES]
    assert commands == ["forget", "rollback", "wipe"]
    assert all(f"runbook {command}" in runbook(command, "--help", code=0).stdout for command in commands)


def test_a_prediction_is_told_the_fact_that_decides():
    question = exercises.predict("last_nights_archive")
    for label, answer in question.answers.items():
        assert re.search("[Nn]obody has read (it|the archive) back", pick(question, label))
        assert shown(question).startswith("Right." if answer.right else "Not that one.")


def test_no_reply_is_a_stock_sentence():
    tables = [
        *COMPLAINTS.values(),
        *REMEDIES.values(),
        *(story.replies for story in (*STORIES.values(), *WISHES.values())),
    ]
    replies = [reply for table in tables for reply in table.values()]
    assert len(set(replies)) == len(replies)


def test_the_right_prediction_follows_the_gate_when_a_rule_changes(monkeypatch):
    assert right(exercises.predict("careful_colleague")).endswith("(over_scoped)")
    monkeypatch.setattr(gate.judge, "__defaults__", ([r for r in gate.RULES if r.rule is not gate.Rule.NOT_PERMITTED],))
    assert right(exercises.predict("careful_colleague")).endswith("(ready_to_reset)")


def test_each_flag_in_the_explorer_moves_the_gate_on():
    explorer, states = exercises.gate_explorer(), []
    for flag in FLAGS:
        states.append(re.search(r"state (\w+) ·", shown(explorer))[1])
        explorer.controls[flag].value = True
    assert len(set(states)) == 8 and states[-5:] == ["memory_unverified"] * 5 and "verified_reset" in shown(explorer)
    explorer.controls["layer"].value = "unknown"
    assert "uncertain" in shown(explorer)


@pytest.mark.parametrize("release", TESTED)
@pytest.mark.parametrize("scope", exercises.SCOPES)
def test_the_picker_expects_exactly_the_files_that_the_real_reset_deleted(scope, release):
    real = recording(f"reset_{scope}_{release}")
    with rebuilt(real) as install:
        assert exercises.doomed_files(install, scope, list(real.files)) == list(real.deleted) != []


def test_the_middle_scope_deletes_the_chats_on_the_older_release_only():
    picker = exercises.scope_picker()
    picker.controls["scope"].value = "config+creds+sessions"
    assert re.search(r"stays\s*The chats", shown(picker))
    picker.controls["release"].value = "2026.7.1-2"
    assert re.search(r"DELETED\s*The chats", shown(picker))


@pytest.mark.parametrize(
    ("scene", "line"),
    [("dry_run_2", "Refusing to remove unsafe path: ~/research"), ("dry_run_3", "[dry-run] remove ~/Documents")],
)
def test_one_line_of_a_dry_run_that_exits_with_zero_should_stop_the_learner(scene, line):
    assert recording(scene).runs[0].code == 0
    assert right(exercises.spot_the_line(scene)) == line


def test_the_verified_archive_lacks_the_conversation():
    assert "verification: passed" in recording("backup").runs[0].output
    assert re.fullmatch(r".*/sessions/[0-9a-f-]+\.jsonl", right(exercises.find_the_missing_file("backup")))


def test_the_recordings_still_show_what_the_prose_says_of_them():
    def last(scene):
        return recording(scene).runs[-1]

    assert re.search(r"memory/.*doormat", last("slash_reset").output)
    assert ["MEMORY.md" in run.output for run in recording("two_chats").runs] == [True, False]
    assert "AGENTS.md" in last("two_chats").output
    assert "Sessions listed: 1" in last("reset_config+creds+sessions_2026.9.6").output
    assert recording("half_a_reset").runs[0].code == 0 and last("half_a_reset").output.split() == [".cache", "research"]
    assert last("backup_without_workspace").code == last("backup_altered").code == 0 != last("backup_fails").code
    assert "MISSING" in compare_hashes("backup_without_workspace", "research/MEMORY.md").text
    assert "DIFFERENT" in compare_hashes("backup_altered", "*/MEMORY.md").text
    assert "CANARY-1111" in last("canary").output
    for task in ("task_1", "task_2"):
        assert recording(task).runs[0].code == 0 and "Done." in recording(task).runs[0].output
    assert last("task_1").code == 0 != last("task_2").code


def test_no_recording_names_the_sandbox_that_it_was_made_in():
    for path in FOLDER.iterdir():
        assert not re.search(r"/tmp/|/root|/home/(?!you\b)|drill-[0-9a-f]{8}", path.read_text("utf-8")), path.name
