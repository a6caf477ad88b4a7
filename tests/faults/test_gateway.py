"""Real gateways: in the foreground, and behind a stand-in for the service manager."""

import contextlib
import json
import shutil
import time
from pathlib import Path

import psutil
import pytest

from runbook_lib.openclaw.gateway import is_ready
from runbook_lib.openclaw.releases import TESTED
from tests.faults.steps import finish, kill_at

pytestmark = pytest.mark.real


class Service:
    def __init__(self, rig):
        self.rig = rig
        shutil.copy(Path(__file__).with_name("service.py"), rig.bin)

    def order(self, *words):
        self.rig.call(self.rig.bin / "openclaw", "--profile", self.rig.sandbox.profile, "gateway", *words)

    @property
    def process(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(int((self.rig.bin / "service.pid").read_text()))
            return process if process.status() != psutil.STATUS_ZOMBIE else None
        return None

    def wait_until_ready(self):
        while not is_ready(self.rig.sandbox.gateway_port):
            assert self.process, (self.rig.bin / "service.log").read_text()
            time.sleep(0.1)


@pytest.fixture
def service(rig):
    service = Service(rig)
    service.order("start")
    try:
        service.wait_until_ready()
        yield service
    finally:
        if process := service.process:
            for member in (*process.children(recursive=True), process):
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()


@pytest.mark.parametrize("rig", TESTED, indirect=True)
def test_a_foreground_gateway_blocks_the_reset_is_never_killed_and_the_next_step_works(rig):
    with rig.sandbox.gateway() as gateway:
        assert rig.act() == "reset_plan_blocked"  # started after the approval
        assert finish(rig, "resume") is None  # running when the plan is made
        blocked = rig.assess()
        assert (blocked.state, blocked.reasons[0]) == ("reset_plan_blocked", "gateway_running")
        assert f"runbook resume {rig.id}" in blocked.next
        assert gateway.poll() is None
        assert rig.resets() == []
    assert finish(rig, "02_plan") is None
    assert rig.act() == ""
    assert rig.differences(kept_only=True) == []
    assert rig.resets() == ["whole"]


@pytest.mark.parametrize("rig", TESTED, indirect=True)
def test_a_service_is_stopped_and_put_back_and_verification_goes_through_it(rig, service):
    first = service.process
    assert rig.runbook("resume", rig.id)["state"] == "verified_reset"
    assert rig.record()["verification"]["through"] == "gateway"
    assert service.process not in (None, first)
    assert rig.resets() == ["whole"]

    (rig.bin / "openclaw").unlink()  # nothing can stop the service now
    assert rig.undo()["error"]["code"] == "gateway_running"
    assert rig.deleting()


@pytest.mark.parametrize("rig", TESTED[-1:], indirect=True)
def test_a_service_is_put_back_after_a_kill_and_after_a_failure(rig, service):
    (refusal := rig.bin / "refuses-stop").touch()
    assert rig.act() == "service_not_stopped"
    assert service.process and not rig.record()["service_stopped"]
    refusal.unlink()

    assert kill_at(rig, "resume", lambda step: step.path == "reset --dry-run")
    assert not service.process
    assert rig.undo()["done"]
    assert service.process and not rig.record()["service_stopped"]

    # As after a crash and a reboot: the record says that we stopped it, and it runs.
    rig.record_file().write_text(json.dumps(rig.record() | {"service_stopped": True}))
    second = service.process
    with rig.sandbox.config.open("a") as config:
        config.write("// edited\n")
    assert rig.act() == "approval_required"
    assert service.process not in (None, second)
    assert not rig.record()["service_stopped"]
    assert rig.resets() == []
