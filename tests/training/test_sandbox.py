import json
import shutil
import sqlite3
from contextlib import closing

import psutil
import pytest

from runbook_lib.errors import UsageError
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.training.sandbox import MARKER, Sandbox
from runbook_lib.training.toolchain import Toolchain, cache_folder

TASK = 'Look this up and write it down.\nTASK query="compost delivery" out=found.txt'
FACT = "- The compost delivery comes on Thursdays.\n"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def recorded(path):
    """A database's rows, without the leftovers in its free space; any other file's text."""
    if path.suffix != ".sqlite" or path.parent.name != "state":
        return path.read_text("latin-1")
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
        assert database.execute("PRAGMA quick_check").fetchall() == [("ok",)]
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []
        return "\n".join(database.iterdump())


def test_a_copy_holds_no_trace_of_its_template_and_shares_nothing_with_another(sandbox, make_sandbox):
    other = make_sandbox(sandbox.toolchain.version, agents=2)
    traces = [str(cache_folder() / "templates"), other.profile, other.gateway_token]
    for marker in cache_folder().glob(f"templates/*/{MARKER}"):
        template = json.loads(marker.read_bytes())
        traces += [template["profile"], template["gateway_token"]]
    texts = {path: recorded(path) for path in contents(sandbox.home)}
    assert [(path, trace) for path, text in texts.items() for trace in traces if trace in text] == []
    gateway = json.loads(sandbox.config.read_bytes())["gateway"]
    assert (gateway["port"], gateway["auth"]["token"]) == (sandbox.gateway_port, sandbox.gateway_token)
    assert Sandbox.open(sandbox.root).env == sandbox.env


def test_a_copy_does_a_task_and_its_full_reset_stays_inside_it(sandbox):
    templates = cache_folder().glob(f"templates/{sandbox.toolchain.version}-2-*/home")
    before = {home: contents(home) for home in templates}
    sandbox.chat("main", TASK)
    assert (sandbox.workspaces["main"] / "found.txt").read_text() == FACT

    assert sandbox.openclaw("reset", "--scope", "full", "--yes", "--non-interactive").returncode == 0
    assert not sandbox.state.exists()
    assert not sandbox.workspaces["research"].exists()
    assert before
    assert {home: contents(home) for home in before} == before


def test_a_reset_asks_the_sandboxs_own_systemctl_and_stops_nothing(make_sandbox):
    """A user's unit stands in for a system-wide one, which 2026.7 would stop whatever the profile."""
    sandbox = make_sandbox(TESTED[-1])
    (units := sandbox.home / ".config/systemd/user").mkdir(parents=True)
    (units / f"openclaw-gateway-{sandbox.profile}.service").touch()
    systemctl, orders = sandbox.root / "programs/systemctl", sandbox.root / "orders"
    systemctl.write_text(systemctl.read_text().replace("\n", f'\necho "$@" >>{orders}\n', 1))
    assert sandbox.openclaw("reset", "--scope", "full", "--yes", "--non-interactive").returncode == 0
    assert "is-enabled" in orders.read_text() and "stop" not in orders.read_text()


def test_openclaw_misses_a_copied_workspace_as_it_would_its_own(sandbox):
    shutil.rmtree(sandbox.workspaces["research"])
    turn = sandbox.openclaw("agent", "--local", "--agent", "research", "--message", "Hello")
    assert "appears to have disappeared" in turn.stdout + turn.stderr


def test_the_gateway_takes_turns_and_is_gone_afterwards(sandbox):
    with sandbox.gateway() as process:
        reply = json.loads(sandbox.chat("research", "Hello").stdout)
    assert reply["result"]["payloads"][0]["text"] == "OK"
    assert not psutil.pid_exists(process.pid)


def test_a_moved_sandbox_is_refused_and_a_removed_one_leaves_nothing(make_sandbox, tmp_path):
    sandbox = make_sandbox(TESTED[0], agents=2)
    shutil.copy(sandbox.root / MARKER, tmp_path)
    with pytest.raises(UsageError):
        Sandbox.open(tmp_path)
    sandbox.remove()
    assert not sandbox.root.exists()
    assert not sandbox.temp.exists()
    assert (cache_folder() / "node-compile-cache").is_dir()


def test_a_folder_with_other_files_never_becomes_a_sandbox(tmp_path):
    (tmp_path / "notes.md").write_text("mine")
    with pytest.raises(UsageError):
        Sandbox.open(tmp_path)
    with pytest.raises(UsageError):
        Sandbox.create(Toolchain(TESTED[0], tmp_path / "openclaw", tmp_path / "node"), tmp_path)
    assert contents(tmp_path) == {tmp_path / "notes.md": b"mine"}
