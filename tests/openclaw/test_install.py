"""Paths by OpenClaw's rules, from files alone."""

import os

import pytest

from runbook_lib.errors import UsageError
from runbook_lib.links import route
from runbook_lib.openclaw.install import locate, require_install
from runbook_lib.openclaw.reset import doomed_paths
from runbook_lib.openclaw.versions import TESTED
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
