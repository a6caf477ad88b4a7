"""Root at work on another user's install."""

import os
import subprocess

import pytest

from runbook_lib.training import faults
from tests.command import ask

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can work on another user's install")
OWNER = 4321


def of_others(sandbox):
    return [
        str(path) for path in sandbox.home.rglob("*") if (path.lstat().st_uid, path.lstat().st_gid) != (OWNER, OWNER)
    ]


def test_after_a_full_reset_and_its_undo_everything_is_the_owners(toolchain, make_sandbox):
    sandbox = make_sandbox(toolchain.version)
    faults.ruin_agent_databases(sandbox)
    subprocess.run(["chown", "-hR", f"{OWNER}:{OWNER}", sandbox.home], check=True)

    incident = ask(sandbox, "run", "--action", "full", code=3)["incident"]
    assert of_others(sandbox) == []
    ask(sandbox, "approve", incident, "--by", "operator", "--confirm", "full", code=0)
    assert ask(sandbox, "resume", incident, code=0)["state"] == "verified_reset"
    assert sandbox.agent_database("main").exists()
    assert of_others(sandbox) == []
    ask(sandbox, "undo", incident, "--yes", code=0)
    assert of_others(sandbox) == []
