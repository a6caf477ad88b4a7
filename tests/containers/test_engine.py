"""Real Podman containers around a real install's files. OpenClaw itself is not started, so these are quick."""

import json
import os
import signal
import subprocess
import sys

import pytest

from runbook_lib.errors import RunbookError
from runbook_lib.incident.case import Case
from runbook_lib.openclaw.gateway import active_service, start_service, stop_service, writers
from runbook_lib.openclaw.install import locate
from runbook_lib.stages import execute, undo
from runbook_lib.training import faults
from runbook_lib.training.contained import STATE
from runbook_lib.training.drills import approve_in_sandbox, inside
from runbook_lib.waiting import wait_until
from tests.command import ask, contents, runbook
from tests.incidents import READ_ONLY_OPENCLAW, at_approval

IDLE = {"command": "sleep 900"}
# As the real one does, it empties the state folder and exits with 1. In between it waits for a signal.
HANGS = READ_ONLY_OPENCLAW.replace(
    "  *) exit 1",
    "  reset*) [ -e /stand-in/fail ] && exit 1; rm -rf ~/.openclaw/*; touch /stand-in/deleted\n"
    "    until [ -e /stand-in/go ]; do sleep 0.2; done; exit 1 ;;\n"
    "  *) exit 1",
)


@pytest.fixture
def box(make_sandbox, contain):
    return contain(make_sandbox())


def recreate(box, mounts, *options):
    box.ask("rm", "--force", box.name)
    box.create(box.name, mounts, "--stop-signal=KILL", *options, **IDLE)


def status(box):
    return box.ask("inspect", "--format", "{{.State.Status}}", box.name).strip()


def codes(answer):
    return [finding["code"] for finding in answer["findings"] if finding["severity"] == "fault"]


def test_the_container_is_recognised_only_while_it_is_the_only_one(box):
    environ = {**box.sandbox.env, "RUNBOOK_CONTAINER": "", "OPENCLAW_STATE_DIR": str(box.sandbox.state)}
    box.create("backup", {"/source": box.sandbox.state}, **IDLE)
    done = runbook("check", "--fact", "greenhouse key", env=environ, code=0)
    assert f"Using the container {box.name}" in done.stderr and "fact_loaded" in done.stdout
    box.create("twin", box.mounts, **IDLE)
    assert f"Several containers mount it: {box.name}, twin" in runbook("check", env=environ, code=3).stdout
    runbook("check", env=environ | {"OPENCLAW_CONTAINER": "twin"}, code=0)

    box.ask("start", "twin")
    install = locate(box.sandbox.env)
    assert len(writers(install)) == 1 and active_service(install, []) is None


def test_a_workspace_is_followed_to_its_own_mount_and_is_a_fault_outside_all(box):
    sandbox, apart = box.sandbox, box.sandbox.root / "notes, apart"
    sandbox.workspaces["main"].rename(apart)
    recreate(box, {STATE: sandbox.state, STATE / "workspace": apart})
    (sandbox.state / "more.json").write_text('{"checkOnStart": false}')
    with faults.editing_config(sandbox) as config:
        config["update"] = {"$include": f"{STATE}/more.json"}
    assert codes(ask(sandbox, "check", "--fact", "greenhouse key", code=0)) == []
    with inside(sandbox):
        install = locate(os.environ)
        listed = install.host.run(["ls", f"{STATE}/workspace"], install.environ, seconds=200, name="ls")
    assert "MEMORY.md" in listed.stdout

    (apart / "linked.md").symlink_to(STATE / "workspace/USER.md")
    assert "linked.md" in runbook("check", env=sandbox.env, code=1).stderr
    (apart / "linked.md").unlink()

    sandbox.config.write_text(sandbox.config.read_text().replace(f"{STATE}/workspace", "/home/node/notes"))
    recreate(box, {STATE: sandbox.state})
    for copy in sandbox.state.glob("openclaw.json.*"):
        copy.unlink()
    answer = ask(sandbox, "check", "--fact", "greenhouse key", code=3)
    assert (codes(answer), answer["action"]) == (["memory_unmounted"], None)
    recreate(box, {})
    assert codes(ask(sandbox, "check", code=3)) == ["memory_unmounted"]


def with_stand_in(box):
    (folder := box.sandbox.root / "stand-in").mkdir()
    folder.chmod(0o777)
    (folder / "openclaw").write_text(HANGS)
    (folder / "openclaw").chmod(0o755)
    recreate(box, {**box.mounts, "/stand-in": folder})
    return folder


def test_a_repair_writes_the_containers_path_and_refuses_this_machines(box):
    sandbox, workspace = box.sandbox, box.sandbox.workspaces["main"]
    with_stand_in(box)
    sandbox.config.write_text(sandbox.config.read_text().replace(f"{STATE}/workspace", str(workspace)))
    preview = ("run", "--preview", "--openclaw", "/stand-in/openclaw")
    added = [line for line in runbook(*preview, env=sandbox.env, code=3).stdout.splitlines() if " + " in line]
    assert added and all(f'"{STATE}/workspace"' in line for line in added)
    ours = ("--layer", "config", "--set", f"logging.file={sandbox.state}/log")
    assert f"{STATE}/log" in runbook(*preview, *ours, env=sandbox.env, code=3).stdout


