"""Healthy files that the agent is not given, cannot search or cannot save to."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from runbook_lib.diagnosis import diagnose, fact_failures
from runbook_lib.errors import UsageError
from runbook_lib.openclaw.config import put
from runbook_lib.openclaw.host import Host
from runbook_lib.openclaw.install import locate
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.training import faults
from runbook_lib.training.faults import MEMORY_FACT, NEW_FACT, NOTE_FACT
from tests.conftest import obtain_as_user
from tools.differential import record, report

NEW, OLD = TESTED
HEALTHY = ([], "none", None)
SANDBOX = {"agents.defaults.sandbox.mode": "all"}
LIMITS = [
    ({"tools.allow": ["read", "write", "web_fetch"]}, NOTE_FACT, "search_tool_denied"),
    ({"tools.deny": ["browser", "group:memory"]}, NOTE_FACT, "search_tool_denied"),
    ({"tools.profile": "messaging"}, NOTE_FACT, "search_tool_denied"),
    (SANDBOX, NOTE_FACT, "search_tool_denied"),
    ({"plugins.deny": ["memory-core"]}, NOTE_FACT, "search_off"),
    ({"plugins.slots.memory": "none"}, NOTE_FACT, "search_off"),
    ({"agents.defaults.contextInjection": "never"}, MEMORY_FACT, "prompt_switched_off"),
    ({"tools.deny": ["write", "edit", "apply_patch", "exec", "process"]}, NEW_FACT, "save_tools_denied"),
    (SANDBOX, NEW_FACT, "sandbox_cannot_save"),
]
PLUGIN = """
const runtime = {getMemorySearchManager: async () => ({manager: null}), resolveMemoryBackendConfig: () => ({})};
export default {id: "recall", kind: "memory", register: api => api.registerMemoryCapability({runtime})};
"""
HOOK = """
export default ({context}) => {
  context.bootstrapFiles = context.bootstrapFiles.filter(file => file.name != "MEMORY.md");
};
"""


def configure(sandbox, settings):
    with faults.editing_config(sandbox) as config:
        for key, value in settings.items():
            put(config, key, value)


def codes(install, **options):
    return {finding.code for finding in diagnose(install(), **options).findings}


@pytest.mark.parametrize(("settings", "fact", "code"), LIMITS)
def test_a_limit_is_a_notice_until_it_is_the_cause_and_its_setting_lifts_it(
    sandbox, install, verdict, settings, fact, code
):
    configure(sandbox, settings)
    assert verdict() == HEALTHY and code in codes(install)
    assert verdict(fact=fact, agent="main") == ([code], "config", "repair_config")
    cause = diagnose(install(), fact=fact, agent="main").findings[0]
    key, _, value = cause.setting.partition("=")
    configure(sandbox, {key: json.loads(value)})
    assert code not in codes(install, fact=fact)


def test_the_setting_is_the_agents_own_where_that_is_what_denies(sandbox, finding):
    with faults.editing_config(sandbox) as config:
        roster = config["agents"]
        entry = roster["list"][1] if "list" in roster else roster["entries"]["research"]
        entry["tools"] = {"deny": ["browser", "memory_*"]}
    place = "agents.list[1]" if "list" in roster else "agents.entries.research"
    assert finding("search_tool_denied").setting == f'{place}.tools.deny=["browser"]'


def test_a_job_must_search_for_what_a_chat_is_given(install, verdict, finding):
    job = {"fact": MEMORY_FACT, "session": "agent:main:cron:digest"}
    assert codes(install, **job) == {"fact_searchable", "session_gets_no_file"} and verdict(**job) == HEALTHY
    assert "A scheduled job is not given it" in finding("fact_loaded", fact=MEMORY_FACT).detail
    assert not fact_failures(install(), agent=None, wrong_fact=None, **job)


@pytest.mark.parametrize("options", [{"session": " "}, {"session": "agent:main:main", "agent": "research"}])
def test_a_session_that_cannot_be_meant_is_refused(install, options):
    with pytest.raises(UsageError, match="session"):
        diagnose(install(), **options)


def test_a_local_provider_needs_its_plugin(sandbox, install):
    faults.set_search(sandbox, provider="local")
    assert "search_runtime_missing" in codes(install)
    (sandbox.state / "extensions/llama-cpp").mkdir(parents=True)
    assert "search_runtime_missing" not in codes(install)


@pytest.mark.parametrize("toolchain", [OLD], indirect=True)
def test_qmd_answers_no_channel_and_is_otherwise_unknown(sandbox, verdict):
    configure(sandbox, {"memory.backend": "qmd"})
    assert verdict(fact=NOTE_FACT, session="agent:main:discord:channel:1")[0][0] == "search_scope_denied"
    assert verdict(fact=NOTE_FACT) == (["memory_plugin"], None, None)


def test_files_of_the_other_release_are_the_only_finding(sandbox, toolchain):
    other = OLD if toolchain.version == NEW else NEW
    host = Host(sandbox.env, obtain_as_user(other).openclaw)
    for version in TESTED:
        [finding] = diagnose(locate(sandbox.env, sandbox.profile, version).on(host), fact=NOTE_FACT).findings
        assert finding.code == ("upgrade_unfinished" if other == NEW else "release_too_old")


@pytest.mark.skipif(os.geteuid(), reason="only root can give files away")
def test_a_workspace_that_the_owner_of_the_install_cannot_write_is_a_fault(sandbox, workspace, verdict, finding):
    for path in sandbox.home.rglob("*"):
        os.lchown(path, 1234, 1234)
    assert verdict() == HEALTHY
    (workspace / "MEMORY.md").chmod(0o444)
    assert verdict() == HEALTHY and verdict(fact=NEW_FACT)[0] == ["memory_read_only"]
    os.chown(workspace / "MEMORY.md", 4321, 4321)
    assert finding("workspace_not_owned").detail.startswith(f"chown -R 1234 {workspace}\n")


@pytest.mark.slow
@pytest.mark.parametrize("toolchain", [NEW], indirect=True)
def test_only_a_real_turn_shows_that_a_plugin_has_the_memory_files_withheld(make_sandbox, toolchain):
    sandbox = make_sandbox(toolchain.version, agents=1)
    (plugin := sandbox.state / "extensions/recall").mkdir(parents=True)
    manifest = {"id": "recall", "kind": "memory", "configSchema": {"type": "object"}}
    (plugin / "openclaw.plugin.json").write_text(json.dumps(manifest))
    (plugin / "package.json").write_text(
        '{"name": "recall", "type": "module", "openclaw": {"extensions": ["./index.js"]}}'
    )
    (plugin / "index.js").write_text(PLUGIN)
    configure(sandbox, {"plugins.slots.memory": "recall", "plugins.entries.recall.enabled": True})

    def faults_found():
        findings = diagnose(locate(sandbox.env, sandbox.profile), fact=MEMORY_FACT).findings
        assert "fact_loaded" not in {finding.code for finding in findings}
        return [finding.code for finding in findings if finding.severity == "fault"]

    assert faults_found() == ["memory_plugin"]
    sandbox.chat("main", "Hello")
    assert MEMORY_FACT not in json.dumps(sandbox.model.requests[-1])
    assert faults_found()[0] == "memory_plugin_withholds"


class OnQuota(BaseHTTPRequestHandler):
    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        spent = {"error": {"code": "insufficient_quota"}}
        self.send_response(402 if self.server.is_spent else 200)
        self.end_headers()
        self.wfile.write(
            json.dumps(spent if self.server.is_spent else {"data": [{"embedding": [1]} for _ in texts]}).encode()
        )


@pytest.mark.slow
@pytest.mark.parametrize("toolchain", [OLD], indirect=True)
def test_a_hook_and_a_spent_quota_are_seen_in_the_record_of_a_turn_while_that_is_current(make_sandbox, toolchain):
    sandbox = make_sandbox(toolchain.version, agents=1)
    (hook := sandbox.state / "hooks/trim").mkdir(parents=True)
    events = '{"openclaw": {"events": ["agent:bootstrap"]}}'
    (hook / "HOOK.md").write_text(f"---\nname: trim\ndescription: Trims the prompt\nmetadata: {events}\n---\n")
    (hook / "handler.js").write_text(HOOK)
    configure(sandbox, {"hooks.internal.enabled": True, "hooks.internal.entries.trim.enabled": True})
    sandbox.agent_database("main").unlink()
    with ThreadingHTTPServer(("127.0.0.1", 0), OnQuota) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        remote = {"baseUrl": f"http://127.0.0.1:{provider.server_port}/v1", "apiKey": "placeholder"}
        faults.set_search(sandbox, provider="openai", model="small", remote=remote)
        with sandbox.gateway():
            for provider.is_spent in (False, True):
                sandbox.chat("main", 'TASK query="compost" out=found.txt')
        provider.shutdown()

    def faults_found():
        findings = diagnose(locate(sandbox.env, sandbox.profile)).findings
        return [finding.code for finding in findings if finding.severity == "fault"]

    assert MEMORY_FACT not in str(sandbox.model.requests[-1]["messages"][0])
    assert faults_found() == ["search_quota_spent", "prompt_unexplained"]
    (sandbox.workspaces["main"] / "MEMORY.md").touch()
    assert faults_found() == ["search_quota_spent"]
    sandbox.config.touch()
    assert faults_found() == []


@pytest.mark.slow
def test_check_agrees_with_real_turns_on_a_few_random_draws(toolchain, tmp_path):
    record(tmp_path, seed=100 + TESTED.index(toolchain.version), agents=1, turns=2)
    outcomes = report(tmp_path)
    assert outcomes["agreed"] + outcomes["timed out"] == 2
