"""Paths by OpenClaw's rules, from files alone."""

import json
import os

import pytest

from runbook_lib.errors import UsageError
from runbook_lib.openclaw import gateway as service
from runbook_lib.openclaw.archives import known_to_skip
from runbook_lib.openclaw.host import Host
from runbook_lib.openclaw.install import locate, require_install
from runbook_lib.openclaw.new_chat import hook_seconds
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.openclaw.reset import doomed_paths
from runbook_lib.paths import route
from tests.situations.catalogue import ODD, SITUATIONS
from tests.situations.trees import ROOT

NEW, OLD = TESTED


def located(name, root, version=NEW):
    situation = SITUATIONS[name]
    situation.build(root)
    environ = {key: value.replace(ROOT, str(root)) for key, value in situation.env.items()}
    return locate({"HOME": str(root / situation.home), **environ}, situation.profile, version)


@pytest.mark.parametrize(
    ("name", "version", "state_config_credentials_workspaces"),
    [
        ("minimal", NEW, ".openclaw|.openclaw/openclaw.json|.openclaw/credentials|.openclaw/workspace"),
        ("moved_by_variables", NEW, "oc/.openclaw|etc/claw.json|secrets|ws"),
        ("dotenv_paths", OLD, ".openclaw|.openclaw/openclaw.json|secrets|ws"),
        ("legacy_clawdbot", NEW, ".clawdbot|.clawdbot/clawdbot.json|.clawdbot/credentials|clawd"),
        ("legacy_beside_new", NEW, ".openclaw|.clawdbot/clawdbot.json|.openclaw/credentials|clawd"),
        ("state_dir_env", NEW, "scratch|scratch/openclaw.json|scratch/credentials|scratch/workspace"),
        ("state_dir_env", OLD, "scratch|scratch/openclaw.json|scratch/credentials|.openclaw/workspace"),
    ],
)
def test_variables_and_old_names_move_the_install(tmp_path, name, version, state_config_credentials_workspaces):
    found = [
        os.path.relpath(doomed.path, tmp_path) for doomed in doomed_paths(located(name, tmp_path, version), "full")
    ]
    assert found == state_config_credentials_workspaces.split("|")


@pytest.mark.parametrize(
    ("name", "version", "workspaces", "doubt"),
    [
        ("profile_flag", NEW, [".openclaw-work/workspace"], None),
        ("profile_flag", OLD, [".openclaw/workspace-work"], None),
        ("agents_list", OLD, [".openclaw/workspace", "work-ws", ".openclaw/workspace-kid"], None),
        ("agents_entries", NEW, [".openclaw/workspace", "work-ws", ".openclaw/workspace-kid"], None),
        ("workspace_inside_another", NEW, ["ws", "ws/work"], None),
        ("config_json5_include", NEW, ["ws"], None),
        ("workspace_odd_path", NEW, [ODD], None),
        ("config_invalid", NEW, ["ws"], None),
        ("config_truncated", NEW, ["ws"], "guessed"),
        ("config_missing", NEW, ["ws"], "guessed"),
        ("workspace_relative", NEW, ["notes"], "relative"),
        ("config_env_unset", NEW, ["${NOTES}"], "unset_variable"),
    ],
)
def test_workspaces_are_found_even_from_a_broken_config(tmp_path, name, version, workspaces, doubt):
    install = located(name, tmp_path, version)
    assert install.workspaces == [tmp_path / workspace for workspace in workspaces]
    assert {agent.doubt for agent in install.agents} == {doubt}


@pytest.mark.parametrize("blank", ["", "  ", "undefined", "null"])
def test_a_blank_variable_is_unset(tmp_path, blank):
    assert locate({"HOME": str(tmp_path), "OPENCLAW_HOME": blank}).state == tmp_path / ".openclaw"


@pytest.mark.parametrize(("profile", "code"), [(None, "no_install"), ("../other", "bad_profile")])
def test_no_install_and_a_bad_profile_are_refused(tmp_path, profile, code):
    with pytest.raises(UsageError) as refusal:
        require_install({"HOME": str(tmp_path)}, profile)
    assert refusal.value.code == code


def test_a_route_names_every_link_on_the_way_and_ends_in_a_loop(tmp_path):
    SITUATIONS["link_chains"].build(tmp_path)
    steps = [os.path.relpath(step, tmp_path) for step in route(tmp_path / "user/ws")]
    assert steps == ["user", "disk/ws", "hop", "user", "disk/.openclaw/notes"]
    (tmp_path / "loop").symlink_to("loop")
    assert set(route(tmp_path / "loop")[:-1]) == {str(tmp_path / "loop")}


def test_a_blank_profile_is_the_default_one(tmp_path):
    assert locate({"HOME": str(tmp_path), "OPENCLAW_PROFILE": " "}).workspaces == [tmp_path / ".openclaw/workspace"]


