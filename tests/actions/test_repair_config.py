import json
import os
import shutil

import pytest

from runbook_lib.actions.repair_config import mending
from runbook_lib.openclaw.config_text import Setting
from runbook_lib.openclaw.host import Host
from runbook_lib.openclaw.install import require_install
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.openclaw.search import search_of
from runbook_lib.openclaw.trial import verdict_on
from runbook_lib.stages import undo, verify
from runbook_lib.training import faults
from runbook_lib.training.drills import take_snapshot
from tests.incidents import unmet


@pytest.mark.parametrize("damage", [faults.cut_config_short, faults.delete_config, faults.swap_config])
def test_the_last_good_copy_comes_back_and_undo_returns_the_damage(each_desk, damage):
    config = each_desk.sandbox.config
    whole = config.read_bytes()
    damage(each_desk.sandbox)
    damaged = config.exists() and config.read_bytes()
    case = each_desk.repaired()
    assert config.read_bytes() == whole
    assert not unmet(case)
    assert each_desk.sandbox.gateway_token not in case.read().planned.diff
    assert "drill-placeholder-key" not in case.read().planned.diff
    undo.revert(case, "undo")
    assert (config.exists() and config.read_bytes()) == damaged
    assert unmet(case)


def test_a_newer_copy_that_openclaw_refuses_is_passed_over(desk):
    config = desk.sandbox.config
    whole = config.read_text()
    faults.cut_config_short(desk.sandbox)
    config.with_name("openclaw.json.clobbered.1").write_text(whole.replace('"bind"', '"nonsense": 1, "bind"'))
    desk.repaired()
    assert config.read_text() == whole


def test_one_refused_key_goes_and_comments_and_later_settings_stay(desk, monkeypatch):
    config = desk.sandbox.config
    monkeypatch.setenv("OPENCLAW_CONFIG_PATH", str(config))
    mended = "// mine\n" + config.read_text().replace('"full"', '"coding" /* later */')
    config.write_text(mended.replace('"bind"', 'nonsense: 1,\n    "bind"'))
    desk.repaired()
    assert config.read_text() == mended


@pytest.mark.parametrize("version", TESTED)
@pytest.mark.parametrize("agents", [1, 2])
def test_a_misplaced_workspace_is_pointed_at_again(open_desk, version, agents):
    desk = open_desk(version, agents)
    faults.misplace_workspace(desk.sandbox)
    case = desk.repaired()
    expected = list(desk.sandbox.workspaces.values())
    assert [agent.workspace for agent in case.resolve().agents] == expected
    assert [memory.workspace for memory in case.read().executed.memory] == list(map(str, expected))


def test_a_provider_without_a_key_gives_way_to_keywords(each_desk):
    faults.remove_search_key(each_desk.sandbox)
    case = each_desk.repaired()
    assert search_of(case.resolve(), case.resolve().agents[0]).provider == "none"
    assert [loss.code for loss in case.read().planned.losses] == ["search_by_keyword"]


def test_a_key_is_set_in_the_included_file_that_defines_it_and_links_stay(desk):
    config, part = desk.sandbox.config, desk.sandbox.state / "gateway.json5"
    with faults.editing_config(desk.sandbox) as settings:
        part.symlink_to(real := desk.sandbox.state / "real.json5")
        real.write_text("// mine\n" + json.dumps(settings["gateway"]))
        settings["gateway"] = {"$include": "./gateway.json5"}
    root, before = config.read_bytes(), real.read_text()
    case = desk.repaired(layer="config", settings=["gateway.auth.token=new-secret"])
    assert (config.read_bytes(), part.is_symlink()) == (root, True)
    assert real.read_text() == before.replace(desk.sandbox.gateway_token, "new-secret")
    assert "new-secret" not in case.read().planned.model_dump_json()

    take_snapshot(desk.sandbox)
    whole = real.read_text()
    real.write_text(whole[:30])
    desk.repaired()
    assert (config.read_bytes(), real.read_text()) == (root, whole)


def test_with_no_good_copy_the_config_can_be_replaced_or_set_aside(each_desk):
    config, own = each_desk.sandbox.config, each_desk.sandbox.cwd / "own.json"
    shutil.copy(config, own)
    for copy in config.parent.glob("openclaw.json.*"):
        copy.unlink()
    config.write_text("{ gateway: ")
    assert list(each_desk.blockers()) == ["no_good_config"]
    assert list(each_desk.blockers(settings=["gateway.port=1"])) == ["config_cannot_be_edited"]

    case = each_desk.repaired(set_aside=True)
    (aside,) = config.parent.glob("openclaw.json.*")
    assert (config.exists(), aside.read_text()) == (False, "{ gateway: ")
    verify.run_checks(case)
    assert " onboard --workspace " in case.assess().notes[0].detail
    undo.revert(case, "undo")
    assert (config.read_text(), aside.exists()) == ("{ gateway: ", False)

    each_desk.repaired(source=own)
    assert config.read_bytes() == own.read_bytes()


