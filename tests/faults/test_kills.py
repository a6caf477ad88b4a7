"""SIGKILL, a dead kernel and Ctrl-C. `make soak` does the same at many more moments."""

import os
import pty
import random
import select
import signal
import time

import pytest
from filelock import FileLock

from runbook_lib.openclaw.releases import TESTED
from tests.faults.kills import AIMS, kill_resume, resume_and_check, undo_and_check
from tools.soak import play_round

pytestmark = pytest.mark.real


def reach(rig, aim):
    run = rig.start("resume", rig.id, "--json")
    assert run.until(lambda: AIMS[aim][0](rig))
    return run


def kill_before_anything_is_deleted(rig):
    reach(rig, "reset").kill(whole_tree=True)
    assert not rig.deleting()


@pytest.mark.parametrize("aim", ["snapshot", "approval", "reset", "compare_with_plan", "restore_kept_layers"])
def test_after_a_kill_at_each_step_both_undo_and_resume_bring_memory_back(rig, aim):
    reach(rig, aim).kill(whole_tree=True)
    rig.save(f"killed-{aim}")
    undo_and_check(rig)

    rig.load(f"killed-{aim}")
    resume_and_check(rig)
    assert rig.record()["execution"]["deviations"] == []
    assert len(rig.resets()) <= (2 if aim in ("approval", "reset") else 1)  # the first of two deleted nothing


@pytest.mark.parametrize("rig", TESTED, indirect=True)
def test_a_reset_killed_while_it_deletes_is_not_run_again(rig):
    reach(rig, "deletion").kill(whole_tree=True)
    rig.undo()
    assert rig.not_undone() == []
    rig.undo("--redo")
    assert rig.deleting()
    resume_and_check(rig)
    assert rig.resets() == ["whole"]


def test_a_reset_that_ended_but_was_never_recorded_is_not_run_again(rig):
    run = reach(rig, "reset")
    with FileLock(rig.record_file().with_name("record.lock")):
        assert run.until(lambda: not rig.sandbox.state.exists())
        run.kill(whole_tree=True)
    assert [step["finished_at"] for step in rig.journal()] == [None]

    resume_and_check(rig)
    assert rig.resets() == ["whole"]


def test_resume_waits_for_a_reset_that_outlives_its_killed_command(rig):
    run = reach(rig, "reset")
    assert run.until(rig.resets)
    run.kill(whole_tree=False)
    resume_and_check(rig)
    assert rig.resets() == ["whole"]
    assert rig.record()["execution"]["deviations"] == []


@pytest.mark.parametrize("seed", [1, 2])
def test_kills_at_random_moments_lose_nothing(rig, seed):
    landings = []
    play_round(rig, random.Random(seed), landings)
    assert any(landings)


def test_undo_keeps_all_work_done_since_a_reset_that_never_deleted_anything(rig):
    kill_before_anything_is_deleted(rig)
    (rig.workspace / "MEMORY.md").write_text("Rewritten since.\n")
    (chat := rig.sandbox.state / "media/new-chat.txt").write_text("A day of work.\n")
    undone = rig.undo()
    assert undone["put_back"] == undone["taken_away"] == []
    assert (rig.workspace / "MEMORY.md").read_text() == "Rewritten since.\n"
    assert chat.exists()
    assert not list(rig.workspace.rglob("*canary*"))


def test_undo_after_a_crash_keeps_an_appended_note_but_not_a_template_in_place_of_memory(rig):
    memory, user = rig.workspace / "MEMORY.md", rig.workspace / "USER.md"
    appended, original = memory.read_text() + "- Added since.\n", user.read_text()
    assert kill_resume(rig, random.Random(0), "compare_with_plan", whole_tree=True)
    rig.workspace.mkdir(parents=True, exist_ok=True)
    memory.write_text(appended)
    user.write_text("A template.\n")
    rig.undo()
    assert (memory.read_text(), user.read_text()) == (appended, original)


def test_a_dead_kernel_is_reported_and_resume_goes_on(rig):
    run = reach(rig, "snapshot")
    run.kernel.kill()
    assert run.answer()["error"]["code"] == "kernel_died"
    assert run.process.returncode == 1
    resume_and_check(rig)
    assert rig.resets() == ["whole"]


def test_a_kernel_that_dies_before_its_first_stage_is_reported(rig):
    run = rig.start("resume", rig.id, "--json")
    assert run.until(lambda: run.kernel)
    run.kernel.kill()
    assert run.answer()["error"]["code"] == "kernel_died"
    assert rig.differences() == []


@pytest.mark.parametrize("aim", ["execute", "snapshot"])
def test_ctrl_c_before_the_reset_leaves_the_install_as_it_was(rig, aim):
    run = reach(rig, aim)
    with FileLock(rig.record_file().with_name("record.lock")):  # no reset can start until the signal has arrived
        run.process.send_signal(signal.SIGINT)
        time.sleep(1)
    assert run.answer()["error"]["code"] == "interrupted"
    assert not run.kernel.is_running()
    assert rig.differences() == []
    assert rig.resets() == []


def test_ctrl_c_during_the_reset_can_be_undone(rig):
    (rig.bin / "after-reset").write_text("exec sleep 60")  # so that the step is not over before the signal arrives
    run = reach(rig, "deletion")
    run.process.send_signal(signal.SIGINT)
    assert run.answer()["error"]["code"] == "interrupted"
    assert "action_unfinished" in rig.reasons()
    undo_and_check(rig)


def test_ctrl_c_at_the_approval_prompt_approves_nothing(rig):
    rig.runbook("reject", rig.id)
    ours, theirs = pty.openpty()
    run = rig.start("resume", rig.id, stdin=theirs, stdout=theirs, stderr=theirs)
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return text in screen

    assert run.until(lambda: shows(b"to approve"))
    os.write(ours, b"full\n")
    assert run.until(lambda: shows(b"Your name"))
    os.killpg(run.process.pid, signal.SIGINT)
    run.until(lambda: shows(b"Traceback"))
    assert not shows(b"Traceback")
    os.close(ours)
    os.close(theirs)
    assert run.process.returncode != 0
    assert not run.kernel.is_running()
    assert "approval_revoked" in rig.reasons()
    assert rig.differences() == []
