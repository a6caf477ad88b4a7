"""A phrase is followed through Markdown, index, prompt and chats."""

import subprocess

import pytest

from runbook_lib.diagnosis import diagnose, fact_failures
from runbook_lib.errors import UsageError
from runbook_lib.training import faults
from runbook_lib.training.faults import MEMORY_FACT, NEW_FACT, NOTE_FACT, WRONG_FACT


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
