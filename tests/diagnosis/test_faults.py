"""Each kind of damage, done to a copy of a real install of each release, gets its own answer."""

import os
import shutil
import time
from pathlib import Path

import pytest

from runbook_lib.diagnosis import diagnose, index_faults
from runbook_lib.gate.findings import FINDINGS
from runbook_lib.gate.vocabulary import permitted_actions
from runbook_lib.training import faults

HEALTHY = ([], "none", None)
ANSWERS = [
    (faults.edit_behind_index, "index_stale", "index", "reindex"),
    (faults.lose_chunks, "index_chunks_lost", "index", "reindex"),
    (faults.orphan_index_rows, "index_orphaned", "index", "reindex"),
    (faults.change_embedding_model, "index_model_changed", "index", "reindex"),
    (faults.remove_search_key, "search_key_missing", "config", "repair_config"),
    (faults.empty_note, "note_emptied", "workspace", "repair_memory"),
    (faults.overwrite_note, "note_overwritten", "workspace", "repair_memory"),
    (faults.delete_note, "note_gone", "workspace", "repair_memory"),
    (faults.delete_workspace, "workspace_vanished", "workspace", "repair_memory"),
    (faults.reseed_workspace, "workspace_reseeded", "workspace", "repair_memory"),
    (faults.overfill_memory, "memory_over_allowance", "workspace", "split_memory"),
    (faults.misname_memory, "memory_file_skipped", "workspace", "rename_note"),
    (faults.misplace_workspace, "workspace_misplaced", "config", "repair_config"),
    (faults.cut_config_short, "config_unparsable", "config", "repair_config"),
    (faults.invalidate_config, "config_invalid", "config", "repair_config"),
    (faults.delete_config, "config_missing", "config", "repair_config"),
    (faults.swap_config, "config_swapped", "config", "repair_config"),
    (faults.damage_shared_database, "shared_database_damaged", "state", "repair_database"),
    (faults.damage_agent_database, "agent_database_damaged", "state", "repair_database"),
    (faults.change_schema, "database_unknown", None, None),
]


@pytest.mark.parametrize(("harm", "code", "layer", "action"), ANSWERS, ids=[row[0].__name__ for row in ANSWERS])
def test_each_fault_gets_its_layer_and_action(sandbox, install, verdict, harm, code, layer, action):
    harm(sandbox)
    codes, *choice = verdict()
    assert (codes[0], *choice) == (code, layer, action)
    for finding in diagnose(install()).findings:
        shared = f"{finding.text} {finding.next} {finding.subject}"
        assert str(sandbox.home) not in shared and "2026-03" not in shared and "research" not in shared


def test_every_action_in_the_table_is_permitted_by_its_layer():
    for finding in FINDINGS.values():
        assert finding.action in (None, *permitted_actions(finding.layer)) and finding.text and finding.next
        assert finding.severity == "fault" or finding.action is None


def test_findings_name_the_agent_and_the_files(sandbox, finding):
    note = sandbox.workspaces["research"] / "memory/2026-03-05.md"
    note.unlink()
    gone = finding("note_gone", agent="main")
    assert (gone.agent, gone.paths, gone.subject, gone.amount) == ("research", (str(note),), "<workspace 2>", 1)
    faults.misplace_workspace(sandbox)
    assert finding("workspace_misplaced").paths == (str(sandbox.workspaces["main"]),)


def test_a_reindex_is_not_advised_until_the_loss_is_declared_meant(sandbox, verdict):
    faults.lose_chunks(sandbox)
    faults.overwrite_note(sandbox)
    assert verdict() == (["note_overwritten"], "workspace", "repair_memory")
    assert verdict(removed_on_purpose=True) == (["index_leftovers", "index_chunks_lost"], "index", "reindex")


def test_the_loss_of_one_chunk_of_several_is_noticed(sandbox, verdict):
    faults.change_index(sandbox, "UPDATE memory_index_chunks SET end_line = 1 WHERE path = ?", faults.NOTE)
    assert verdict()[0] == ["index_chunks_lost"]


def test_lag_becomes_a_fault_once_indexing_has_passed_the_edit_by(sandbox, workspace, verdict, finding):
    with (workspace / faults.NOTE).open("a") as note:
        note.write("- More.\n")
    assert verdict() == HEALTHY and finding("index_lagging").amount == 1
    faults.change_index(sandbox, "UPDATE memory_index_chunks SET updated_at = ?", int(time.time() + 3600) * 1000)
    assert verdict()[0] == ["index_stale"]


