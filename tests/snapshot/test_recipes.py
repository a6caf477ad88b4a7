"""The manual's lines for a timer and for restic, run as they are printed."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.peers import restic
from runbook_lib import snapshot
from runbook_lib.places import runbook_home
from tests.command import contents
from tests.incidents import bare_install

pytestmark = pytest.mark.slow
MANUAL = (Path(__file__).parents[2] / "docs/backups.md").read_text()


def blocks_under(heading):
    return re.findall(r"```\w+\n(.*?)```", MANUAL.split(f"## {heading}\n")[1].split("\n## ")[0], re.DOTALL)


def shell(script, *programs):
    """With as bare an environment as cron gives."""
    path = os.pathsep.join([*(os.path.dirname(program) for program in (sys.executable, *programs)), os.defpath])
    env = {"PATH": path, "HOME": os.environ["HOME"], "RUNBOOK_HOME": os.environ["RUNBOOK_HOME"]}
    done = subprocess.run(["sh", "-ec", script], env=env, cwd=env["HOME"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_the_timer_keeps_each_version_of_the_notes_and_sends_no_mail():
    note = bare_install() / "workspace/MEMORY.md"
    hourly, nightly = (line.split(maxsplit=5)[5] for line in blocks_under("On a timer")[0].splitlines()[1:])
    for text in ("one", "two"):
        note.write_text(text)
        assert shell(hourly) + shell(hourly) == ""
    assert shell(nightly) == ""
    taken = [snapshot.verify(row.archive) for row in snapshot.list_archives(runbook_home() / "snapshots")]
    versions = [(one.label, snapshot.read_file(one, str(note))) for one in taken]
    assert versions == [("memory", b"one"), ("memory", b"two"), ("whole", b"two")]


def test_restic_carries_an_install_through_the_loss_of_its_home(tmp_path):
    state, (program,) = bare_install(), shlex.split(restic())
    before = contents(state)
    upload, recover = blocks_under("Off this machine")
    upload = upload.replace("sftp:user@host:/backups/openclaw", str(tmp_path / "far"))
    variables = upload.splitlines()[0]
    shell(f"echo secret >~/.restic-password; {variables}; restic init\n{upload}", program)
    shutil.rmtree(state.parent)
    state.parent.mkdir()
    shell(f"echo secret >~/.restic-password; {variables}\n{recover}", program)
    assert contents(state) == before
