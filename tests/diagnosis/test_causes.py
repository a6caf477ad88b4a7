"""Ways to forget that leave every file healthy. `tools.differential` holds the same rules to real turns."""

import json
import os
import sqlite3
import time
from contextlib import closing

import pytest

from runbook_lib.openclaw.memory import hash_of
from runbook_lib.openclaw.prompt import prompt_of
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.openclaw.trust import Provenance, keep_untrusted
from runbook_lib.training import faults
from runbook_lib.training.faults import MEMORY_FACT, NEW_FACT, NOTE_FACT, WRONG_FACT
from tests.diagnosis.conftest import runbook
from tests.diagnosis.test_reach import HEALTHY, configure

on_new, on_old = (pytest.mark.parametrize("toolchain", [version], indirect=True) for version in TESTED)


def said(text):
    return {"type": "message", "id": text, "message": {"role": "user", "content": text}}


def write_chat(path, *events):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(event) + "\n" for event in events))


@on_new
def test_long_instructions_leave_part_of_their_share_to_memory(sandbox, workspace, install, finding):
    filler = "Be brief.\n" * 950
    (workspace / "AGENTS.md").write_text(filler * 2)
    for name in ("SOUL.md", "IDENTITY.md"):
        (workspace / name).write_text("Be kind.\n")
    configure(sandbox, {"agents.defaults.bootstrapTotalMaxChars": 9000})
    assert prompt_of(install(), install().agents[0])["AGENTS.md"].used == 5516  # as a real turn's report has it
    assert finding("fact_loaded", fact=MEMORY_FACT)
    (workspace / "AGENTS.md").write_text(f"{filler}Never lend the ladder.\nThe shed is green.\n{filler}")
    assert finding("fact_loaded", fact="lend the ladder") and finding("fact_cut_off", fact="shed is green")


@on_new
def test_an_untrusted_file_is_a_fault_and_a_hand_edit_is_a_warning(sandbox, workspace, install, verdict, finding):
    memory = workspace / "MEMORY.md"
    stored = {"workspaceKey": hash_of(str(workspace)), "relativePath": memory.name, "originClass": "untrusted"}
    keep_untrusted(install(), [Provenance(memory, stored | {"fileHash": hash_of(memory.read_text())})])
    assert verdict(fact=MEMORY_FACT) == (["memory_untrusted"], "workspace", "trust_file")
    with closing(sqlite3.connect(sandbox.state_database)) as database, database:
        database.execute("UPDATE plugin_state_entries SET value_json = replace(value_json, 'untrusted', 'agent')")
    assert "memory_trust_at_risk" not in runbook(sandbox, "check").output
    memory.write_text(f"{memory.read_text()}- Added in an editor.\n")
    assert verdict() == HEALTHY and finding("memory_trust_at_risk").paths == (str(memory),)


@on_old
def test_a_fact_that_compaction_took_is_shown_with_the_settings_and_a_way_to_save_it(sandbox, finding):
    configure(sandbox, {"session.store": "~/chats/{agentId}/list.json"})
    configure(sandbox, {"agents.defaults.compaction.memoryFlush.enabled": False})
    folder = sandbox.home / "chats/main"
    write_chat(folder / "one.jsonl", said(f"The {NEW_FACT}."), {"type": "compaction", "summary": "Gardening."})
    (folder / "list.json").write_text('{"agent:main:main": {"sessionId": "one", "updatedAt": 1}}')
    left = finding("fact_left_chat", fact=NEW_FACT)
    assert "memoryFlush.enabled: false" in left.detail and "session.reset is not set" in left.detail
    assert f"--save 'The {NEW_FACT}.'" in runbook(sandbox, "check", "--fact", NEW_FACT).output


def test_a_wrong_fact_in_a_deleted_chat_that_is_indexed_needs_forget(sandbox, workspace, verdict, finding):
    archive = "one.jsonl.deleted.2026-03-01"
    write_chat(sandbox.state / "agents/main/sessions" / archive, said(f"The {NOTE_FACT}."))
    for table in ("sources", "chunks"):
        moved = f"UPDATE memory_index_{table} SET source = 'sessions', path = ? WHERE path = ?"
        faults.change_index(sandbox, moved, f"sessions/main/{archive}", faults.NOTE)
    (workspace / faults.NOTE).unlink()
    assert verdict(wrong_fact=NOTE_FACT) == (["wrong_fact_in_indexed_chat"], "index", None)
    assert "runbook forget" in finding("wrong_fact_in_indexed_chat", wrong_fact=NOTE_FACT).next


def test_a_wrong_fact_in_other_words_is_offered_and_not_acted_on(verdict, finding):
    assert verdict(wrong_fact=WRONG_FACT) == HEALTHY
    assert MEMORY_FACT in finding("wrong_fact_near_match", wrong_fact="greenhouse key watering").quotes[0]


def test_keyword_search_misses_a_word_inside_chinese_text(workspace, verdict, finding):
    (workspace / "memory/errands.md").write_text("周六去市场买花盆和种子\n")
    assert verdict() == HEALTHY and verdict(fact="买花盆")[0] == ["search_misses_script"]
    assert finding("search_misses_script").setting.endswith('tokenizer="trigram"')


def test_a_changed_setting_pauses_search(sandbox, verdict):
    faults.change_tokenizer(sandbox)
    assert verdict(fact=NOTE_FACT) == (["index_settings_changed"] * len(sandbox.workspaces), "index", "reindex")


@on_new
@pytest.mark.parametrize(
    ("settings", "fact", "code"),
    [
        ({"tools.toolsBySender": {"*": {"deny": ["group:memory"]}}}, NOTE_FACT, "tools_vary"),
        ({"agents.defaults.cwd": "~/project"}, NEW_FACT, "saves_go_elsewhere"),
        ({"memory.search.sources": ["sessions"]}, NOTE_FACT, "search_skips_notes"),
    ],
)
def test_other_limits_count_only_when_they_may_be_the_cause(sandbox, verdict, settings, fact, code):
    configure(sandbox, settings)
    assert code not in verdict()[0] and code in verdict(fact=fact, agent="main")[0]


@on_new
def test_a_model_that_may_run_on_codex_is_not_said_to_be_given_memory(sandbox):
    configure(sandbox, {"agents.defaults.model": "openai/gpt-5"})
    output = runbook(sandbox, "check", "--fact", MEMORY_FACT).output
    assert "Prompt    ?   prompt_left_to_runtime" in output and "fact_loaded" not in output


@on_old
@pytest.mark.parametrize(("given", "code"), [(0, "prompt_unexplained"), (100, "fact_cut_off")])
def test_a_report_of_no_room_counts_only_until_an_earlier_file_is_edited(sandbox, workspace, verdict, given, code):
    (workspace / "MEMORY.md").write_text(text := (workspace / "MEMORY.md").read_text() + "- A row of seeds.\n" * 30)
    turn = time.time() + 1000
    files = [{"name": "MEMORY.md", "rawChars": len(text.rstrip()), "injectedChars": given}]
    chat = {"sessionId": "one", "systemPromptReport": {"generatedAt": turn * 1000, "injectedWorkspaceFiles": files}}
    write_chat(sandbox.state / "agents/main/sessions/sessions.json", {"agent:main:main": chat})
    (workspace / "USER.md").unlink()
    assert code in verdict(fact=MEMORY_FACT)[0]
    os.utime(workspace / "AGENTS.md", (turn + 1, turn + 1))
    assert verdict(fact=MEMORY_FACT) == HEALTHY
