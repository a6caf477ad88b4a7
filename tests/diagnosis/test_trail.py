"""A phrase is followed through Markdown, index, prompt and chats."""

import os
import subprocess
from pathlib import Path

import pytest

from runbook_lib.diagnosis import diagnose, fact_failures
from runbook_lib.errors import UsageError
from runbook_lib.training import faults
from runbook_lib.training.faults import MEMORY_FACT, NEW_FACT, NOTE_FACT, WRONG_FACT
from tests.diagnosis.conftest import runbook


def spoil_old_transcript(sandbox):
    (folder := sandbox.state / "agents/main/sessions").mkdir(exist_ok=True)
    (folder / "old.jsonl.reset.zst").write_bytes(b"not a zstd frame")


TRAILS = [
    (None, "Compost  DELIVERY\ncomes", "fact_searchable", True),
    (None, NEW_FACT, "fact_never_saved", False),
    (None, "rain gauge", "fact_with_other_agent", False),
    (faults.edit_behind_index, NEW_FACT, "fact_not_indexed", False),
    (faults.lose_chunks, NOTE_FACT, "fact_not_indexed", False),
    (faults.delete_note, NOTE_FACT, "fact_lost", False),
    (faults.misname_memory, MEMORY_FACT, "fact_in_skipped_file", False),
    (faults.damage_agent_database, NEW_FACT, "fact_untraceable", False),
    (spoil_old_transcript, NEW_FACT, "fact_untraceable", False),
    (faults.change_schema, NOTE_FACT, "fact_untraceable", False),
    (lambda sandbox: faults.set_search(sandbox, enabled=False), NOTE_FACT, "fact_search_off", False),
]


@pytest.mark.parametrize(("harm", "fact", "code", "reaches"), TRAILS, ids=[row[2] for row in TRAILS])
def test_the_trail_breaks_where_the_fault_is(sandbox, install, harm, fact, code, reaches):
    if harm:
        harm(sandbox)
    findings = diagnose(install(), agent="main", fact=fact).findings
    assert [f.code for f in findings if f.code.startswith("fact_")] == [code]
    assert fact not in repr([(f.text, f.next, f.subject) for f in findings])
    assert (not fact_failures(install(), agent="main", fact=fact, wrong_fact=None)) == reaches


def test_a_fact_that_only_git_remembers_is_lost_not_unsaved(sandbox, workspace, verdict):
    (note := workspace / "memory/old.md").write_text(f"- The **{NEW_FACT.title()}**.\n")
    identity = ["-c", "user.name=operator", "-c", "user.email=operator@example.invalid"]
    for command in (["init"], ["add", "memory"], [*identity, "commit", "-m", "Notes"]):
        subprocess.run(["git", *command], cwd=workspace, check=True, capture_output=True)
    note.unlink()
    assert verdict(fact=NEW_FACT) == (["fact_lost"], "workspace", "repair_memory")
    assert verdict(fact=NEW_FACT, removed_on_purpose=True) == ([], "none", None)


def test_a_wrong_fact_is_gone_only_when_the_index_has_dropped_it_too(sandbox, workspace, install, verdict):
    def failures(phrase):
        return [f.code for f in fact_failures(install(), agent=None, fact=None, wrong_fact=phrase)]

    assert failures(WRONG_FACT) == []
    faults.save_wrong_fact(sandbox)
    assert verdict(wrong_fact=WRONG_FACT) == (["wrong_fact_saved"], "workspace", "repair_memory")
    assert (failures(WRONG_FACT), failures(MEMORY_FACT)) == (["wrong_fact_saved"], ["wrong_fact_indexed"])


@pytest.mark.parametrize("phrase", ["", " * ", "x" * 1001])
def test_an_empty_or_endless_phrase_is_refused(install, phrase):
    with pytest.raises(UsageError, match="phrase"):
        diagnose(install(), fact=phrase)


