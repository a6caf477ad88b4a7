"""A sample of the situations with the real CLI. `make situations` runs them all."""

import os
import shutil

import pytest

from runbook_lib.openclaw.releases import TESTED
from tests.situations.catalogue import SITUATIONS
from tests.situations.recordings import load, record
from tests.situations.world import bound_by_permissions, entered

NEW, OLD = TESTED


@pytest.mark.parametrize(
    ("name", "toolchain"),
    [
        ("state_symlink", NEW),
        ("agents_empty_list", NEW),
        ("workspace_is_home", NEW),
        ("agents_dir_symlink", NEW),
        ("logs_and_queues", OLD),
    ],
    indirect=["toolchain"],
)
def test_the_real_cli_does_as_recorded_and_nothing_is_lost(name, toolchain):
    measured, recorded = bound_by_permissions(record, name, toolchain), load(toolchain.version)[name]
    ours = measured["ours"]
    assert (ours["ending"], ours["faults"], ours["exact"]) == (SITUATIONS[name].ending(toolchain.version), [], True)
    assert measured["cli"] == recorded["cli"]


@pytest.mark.parametrize("toolchain", [NEW], indirect=True)
def test_no_service_manager_is_within_reach(toolchain, monkeypatch):
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", "the developer's")
    with entered(SITUATIONS["minimal"], toolchain) as world:
        assert not any(map(shutil.which, ("systemctl", "busctl", "launchctl", "sudo")))
        assert str(world.root.parent) in os.environ["DBUS_SESSION_BUS_ADDRESS"]
