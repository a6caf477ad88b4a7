"""The real plan, gate, snapshot and undo; only the CLI's answers and removals are played from recordings."""

import os
import shutil
import sys
from dataclasses import replace

import pytest

from runbook_lib.gate.rules import CHECKS
from runbook_lib.incident.inventory import take_inventory
from runbook_lib.incident.record import Check, Verification
from runbook_lib.incident.store import now
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.stages import probes
from runbook_lib.stages.side_effects import recording_seeds
from tests.situations.catalogue import PLAIN, SHARED, SITUATIONS, WORKSPACE, files, install
from tests.situations.ours import approve_and_act, open_case, reaches_approval, take_through, undo_beyond_its_preview
from tests.situations.recordings import replay, replaying
from tests.situations.trees import ROOT, UNDONE, differences, picture
from tests.situations.world import bound_by_permissions
from tools.situations import MARK, PAGE, table

NEW, OLD = TESTED


@pytest.mark.parametrize("version", TESTED)
@pytest.mark.parametrize("name", SITUATIONS)
def test_a_reset_is_undone_exactly_or_stopped_for_the_true_reason(name, version):
    situation = SITUATIONS[name]
    if situation.linux_only and sys.platform != "linux":
        pytest.skip("needs a Linux file system")
    result = bound_by_permissions(replay, name, version) if situation.modes else replay(name, version)
    assert (result["ending"], result["faults"], result["exact"]) == (situation.ending(version), [], True)


def test_the_manual_shows_what_was_measured():
    assert PAGE.read_text().partition(MARK)[2].strip() == table(whole=False).strip()
    assert "WRONG" not in table(whole=True)


@pytest.mark.parametrize(
    ("name", "more", "ending"),
    [
        ("minimal", files(".openclaw", ".git/HEAD", "package.json"), UNDONE),
        ("minimal", files(".openclaw", "workspace-retired/MEMORY.md"), UNDONE),
        ("workspace_inside_another", files("ws", ".git/HEAD", "package.json", "src/main.ts"), UNDONE),
        ("workspace_inside_another", files("ws", ".ssh/id_ed25519"), SHARED),
        ("moved_by_variables", files("secrets", "oauth.json.bak", "whatsapp/default/creds.json"), UNDONE),
        ("moved_by_variables", files("secrets", "id_rsa"), SHARED),
        ("state_dir_env", files("scratch", "Cargo.toml"), SHARED),
        ("minimal", install(".openclaw-work", WORKSPACE), "deletes_another_install"),
    ],
)
def test_a_folder_is_judged_by_what_it_holds(name, more, ending):
    with replaying(name, NEW, replace(SITUATIONS[name], tree=SITUATIONS[name].tree | more)) as (world, cli):
        result = take_through(world, cli)
    assert (result["ending"], result["faults"]) == (ending, [])


def test_an_install_that_never_had_a_config_can_be_reset():
    tree = {name: text for name, text in PLAIN.items() if not name.endswith("openclaw.json")} | {".openclaw/a": None}
    with replaying("minimal", NEW, replace(SITUATIONS["minimal"], tree=tree)) as (world, _):
        case = open_case(world)
        assert reaches_approval(case)
        assert "onboarding_needed" in [remark.code for remark in case.read().planned.remarks]


def _after_the_next_step(name, step):
    with replaying(name, NEW) as (world, _):
        case = open_case(world)
        assert not reaches_approval(case)
        assert f"runbook resume {case.id}" in case.assess().next
        step(world.root)
        return reaches_approval(case)


def _leave(root):
    os.chdir(root)


def _unlock(root):
    for path in root.rglob("*"):
        path.chmod(0o700)


@pytest.mark.parametrize(
    ("name", "step"), [("cwd_in_workspace", _leave), ("read_only_dir", _unlock), ("unreadable_file", _unlock)]
)
def test_the_next_step_opens_the_gate(name, step):
    assert bound_by_permissions(_after_the_next_step, name, step)


def _with_every_check_passed(case):
    agents = case.read().executed.memory
    checks = tuple(Check(check=check, subject=agent.role, result="passed") for check in CHECKS for agent in agents)
    case.write(verification=Verification(at=now(), through="local", agents=len(agents), checks=checks))
    return case.assess()


@pytest.mark.parametrize(
    ("name", "removes", "reason", "named"),
    [
        ("config_scope", [".openclaw/openclaw.json"], "all_checks_passed", ""),
        ("config_scope", [".openclaw/openclaw.json", f"{WORKSPACE}/MEMORY.md"], "removed_not_planned", "MEMORY.md"),
        ("agents_list", [".openclaw", "work-ws", "work-agent/notes.json"], "removed_not_planned", "notes.json"),
        ("config_scope", [], "planned_not_removed", "openclaw.json"),
    ],
)
def test_a_reset_that_strays_from_the_plan_is_reported_and_never_verified(name, removes, reason, named):
    with replaying(name, NEW) as (world, cli):
        cli.answers["removes"] = removes
        case = open_case(world)
        assert reaches_approval(case)
        approve_and_act(case)
        found = _with_every_check_passed(case)
    assert (found.state, found.reasons[0]) == ("memory_unverified" if named else "verified_reset", reason)
    assert not named or named in found.notes[0].detail


