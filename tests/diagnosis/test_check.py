"""The command: its exits, that it changes nothing, and that it agrees with a running OpenClaw."""

import json
import os
import random
import shutil
import subprocess
import sys

import pytest

from runbook_lib.diagnosis import diagnose, fact_failures, index_faults
from runbook_lib.diagnosis.reach import provider_findings
from runbook_lib.openclaw.chats import sessions_of
from runbook_lib.openclaw.databases import holdings
from runbook_lib.openclaw.host import Host
from runbook_lib.openclaw.install import locate
from runbook_lib.openclaw.prompt import prompt_of
from runbook_lib.training import faults
from runbook_lib.training.faults import NEW_FACT, WRONG_FACT

HEALTHY = ([], "none", None)


def check(*args, env=None):
    command = [sys.executable, "-m", "runbook_lib", "check", *args]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def stamps(root):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in root.rglob("*")}


def test_no_install_is_bad_input():
    done = check("--json")
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (2, "no_install")


@pytest.mark.slow
def test_check_reports_in_both_forms_and_changes_nothing(sandbox):
    healthy = check("--json", env=sandbox.env)
    assert healthy.returncode == 0
    assert json.loads(healthy.stdout).items() >= {"layer": "none", "action": None, "findings": []}.items()
    faults.lose_chunks(sandbox)
    before = stamps(sandbox.root)
    as_json = check("--json", env=sandbox.env)
    plain = check("--fact", faults.NOTE_FACT, "--wrong-fact", WRONG_FACT, env=sandbox.env)
    assert stamps(sandbox.root) == before
    answer = json.loads(as_json.stdout)
    assert (as_json.returncode, answer["layer"], answer["action"]) == (3, "index", "reindex")
    assert answer["findings"][0]["paths"] == [str(sandbox.workspaces["main"] / faults.NOTE)]
    assert plain.returncode == 3 and "Index     no  <- the trail breaks here" in plain.stdout


GARBAGE = {
    "noise": lambda path, rng: path.write_bytes(rng.randbytes(3000)),
    "empty": lambda path, rng: path.touch(),
    "odd JSON": lambda path, rng: path.write_text('{"agents": [1], "a": {"updatedAt": "x", "sessionId": "\\u0000"}}'),
    "deep JSON": lambda path, rng: path.write_text("[" * 5000),
    "folder": lambda path, rng: path.mkdir(),
    "pipe": lambda path, rng: os.mkfifo(path),
    "link to itself": lambda path, rng: path.symlink_to(path.name),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", GARBAGE)
def test_garbage_in_any_file_gets_an_answer(sandbox, workspace, install, verdict, kind):
    rng, database, aside = random.Random(1), sandbox.agent_database("main"), sandbox.root / "aside"
    in_state = ("openclaw.json.bak", ".env", "logs/config-audit.jsonl", "agents/main/sessions/sessions.json")
    vital = [sandbox.config, workspace / "memory", workspace]
    others = [database, sandbox.state_database, database.with_name(f"{database.name}-wal")]
    others += [workspace / "MEMORY.md", workspace / "USER.md"]
    for path in (*vital, *others, *(sandbox.state / name for name in in_state)):
        path.parent.mkdir(exist_ok=True)
        if existed := path.exists():
            path.rename(aside)
        GARBAGE[kind](path, rng)
        codes, _, _ = verdict()
        assert codes or path not in vital, path
        assert fact_failures(install(), agent=None, fact=NEW_FACT, wrong_fact=WRONG_FACT)
        assert not sessions_of(install(), install().agents[0])
        shutil.rmtree(path) if kind == "folder" else path.unlink()
        if existed:
            aside.rename(path)


@pytest.mark.slow
def test_a_used_install_is_healthy_and_its_chats_are_read_as_openclaw_reads_them(sandbox, install, verdict, finding):
    def messages():
        return [(session.key, session.messages) for session in sessions_of(install(), install().agents[0])]

    with faults.editing_config(sandbox) as config:
        config["hooks"]["internal"]["entries"]["session-memory"]["enabled"] = False
    with sandbox.gateway():
        sandbox.chat("main", f"The {WRONG_FACT}. " + "So large a message is stored compressed. " * 200)
        assert verdict() == HEALTHY and messages() == [("agent:main:main", 2)]
        assert verdict(wrong_fact=WRONG_FACT) == (["wrong_fact_in_chat"], "session", "new_session")
        sandbox.chat("main", "/new")
        assert verdict(wrong_fact=WRONG_FACT) == HEALTHY and messages() == [("agent:main:main", 0)]
        assert finding("fact_only_in_chat", fact=WRONG_FACT).agent == "main"
        assert WRONG_FACT in finding("fact_left_chat", fact=WRONG_FACT).quotes[0]
        assert WRONG_FACT in finding("fact_near_match", fact="doormat greenhouse").quotes[0]

        faults.overfill_memory(sandbox)
        sandbox.chat("main", "Hello")
        sent = sandbox.model.requests[-1]["messages"][0]["content"]
        loaded = prompt_of(install(), install().agents[0])["MEMORY.md"]
        assert f"kept {len(loaded.head)}+{len(loaded.tail)} chars of {loaded.length}" in sent
        assert NEW_FACT not in sent and loaded.tail in sent
    assert holdings(sandbox.agent_database("main")).chats == install().dialect.chats_in_database


@pytest.mark.slow
def test_a_real_reindex_ends_the_findings_and_only_the_probe_sees_a_rejected_key(make_sandbox, toolchain):
    sandbox = make_sandbox(toolchain.version, agents=1)
    workspace = sandbox.workspaces["main"]
    (sandbox.home / "papers").mkdir()
    (sandbox.home / "papers/soil.md").write_text("Loam.\n")
    (workspace / "memory/odd.md").write_bytes(b"\xef\xbb\xbf\r\ncaf\xe9\r\n\r\n" + b"long line " * 900 + b"\n\n\n")
    (workspace / "memory/remark.md").write_text("<!-- importance: 3 -->\n")
    faults.overfill_memory(sandbox)
    remote = {"baseUrl": sandbox.model.url, "apiKey": "placeholder"}
    faults.set_search(sandbox, provider="openai", model="scripted", remote=remote, extraPaths=["~/papers"])
    install = locate(sandbox.env, sandbox.profile)
    assert {f.code for f in index_faults(install, install.agents[0])} == {"index_model_changed", "index_stale"}

    assert sandbox.openclaw("memory", "index", "--force").returncode == 0
    assert index_faults(install, install.agents[0]) == []
    assert [f.code for f in diagnose(install, fact=NEW_FACT).findings] == [
        "memory_over_allowance",
        "fact_cut_off",
        "fact_searchable",
    ]
    assert fact_failures(install, agent=None, fact="Loam", wrong_fact=None) == []

    sandbox.model.behaviour = "unauthorised"
    assert [f.code for f in provider_findings(install.on(Host({}, toolchain.openclaw)))] == ["search_key_rejected"]

    faults.set_search(sandbox, provider="nonesuch")
    [unknown] = provider_findings(install.reread().on(Host({}, toolchain.openclaw)))
    assert (unknown.code, "nonesuch" in unknown.detail) == ("search_provider_silent", True)
