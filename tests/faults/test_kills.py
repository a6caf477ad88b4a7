"""SIGKILL, a dead kernel and Ctrl-C. `make soak` does the same at many more moments."""

import os
import pty
import random
import select
import signal

import pytest

from runbook_lib.gate.vocabulary import ACTIONS
from runbook_lib.openclaw.releases import TESTED
from tests.faults import rounds
from tests.faults.steps import Stepped, finish, resetting

pytestmark = pytest.mark.real


def test_the_soak_knows_every_action():
    assert {incident.action for incident in rounds.INCIDENTS.values()} >= ACTIONS.keys()


@pytest.mark.parametrize("name", [name for name, one in rounds.INCIDENTS.items() if not one.real_only])
def test_kills_at_seeded_moments_lose_nothing(name, tmp_path):
    kills = []
    with rounds.rig_for(name, TESTED[0], tmp_path / "rig", real=False) as rig:
        rounds.play(rig, name, random.Random(name), kills)
    assert kills


@pytest.mark.parametrize("rig", TESTED, indirect=True)
def test_a_real_reset_killed_once_it_deletes_is_not_run_again(rig):
    (rig.bin / "after-reset").write_text("exec sleep 600")  # so that it is never over before the kill
    with Stepped(rig, "resume") as run:
        next(filter(resetting, run))
        assert run.into_openclaw(lambda seconds: rig.deleting())
    rig.save("killed")
    rig.undo_and_check()
    rig.load("killed")
    assert finish(rig, "05_execute") is None
    assert rig.differences(kept_only=True) == []
    assert rig.resets() == ["whole"]


def test_resume_waits_for_a_reset_that_outlives_its_killed_command(rig, monkeypatch):
    run = rig.hold("before-reset")
    run.kernel.kill()
    run.kill(whole_tree=False)
    with monkeypatch.context() as patch:
        patch.setattr("runbook_lib.stages.exclusion._LOCK_WAIT_SECONDS", 0.1)
        assert finish(rig, "resume") == "install_busy"
    rig.release()
    rig.resume_and_check()
    assert rig.resets() == ["whole"]
    assert rig.assess().state == "verified_reset"


def test_a_dead_kernel_is_reported_and_resume_goes_on(rig):
    run = rig.hold("before-question")
    run.kernel.kill()
    assert run.answer()["error"]["code"] == "kernel_died"
    assert run.process.returncode == 1
    rig.release()
    rig.resume_and_check()
    assert rig.resets() == ["whole"]


def test_a_kernel_that_dies_before_its_first_stage_is_reported(rig):
    run = rig.start("resume", rig.id, "--json")
    assert run.until(lambda: run.kernel)
    run.kernel.kill()
    assert run.answer()["error"]["code"] == "kernel_died"
    assert rig.differences() == []


def test_ctrl_c_before_the_reset_leaves_the_install_as_it_was(rig):
    run = rig.hold("before-question")
    run.process.send_signal(signal.SIGINT)
    assert run.answer()["error"]["code"] == "interrupted"
    assert not run.kernel.is_running()
    assert rig.differences() == rig.resets() == []


def test_ctrl_c_during_the_reset_moves_memory_back_and_can_be_undone(rig):
    run = rig.hold("after-reset")
    run.process.send_signal(signal.SIGINT)
    assert run.answer()["error"]["code"] == "interrupted"
    assert "action_unfinished" in rig.reasons()
    assert rig.differences(kept_only=True) == []
    rig.undo_and_check()


def test_ctrl_c_at_the_approval_prompt_approves_nothing(rig):
    rig.reject()
    ours, theirs = pty.openpty()
    run = rig.start("resume", rig.id, stdin=theirs, stdout=theirs, stderr=theirs)
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return text in screen

    assert run.until(lambda: shows(b"to approve"))
    os.killpg(run.process.pid, signal.SIGINT)
    run.until(lambda: shows(b"Traceback"))
    assert not shows(b"Traceback")
    os.close(ours)
    os.close(theirs)
    assert run.process.returncode != 0
    assert not run.kernel.is_running()
    assert "approval_revoked" in rig.reasons()
    assert rig.differences() == []