def test_a_note_that_a_pattern_brought_into_the_index_is_searchable_not_lost(sandbox, workspace, verdict, finding):
    faults.set_search(sandbox, provider="none", extraPaths=[{"path": "papers", "pattern": "*.md"}])
    (workspace / "papers").mkdir()
    (workspace / faults.NOTE).rename(workspace / "papers/soil.md")
    for table in ("sources", "chunks"):
        faults.change_index(
            sandbox, f"UPDATE memory_index_{table} SET path = ? WHERE path = ?", "papers/soil.md", faults.NOTE
        )
    assert verdict(fact=NOTE_FACT) == ([], "none", None)
    assert finding("fact_searchable", fact=NOTE_FACT).paths == (str(workspace / "papers/soil.md"),)


def test_an_exact_hit_shows_its_line(finding):
    assert finding("fact_loaded", fact="BLUE watering").detail.startswith(f"MEMORY.md:3: The {MEMORY_FACT}.")


def test_the_start_of_a_key_finds_it_but_the_start_of_a_number_does_not(workspace, verdict):
    (workspace / "memory/keys.md").write_text("- The key is sk-test-4f9a8b7c6d5e4f3a2b1c on port 8080, room-1012.\n")
    assert verdict(wrong_fact="sk-test-4f9")[0] == verdict(wrong_fact="sk-test")[0] == ["wrong_fact_saved"]
    assert verdict(wrong_fact="port 80")[0] == verdict(wrong_fact="room-101")[0] == []


@pytest.mark.parametrize(
    ("place", "code"),
    [
        ("workspace/users/lena/USER.md", "fact_kept_apart"),
        ("workspace/DREAMS.md", "fact_kept_apart"),
        ("workspace/papers/soil.md", "fact_kept_apart"),
        ("../.openclaw/workspace/MEMORY.md", "fact_kept_apart"),
        ("sandboxes/agent-main-1/memory/today.md", "fact_saved_elsewhere"),
    ],
)
def test_a_fact_outside_the_notes_is_placed(sandbox, verdict, finding, place, code):
    (path := Path(os.path.normpath(sandbox.state / place))).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"- The {NEW_FACT}.\n")
    assert finding(code, fact=NEW_FACT).paths == (str(path),)
    assert verdict(fact=NEW_FACT)[0] == ([code] if code == "fact_saved_elsewhere" else [])


def test_a_new_line_in_the_cut_off_part_gets_one_answer(sandbox, install):
    faults.overfill_memory(sandbox)
    found = {finding.code for finding in diagnose(install(), fact=NEW_FACT).findings}
    assert found - {"fact_searchable"} == {"memory_over_allowance", "fact_cut_off"}


def test_a_short_file_that_is_replaced_by_another_line_is_overwritten(workspace, verdict):
    (workspace / "MEMORY.md").write_text("- The ferry to the island now leaves at a quarter past the hour.\n")
    assert verdict() == (["note_overwritten"], "workspace", "repair_memory")


def test_a_wrong_fact_in_the_index_rows_of_a_chat_that_is_gone_needs_a_reindex(sandbox, verdict, finding):
    for table in ("sources", "chunks"):
        moved = f"UPDATE memory_index_{table} SET source = 'sessions', path = 'sessions/main/1.jsonl' WHERE path = ?"
        faults.change_index(sandbox, moved, faults.NOTE)
    (sandbox.workspaces["main"] / faults.NOTE).unlink()
    assert verdict(wrong_fact=NOTE_FACT) == (["wrong_fact_indexed"], "index", "reindex")
    assert finding("wrong_fact_indexed", wrong_fact=NOTE_FACT).paths == ("sessions/main/1.jsonl",)


def test_a_fact_that_only_a_snapshot_holds_is_lost_and_its_line_comes_near(sandbox, workspace, verdict, finding):
    (note := workspace / "memory/old.md").write_text(f"# Old\n- The {NEW_FACT}.\n")
    kept = {"backup_dir": sandbox.root / "kept"}
    assert runbook(sandbox, "snapshot", "create", "--memory", "--backup-dir", str(kept["backup_dir"])).exit_code == 0
    note.unlink()
    assert verdict(fact=NEW_FACT, **kept) == (["fact_lost"], "workspace", "repair_memory")
    assert finding("fact_lost", fact=NEW_FACT, **kept).paths == (str(note),)
    assert finding("fact_near_match", fact="rubarb bucket", **kept).detail.endswith(f"old.md:2: The {NEW_FACT}.")