@pytest.mark.parametrize(
    ("given", "used"), [("Work-", "work-"), ("-work", "work"), ("My Work!", "my-work"), ("?", "main")]
)
def test_an_agents_id_is_changed_only_if_openclaw_would_change_it(tmp_path, given, used):
    (tmp_path / "openclaw.json").write_text(json.dumps({"agents": {"list": [{"id": given}]}}))
    assert locate({"HOME": str(tmp_path), "OPENCLAW_STATE_DIR": str(tmp_path)}).agents[0].id == used


@pytest.mark.parametrize(
    ("variables", "files", "winner"),
    [
        ({}, [".config/openclaw/gateway.env", ".openclaw/.env"], ".openclaw/.env"),
        ({}, [".config/openclaw/gateway.env", ".clawdbot/clawdbot.json"], ".config/openclaw/gateway.env"),
        ({"OPENCLAW_STATE_DIR": "~/other"}, [".config/openclaw/gateway.env"], None),
        ({"OPENCLAW_CONFIG_PATH": "~/etc/claw.json"}, ["etc/.env"], "etc/.env"),
        ({"OPENCLAW_CONFIG_PATH": "~/etc/claw.json"}, ["etc/.env", ".openclaw/.env"], ".openclaw/.env"),
        ({"OPENCLAW_CONFIG_PATH": "~/etc/claw.json", "OPENCLAW_STATE_DIR": "~/other"}, ["etc/.env"], None),
    ],
)
def test_variables_come_from_the_files_that_openclaw_reads(tmp_path, variables, files, winner):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"SOURCE={name}\n")
    assert locate({"HOME": str(tmp_path), **variables}).environ.get("SOURCE") == winner


def test_another_profile_does_not_inherit_the_service_of_the_shell(tmp_path):
    names = {"OPENCLAW_SYSTEMD_UNIT": "openclaw-gateway.service", "OPENCLAW_LAUNCHD_LABEL": "ai.openclaw.gateway"}
    assert not names.keys() & locate({"HOME": str(tmp_path), **names}, "work").environ.keys()
    assert (
        locate({"HOME": str(tmp_path), "OPENCLAW_SYSTEMD_UNIT": "own"}, "work").environ["OPENCLAW_SYSTEMD_UNIT"]
        == "own"
    )


@pytest.mark.parametrize(
    "place", ["system/openclaw-gateway-work.service", "Library/LaunchAgents/ai.openclaw.work.plist"]
)
def test_a_service_between_two_starts_is_found_by_its_file(tmp_path, monkeypatch, place):
    monkeypatch.setattr(service, "_SYSTEM_UNITS", [tmp_path / "system"])
    status = {"service": {"loaded": True, "runtime": {"status": "stopped", "subState": "auto-restart"}}}
    (program := tmp_path / "openclaw").touch(mode=0o700)
    program.write_text(f"#!/bin/sh\necho '{json.dumps(status)}'\n")
    openclaw = locate({"HOME": str(tmp_path)}, "work").on(Host({}, program))
    assert service.active_service(openclaw, []) is None
    (tmp_path / place).parent.mkdir(parents=True)
    (tmp_path / place).touch()
    assert service.active_service(openclaw, []) == set()


@pytest.mark.parametrize(
    ("internal", "awaited"),
    [
        ({}, False),
        ({"entries": {"session-memory": {}}}, True),
        ({"load": {"extraDirs": ["~/hooks"]}}, True),
        ({"entries": {"boot-md": {"enabled": True}}}, False),
        ({"enabled": True, "entries": {"session-memory": {"enabled": False}}}, False),
        ({"enabled": False, "entries": {"session-memory": {"enabled": True}}}, False),
    ],
)
def test_the_hook_that_copies_a_chat_is_awaited_whenever_it_is_loaded(tmp_path, internal, awaited):
    (tmp_path / "openclaw.json").write_text(json.dumps({"hooks": {"internal": internal}}))
    assert bool(hook_seconds(locate({"HOME": str(tmp_path), "OPENCLAW_STATE_DIR": str(tmp_path)}))) is awaited


def test_the_files_that_openclaws_backup_leaves_out_are_known_beforehand(tmp_path):
    install = locate({"HOME": str(tmp_path)})
    skipped = ["sessions/a.jsonl", "agents/main/sessions/a.log", "cron/runs/a.log", "delivery-queue/failed/a.json"]
    kept = ["agents/main/sessions/sessions.json", "delivery-queue/photo.jpg", "workspace/a.log"]
    paths = [str(install.state.resolve() / name) for name in skipped + kept]
    assert known_to_skip(install, paths) == paths[: len(skipped)]