def test_after_a_kill_in_the_middle_of_a_reset_undo_waits_for_it_and_starts_the_container(box, monkeypatch):
    sandbox, signals = box.sandbox, with_stand_in(box)
    box.ask("start", box.name)
    before = contents(sandbox.workspaces["main"], sandbox.state / "credentials")
    with inside(sandbox):
        case = at_approval(openclaw="/stand-in/openclaw")
        approve_in_sandbox(sandbox, case)
        act = f"from runbook_lib.stages.execute import Case, act; act(Case({case.id!r}))"
        with subprocess.Popen([sys.executable, "-c", act], start_new_session=True) as acting:
            wait_until(lambda: (signals / "deleted").exists() or acting.poll() is not None, 600)
            os.killpg(acting.pid, signal.SIGKILL)
        assert status(box) == "exited" and not sandbox.config.exists()

        with monkeypatch.context() as patch, pytest.raises(RunbookError, match="is acting on this install"):
            patch.setattr("runbook_lib.stages.exclusion._LOCK_WAIT_SECONDS", 0)
            undo.revert(Case(case.id), "undo")
        (signals / "go").touch()
        assert wait_until(lambda: not case.host(case.read()).is_still_acting(), 600)
        undo.revert(Case(case.id), "undo")
        assert status(box) == "running" and not case.read().service_stopped
        assert contents(sandbox.workspaces["main"], sandbox.state / "credentials") == before
        assert json.loads(box.ask("exec", box.name, "cat", f"{STATE}/openclaw.json"))["gateway"]

        recreate(box, {STATE: sandbox.root / "cwd"})
        with pytest.raises(RunbookError, match="other mounts"):
            undo.revert(Case(case.id), "redo")


@pytest.mark.parametrize(
    ("signal_file", "failures"), [("go", set()), ("fail", {"reset_failed", "planned_not_removed"})]
)
def test_a_reset_that_exits_with_1_is_judged_by_the_disk(make_sandbox, contain, signal_file, failures):
    box = contain(sandbox := make_sandbox(agents=2))
    (with_stand_in(box) / signal_file).touch()
    box.ask("start", box.name)
    before = contents(*sandbox.workspaces.values())
    with inside(sandbox):
        case = at_approval(openclaw="/stand-in/openclaw", keep="config")
        approve_in_sandbox(sandbox, case)
        execute.act(case)
        assert {deviation.code for deviation in case.read().execution.deviations} == failures
        assert contents(*sandbox.workspaces.values()) == (before if failures else {})
        assert [folder.stat().st_uid for folder in sandbox.workspaces.values()] == [box.user[0]] * 2
        assert status(box) == "running"
        undo.revert(case, "undo")
    assert contents(*sandbox.workspaces.values()) == before


def test_a_command_that_times_out_takes_its_one_off_container_with_it(box):
    with inside(box.sandbox), pytest.raises(RunbookError, match="did not finish"):
        install = locate(os.environ)
        install.host.run(["sleep", "900"], install.environ, seconds=3, name="sleep")
    assert box.ask("ps", "--all", "--format", "{{.Names}}").split() == [box.name]


def test_a_container_that_removes_itself_is_stopped_only_through_its_unit(box):
    sandbox = box.sandbox
    recreate(box, box.mounts, "--rm")
    box.ask("start", box.name)
    assert active_service(locate(sandbox.env), []) is None

    # As Quadlet's unit does it: each start makes a new container.
    box.ask("stop", box.name)
    box.create(box.name, box.mounts, "--stop-signal=KILL", "--rm", "--label=PODMAN_SYSTEMD_UNIT=claw.service", **IDLE)
    made = json.loads(box.ask("inspect", box.name))[0]["Config"]["CreateCommand"]
    again = subprocess.list2cmdline(made[made.index("create") :])
    start, stop = f"podman {again} && podman start {box.name}", f"podman rm --force {box.name}"
    script = f'#!/bin/sh\ncase "$*" in *"start claw.service") {start} ;; *"stop claw.service") {stop} ;; esac\n'
    (sandbox.root / "programs/systemctl").write_text(script)
    box.ask("start", box.name)
    with inside(sandbox):
        assert active_service(install := locate(os.environ), [])
        assert stop_service(install) == ""
        assert box.ask("ps", "--quiet") == "" and not writers(install := locate(os.environ))
        assert install.workspaces == [sandbox.workspaces["main"]]
        assert start_service(install)
    assert box.ask("ps", "--all", "--format", "{{.Names}} {{.Status}}").split()[:2] == [box.name, "Up"]
    assert len(box.ask("ps", "--all", "--quiet").split()) == 1
