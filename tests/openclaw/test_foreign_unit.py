"""A reset never stops the system-wide gateway of another install."""

import json
import os
from datetime import UTC, datetime

import pytest

from runbook_lib.actions.reach import known_failures
from runbook_lib.openclaw import gateway as service
from runbook_lib.openclaw.install import locate
from runbook_lib.openclaw.releases import TESTED

GATEWAY = "[Service]\nExecStart=/usr/bin/openclaw --profile other gateway run\n"


def systemctl(folder, enabled=True, state="active", pid=0):
    (folder / "systemctl").touch(mode=0o700)
    (folder / "systemctl").write_text(
        f"#!/bin/sh\ncase $1 in\nis-enabled) exit {int(not enabled)};;\n"
        f"show) echo MainPID={pid}; echo ActiveState={state};;\nesac\n"
    )


@pytest.fixture
def unit(tmp_path, monkeypatch):
    """Another profile's running unit, seen by root."""
    monkeypatch.setattr(service, "_SYSTEM_UNITS", [tmp_path])
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    systemctl(tmp_path)
    (path := tmp_path / "other.service").write_text(GATEWAY)
    return path


def work(home, version=None, **environ):
    return locate({"HOME": str(home), "PATH": str(home), **environ}, "work", version)


@pytest.mark.parametrize("version", TESTED)
@pytest.mark.parametrize(("scope", "refused"), [("config", False), ("config+creds+sessions", True), ("full", True)])
def test_a_reset_that_would_stop_it_is_refused(tmp_path, unit, version, scope, refused):
    failures = known_failures(work(tmp_path, version), scope, accepted=None)
    assert any(failure.code == "stops_another_gateway" for failure in failures) == refused


@pytest.mark.parametrize(
    ("text", "taken"),
    [
        ('ExecStart=/usr/bin/node /opt/OpenClaw/index.js \\\n  "gateway"\n', True),
        ("Environment=OPENCLAW_SERVICE_MARKER=openclaw OPENCLAW_SERVICE_KIND=gateway\nExecStart=/bin/start\n", True),
        ("After=openclaw-gateway.service\nExecStart=/usr/bin/openclaw node run\n", False),
        ("ExecStart=/usr/bin/watch openclaw-gateway\n", False),
        ("# ExecStart=/usr/bin/openclaw gateway\n", False),
        ("ExecStart=/usr/bin/clawdbot gateway\n", False),
    ],
)
def test_a_unit_is_taken_for_a_gateway_by_its_marks_or_its_command(tmp_path, unit, text, taken):
    unit.write_text(text)
    assert service.foreign_unit(work(tmp_path)) == (unit if taken else None)


@pytest.mark.parametrize("folder", [".", ".config/systemd/user"])
def test_a_profile_with_its_own_unit_leaves_others_alone(tmp_path, unit, folder):
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (tmp_path / folder / "openclaw-gateway-work.service").touch()
    assert service.foreign_unit(work(tmp_path)) is None


@pytest.mark.parametrize("answers", [{"enabled": False}, {"state": "inactive"}])
def test_a_disabled_or_stopped_unit_is_not_in_the_way(tmp_path, unit, answers):
    systemctl(tmp_path, **answers)
    assert service.foreign_unit(work(tmp_path)) is None


def test_only_root_outside_nix_mode_would_stop_it(tmp_path, unit, monkeypatch):
    assert service.foreign_unit(work(tmp_path, OPENCLAW_NIX_MODE="1")) is None
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert service.foreign_unit(work(tmp_path)) is None


def test_a_unit_of_any_name_that_runs_this_install_is_its_own(tmp_path, unit):
    systemctl(tmp_path, pid=os.getpid())
    install = work(tmp_path)
    assert service.foreign_unit(install) == unit
    (locks := install.state / "tmp/openclaw").mkdir(parents=True)
    (locks / "gateway.0.lock").write_text(json.dumps({"pid": os.getpid(), "createdAt": datetime.now(UTC).isoformat()}))
    assert service.foreign_unit(install) is None


def test_a_drill_does_not_see_the_unit(sandbox, unit):
    assert service.foreign_unit(locate(sandbox.env, sandbox.profile)) is None