@pytest.mark.parametrize("asked", [{"set_aside": True}, {"action": "config"}])
def test_onboarding_after_a_broken_config_gets_the_search_provider_from_its_copy(each_desk, asked):
    faults.cut_config_short(each_desk.sandbox)
    case = each_desk.planned(**asked)
    (commands,) = (remark.detail for remark in case.read().planned.remarks if remark.code == "onboarding_needed")
    assert commands.endswith(f"config set {case.resolve().dialect.search_key}.provider none")


@pytest.mark.parametrize(
    ("asked", "code"),
    [
        ({"layer": "config"}, "no_change_chosen"),
        ({"layer": "credentials"}, "credentials_not_in_config"),
        ({"layer": "config", "settings": ["no equals sign"]}, "bad_setting"),
        ({"layer": "config", "settings": ["gateway.nonsense=1"]}, "config_refused"),
        ({"layer": "config", "settings": ["gateway.mode=local"]}, "nothing_would_change"),
        ({"layer": "config", "source": "absent"}, "no_such_copy"),
        ({"layer": "config", "source": "openclaw.json.bak", "set_aside": True}, "options_contradict"),
    ],
)
def test_what_cannot_work_is_refused_by_name(desk, asked, code):
    assert list(desk.blockers(**asked)) == [code]


def test_a_refused_value_returns_to_the_copys_with_its_variable_unfilled():
    assert mending("a.b: Invalid input", b"{a: {b: '${B}'}}") == [Setting(("a", "b"), "'${B}'")]


def test_settings_land_where_openclaw_reads_them_and_are_checked_there(open_desk):
    desk = open_desk(TESTED[1], 2)
    typed = ["agents.list[0].name=Boss", "gateway.remote.token="]
    with faults.editing_config(desk.sandbox) as settings:
        remote = {"remote": {"token": "old-secret"}}
        included = {"agents": {"list": [settings["agents"]["list"].pop(0)]}, "gateway": remote}
        (part := desk.sandbox.state / "part.json").write_text(json.dumps(included))
        settings["$include"] = str(part)
        settings["gateway"] |= remote
    second = settings["agents"]["list"]
    assert list(desk.blockers(layer="config", settings=["agents.list[5].name=Boss"])) == ["setting_would_not_hold"]
    case = desk.repaired(layer="config", settings=typed)
    as_openclaw_reads_it = json.loads(desk.sandbox.openclaw("config", "get", "agents.list", "--json").stdout)
    assert [agent.get("name") for agent in as_openclaw_reads_it] == ["Boss", second[0].get("name")]
    assert "old-secret" not in part.read_text() + desk.sandbox.config.read_text()
    assert not unmet(case)
    part.write_text(json.dumps(json.loads(part.read_text()) | {"gateway": remote}))
    assert "setting_not_in_force" in unmet(case)


def test_openclaw_is_asked_about_the_new_text_of_a_file_that_is_included_by_its_full_path(desk):
    with faults.editing_config(desk.sandbox) as settings:
        (part := desk.sandbox.state / "gateway.json").write_text(json.dumps(settings["gateway"]))
        settings["gateway"] = {"$include": str(part)}
    install = require_install(os.environ, desk.sandbox.profile).on(Host(os.environ, desk.sandbox.toolchain.openclaw))
    accepted, complaint = verdict_on(install, {part: part.read_bytes().replace(b"{", b"{nonsense: 1, ", 1)})
    assert (accepted, "nonsense" in complaint) == (False, True)


def test_a_setting_that_would_change_another_place_too_is_refused(desk):
    (desk.sandbox.state / "shared.json").write_text('{"token": "a"}')
    with faults.editing_config(desk.sandbox) as settings:
        settings["gateway"] |= {"auth": {"$include": "shared.json"}, "remote": {"$include": "shared.json"}}
    assert list(desk.blockers(layer="config", settings=["gateway.remote.token=b"])) == ["setting_would_not_hold"]


def test_a_newer_release_behind_a_wrapper_is_an_upgrade_and_no_reason_to_drop_settings(open_desk):
    desk = open_desk(TESTED[-1])
    desk.program.write_text(desk.program.read_text().replace(TESTED[-1], TESTED[0]))
    record = desk.planned().read()
    assert (record.diagnosed.action, record.planned.blockers) == ("finish_upgrade", ())