def test_ordinary_edits_are_no_fault(sandbox, workspace, verdict):
    faults.save_wrong_fact(sandbox)
    (workspace / "memory/archive").mkdir()
    (workspace / faults.NOTE).rename(workspace / "memory/archive/march.md")
    (workspace / "memory/.dreams").mkdir()
    for name in ("memory/state.json", "memory/.dreams/corpus.txt", "MEMORY.md.bak", "README.md"):
        (workspace / name).write_text("{}")
    (workspace / "memory/latin.md").write_bytes(b"caf\xe9\r\n")
    (workspace / "memory/blank.md").touch()
    (sandbox.state / "workspace-research").mkdir()
    assert verdict() == HEALTHY


@pytest.mark.parametrize("end", [b"\r\n", b"\r"])
def test_other_line_ends_are_no_loss(workspace, verdict, end):
    (note := workspace / "MEMORY.md").write_bytes(note.read_bytes().replace(b"\n", end))
    assert verdict() == HEALTHY


def test_canaries_count_only_in_verification(sandbox, workspace, install):
    canary = "memory/runbook-canary-1.md"
    assert index_faults(install(), install().agents[0]) == []
    (workspace / canary).write_text("token\n")
    assert diagnose(install()).findings == []
    assert [f.code for f in index_faults(install(), install().agents[0])] == ["index_stale"]
    (workspace / canary).unlink()
    (workspace / faults.NOTE).unlink()
    for table in ("sources", "chunks"):
        faults.change_index(sandbox, f"UPDATE memory_index_{table} SET path = ? WHERE path = ?", canary, faults.NOTE)
    assert diagnose(install(), removed_on_purpose=True).findings == diagnose(install()).findings == []


def test_verification_needs_an_index_only_where_there_are_notes(sandbox, workspace, install):
    shutil.rmtree(sandbox.agent_database("main").parent)
    assert [f.code for f in diagnose(install()).findings] == ["index_not_built"]
    assert [f.code for f in index_faults(install(), install().agents[0])] == ["index_stale"]
    shutil.rmtree(workspace)
    assert index_faults(install(), install().agents[0]) == []


def _link_out(path):
    path.symlink_to(path.rename(path.parents[2] / "elsewhere"))


SKIPPED = {
    "linked file": lambda w: _link_out(w / "MEMORY.md"),
    "linked user file": lambda w: _link_out(w / "USER.md"),
    "linked folder": lambda w: _link_out(w / "memory"),
    "hard link": lambda w: os.link(w / "MEMORY.md", w / "twin"),
    "upper-case ending": lambda w: (w / "memory/new.MD").write_text("- A fact.\n"),
    "added ending": lambda w: (w / "MEMORY.md").rename(w / "MEMORY.md.txt"),
    "other folder": lambda w: (w / "memory").rename(w / "memories"),
    "UTF-16": lambda w: (w / faults.NOTE).write_text((w / faults.NOTE).read_text(), "utf-16"),
}


@pytest.mark.parametrize("form", SKIPPED)
def test_a_skipped_form_is_not_taken_for_a_loss(workspace, verdict, form):
    SKIPPED[form](workspace)
    is_misnamed = form in ("upper-case ending", "added ending", "other folder")
    assert verdict() == (["memory_file_skipped"], "workspace", "rename_note" if is_misnamed else None)


def test_allowances_follow_the_release_and_the_config(sandbox, workspace, install, verdict):
    with (workspace / "USER.md").open("a") as user:
        user.write("- Likes it so.\n" * 300)
    assert bool(verdict()[0]) == bool(install().dialect.user_allowance)
    (workspace / "USER.md").write_text("# User\n\n- Keeps an allotment and prefers short answers.\n")
    faults.overfill_memory(sandbox)
    with faults.editing_config(sandbox) as config:
        config["agents"]["defaults"]["bootstrapMaxChars"] = 40_000
    assert verdict() == HEALTHY


def send_key_as_header(sandbox):
    with faults.editing_config(sandbox) as config:
        provider = {"baseUrl": sandbox.model.url, "headers": {"Authorization": "Bearer placeholder"}, "models": []}
        config["models"]["providers"]["openai"] = provider