@pytest.mark.parametrize(
    ("line", "state", "reason"),
    [
        ("", "approval_required", "not_approved"),
        ("[dry-run] purge the cloud copy", "reset_plan_blocked", "dry_run_not_understood"),
        (f"[dry-run] remove {ROOT}-cache", "reset_plan_blocked", "dry_run_not_understood"),
        ("[dry-run] remove ~/Photos", "over_scoped", "unexpected_target"),
    ],
)
def test_an_untested_version_is_named_and_judged_by_what_it_prints(line, state, reason):
    with replaying("minimal", NEW, claims="2027.3.1") as (world, cli):
        code, stdout, stderr = cli.answers["dry run"]
        cli.answers["dry run"] = [code, f"{stdout}{line}\n", stderr]
        case = open_case(world)
        reaches_approval(case)
        found, diagnosis = case.assess(), case.read().diagnosed
    assert (found.state, found.reasons[0]) == (state, reason)
    assert (diagnosis.version, diagnosis.version_tested) == ("2027.3.1", False)


def test_a_dry_run_that_lists_nothing_blocks():
    with replaying("minimal", NEW) as (world, cli):
        cli.answers["dry run"] = [0, "", ""]
        assert take_through(world, cli)["ending"] == "dry_run_disagrees"


@pytest.mark.parametrize("used_meanwhile", [False, True])
def test_undo_takes_back_a_migration_unless_openclaw_was_used_since(used_meanwhile):
    with replaying("logs_and_queues", OLD) as (world, cli):
        state, before, play = world.root / ".openclaw", picture(world.root), cli.answer
        ledger = state / "state/imported"

        def migrating(command, *args):
            ledger.parent.mkdir(exist_ok=True)
            with ledger.open("a") as rows:
                rows.write("asked\n")
            shutil.rmtree(state / "delivery-queue", ignore_errors=True)
            return play(command, *args)

        cli.answer = migrating
        case = open_case(world)
        assert reaches_approval(case)
        if used_meanwhile:
            ledger.write_text("a message that arrived\n")
        approve_and_act(case)
        for direction in ("undo", "redo", "undo"):
            assert undo_beyond_its_preview(case, world.root, direction) == []
        if used_meanwhile:
            assert "a message that arrived" in ledger.read_text()
            assert (state / "delivery-queue/m1.json").exists()
        else:
            assert differences(before, picture(world.root)) == []


def test_undo_removes_what_the_checks_seeded_behind_a_link_unless_it_was_edited():
    with replaying("workspace_symlink", NEW) as (world, _):
        workspace, before = world.root / "Sync/ws", picture(world.root)
        case = open_case(world)
        assert reaches_approval(case)
        approve_and_act(case)
        with recording_seeds(case, case.resolve()):
            for name in ("SOUL.md", "USER.md"):
                (workspace / name).write_text("a template")
        os.utime(workspace / "USER.md", (1, 1))
        assert undo_beyond_its_preview(case, world.root) == []
        assert differences(before, picture(world.root)) == ["Sync/ws", "Sync/ws/USER.md"]


def test_seeds_behind_a_link_go_with_every_undo_and_return_with_a_redo():
    with replaying("workspace_symlink", NEW) as (world, _):
        seed, before = world.root / "Sync/ws/.git/HEAD", picture(world.root)
        case = open_case(world)
        assert reaches_approval(case)
        approve_and_act(case)
        with recording_seeds(case, case.resolve()):
            seed.parent.mkdir()
            seed.write_text("a template")
        for direction in ("undo", "redo", "undo"):
            assert undo_beyond_its_preview(case, world.root, direction) == []
            assert seed.exists() is (direction == "redo")
        assert differences(before, picture(world.root)) == []


def test_the_canary_of_an_action_that_never_started_is_in_the_preview():
    with replaying("minimal", NEW) as (world, _):
        case, before = open_case(world), picture(world.root)
        assert reaches_approval(case)
        canaries = [probes.choose_canary(memory, None) for memory in take_inventory(case.resolve().agents)]
        case.write(canaries=tuple(canaries))
        probes.plant(canaries)
        assert differences(before, picture(world.root))
        assert undo_beyond_its_preview(case, world.root) == []
        assert differences(before, picture(world.root)) == []