KEY_PLACES = {
    "header": send_key_as_header,
    "variable": lambda s: s.env.update(OPENAI_API_KEY="placeholder"),
    "dotenv": lambda s: (s.state / ".env").write_text("OPENAI_API_KEY=placeholder\n"),
    "service": lambda s: (s.state / "gateway.systemd.env").write_text("OPENAI_API_KEY=placeholder\n"),
    "config": lambda s: faults.use_embeddings(s, "scripted-embedding"),
    "stored": lambda s: faults.change_index(
        s, "INSERT INTO auth_profile_store VALUES ('primary', ?, 0)", '{"profiles": {"a": {"provider": "openai"}}}'
    ),
    "fallback": lambda s: faults.set_search(s, provider="openai", fallback="local"),
    "search off": lambda s: faults.set_search(s, provider="openai", enabled=False),
}


@pytest.mark.parametrize("place", KEY_PLACES)
def test_a_key_is_found_wherever_openclaw_looks(sandbox, verdict, place):
    faults.set_search(sandbox, provider="openai")
    KEY_PLACES[place](sandbox)
    assert "search_key_missing" not in verdict()[0]


@pytest.mark.parametrize("settings", [{}, {"provider": "auto"}])
def test_no_provider_is_a_fault_only_where_search_then_finds_nothing(sandbox, install, verdict, settings):
    faults.set_search(sandbox, **settings)
    assert verdict()[0] == ([] if install().dialect.keywords_by_default else ["search_key_missing"] * 2)


def test_chat_copies_alone_make_no_fault_of_an_unset_provider_until_a_fact_needs_search(sandbox, install, verdict):
    faults.set_search(sandbox)
    for agent, workspace in sandbox.workspaces.items():
        shutil.rmtree(workspace / "memory")
        shutil.rmtree(sandbox.agent_database(agent).parent)
    (sandbox.workspaces["main"] / "memory").mkdir()
    (sandbox.workspaces["main"] / "memory/2026-03-10-0712.md").write_text(faults.NEW_FACT)
    assert verdict() == HEALTHY
    expected = None if install().dialect.keywords_by_default else "repair_config"
    assert verdict(fact=faults.NEW_FACT)[2] == expected


def test_a_workspace_behind_an_unset_variable_is_a_question(sandbox, workspace, verdict):
    sandbox.config.write_text(sandbox.config.read_text().replace(f'"{workspace}"', '"${NOTES}"'))
    assert verdict() == (["workspace_unplaced"], None, None)
    sandbox.env["NOTES"] = str(workspace)
    assert verdict() == HEALTHY


def test_the_databases_tell_the_release_when_the_config_does_not(sandbox, install):
    with faults.editing_config(sandbox) as config:
        del config["meta"]
    assert install().dialect.release == sandbox.toolchain.version


def test_openclaws_answer_outweighs_ours_unless_a_database_explains_it(sandbox, verdict):
    assert verdict(config_accepted=False)[0] == ["config_invalid"]
    good = sandbox.config.read_bytes()
    faults.invalidate_config(sandbox)
    assert verdict(config_accepted=True) == HEALTHY
    sandbox.config.write_bytes(good)
    faults.damage_shared_database(sandbox)
    assert verdict(config_accepted=False)[0] == ["shared_database_damaged"]


def test_a_hand_edit_or_a_restored_config_is_no_swap(sandbox, verdict, finding):
    faults.swap_config(sandbox)
    good = Path(f"{sandbox.config}.last-good")
    assert str(good) in finding("config_swapped").paths
    assert verdict(removed_on_purpose=True) == HEALTHY
    shutil.copyfile(good, sandbox.config)
    assert verdict() == HEALTHY
    with faults.editing_config(sandbox) as config:
        del config["hooks"]
    assert verdict() == HEALTHY


def test_a_config_reduced_to_a_stub_is_a_fault(sandbox, verdict):
    sandbox.config.write_text('{"update": {"channel": "beta"}}')
    assert verdict()[0][0] == "config_gutted"


def test_a_workspace_that_was_moved_is_misplaced_not_lost(workspace, finding):
    moved = workspace.rename(workspace.with_name("notes"))
    assert finding("workspace_misplaced").paths == (str(moved),)
