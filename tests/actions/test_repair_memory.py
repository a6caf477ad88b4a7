import time
from datetime import datetime

import pytest

from runbook_lib.actions import operations_of
from runbook_lib.errors import GateClosed
from runbook_lib.incident.inventory import differing_files
from runbook_lib.incident.versions import label_of
from runbook_lib.openclaw.copies import stitched
from runbook_lib.openclaw.index import Chunk
from runbook_lib.openclaw.memory import memory_files
from runbook_lib.stages import execute, undo
from runbook_lib.training import faults
from runbook_lib.training.drills import take_snapshot
from runbook_lib.training.sandbox import NOTES
from tests.incidents import job_of, unmet
from tests.repositories import commit

MEMORY = NOTES["main"]["MEMORY.md"]


def test_the_index_gives_back_exact_bytes_and_later_lines_stay(each_desk):
    faults.overwrite_note(each_desk.sandbox)
    note = each_desk.workspace / "MEMORY.md"
    case = each_desk.repaired()
    assert note.read_text() == "- Buy twine.\n\n" + MEMORY
    assert f"+- The {faults.MEMORY_FACT}." in case.read().planned.diff
    assert [target.path for target in case.read().planned.targets] == [str(note)]
    assert "greenhouse" not in case.read_receipts().model_dump_json()
    assert not differing_files(case.read().executed.memory[0])
    undo.revert(case, "undo")
    assert note.read_text() == "- Buy twine.\n"
    assert unmet(case) == ["note_not_repaired"]


def test_a_commit_from_after_the_damage_does_not_win_over_a_whole_one(desk):
    note, fuller = desk.workspace / "MEMORY.md", MEMORY + "- The hose leaks.\n"
    for text in (fuller, "- Buy string.\n"):
        note.write_text(text)
        commit(desk.workspace)
    note.write_text("")
    case = desk.repaired()
    assert note.read_text() == fuller
    assert "--from git:" in next(note.detail for note in case.read().planned.remarks if note.code == "other_versions")


def test_a_vanished_workspace_comes_back_with_its_persona_and_undo_removes_it(desk):
    (desk.workspace / "SOUL.md").write_text("Be brief.\n")
    take_snapshot(desk.sandbox)
    faults.delete_workspace(desk.sandbox)
    case = desk.repaired()
    expected = NOTES["main"] | {"SOUL.md": "Be brief.\n"}
    assert {name: (desk.workspace / name).read_text() for name in expected} == expected
    undo.revert(case, "undo")
    assert not desk.workspace.exists()


def test_template_lines_are_not_taken_for_later_writing(each_desk):
    take_snapshot(each_desk.sandbox)
    faults.reseed_workspace(each_desk.sandbox)
    each_desk.program.unlink()
    each_desk.program = each_desk.sandbox.toolchain.openclaw  # its package holds the templates
    each_desk.repaired()
    assert {name: (each_desk.workspace / name).read_text() for name in NOTES["main"]} == NOTES["main"]


def test_only_the_chosen_file_is_restored_and_an_old_index_still_has_the_other(desk):
    faults.empty_note(desk.sandbox)
    faults.delete_note(desk.sandbox)
    case = desk.repaired(files=["MEMORY.md"])
    assert not (desk.workspace / faults.NOTE).exists()
    assert [loss.code for loss in case.read().planned.losses] == ["last_copies_leave_index"]
    faults.lose_chunks(desk.sandbox)
    desk.repaired(layer="workspace", files=[faults.NOTE])
    assert (desk.workspace / faults.NOTE).read_text() == NOTES["main"][faults.NOTE]


def test_chunks_that_do_not_match_their_hash_are_used_only_when_asked_for(desk):
    faults.change_index(desk.sandbox, "UPDATE memory_index_sources SET hash = 'other' WHERE path = ?", faults.NOTE)
    faults.delete_note(desk.sandbox)
    assert "--from index-text" in desk.blockers()["no_earlier_version"]
    desk.repaired(source="index-text")
    assert faults.NOTE_FACT in (desk.workspace / faults.NOTE).read_text()


def test_a_wrong_line_goes_and_the_right_one_returns(desk):
    take_snapshot(desk.sandbox)
    (note := desk.workspace / "MEMORY.md").write_text(f"# Memory\n\n- The {faults.WRONG_FACT}.\n- Buy twine.\n")
    desk.repaired(wrong_fact=faults.WRONG_FACT, fact=faults.MEMORY_FACT)
    assert note.read_text() == MEMORY + "- Buy twine.\n"


def test_a_wrong_line_with_nothing_to_restore_is_dropped_in_place(desk):
    (note := desk.workspace / "MEMORY.md").write_text(f"- Buy twine.\n- The {faults.WRONG_FACT}.\n{MEMORY}")
    desk.repaired(wrong_fact=faults.WRONG_FACT)
    assert note.read_text() == f"- Buy twine.\n{MEMORY}"


def test_the_operators_file_goes_through_a_link_as_it_was_when_approved(desk):
    note, real, own = desk.workspace / "MEMORY.md", desk.sandbox.home / "real.md", desk.sandbox.cwd / "own.md"
    note.rename(real)
    real.chmod(0o640)
    note.symlink_to(real)
    own.write_text("- Right.\n")
    desk.repaired(symptom="wrong_note", action="repair_memory", files=["MEMORY.md"], source=own)
    assert (note.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "- Right.\n", 0o640)


@pytest.mark.parametrize("name", ["../openclaw.json", "../x.md", "memory/../../x.md", ".git/x.md", "memory/out/x.md"])
def test_file_cannot_leave_the_memory_files(desk, name):
    (desk.workspace / "memory/out").symlink_to(desk.sandbox.cwd)
    assert list(desk.blockers(symptom="wrong_note", files=[name])) == ["file_outside_memory"]


def test_a_note_changed_after_approval_needs_a_new_approval(desk):
    faults.empty_note(desk.sandbox)
    case = desk.approved()
    (note := desk.workspace / "MEMORY.md").write_text("- New.\n")
    with pytest.raises(GateClosed, match="approval_required"):
        execute.act(case)
    assert note.read_text() == "- New.\n"


def test_the_step_can_be_repeated_and_never_overwrites_other_text(desk):
    faults.empty_note(desk.sandbox)
    case, note = desk.repaired(), desk.workspace / "MEMORY.md"
    (write,) = operations_of(case.read().plan)
    assert write.apply(job_of(case)) is None
    assert note.read_text() == MEMORY
    note.write_text("- New.\n")
    assert [why.code for why in write.apply(job_of(case)).deviations] == ["changed_after_approval"]
    assert note.read_text() == "- New.\n"


def test_without_evidence_the_operator_is_asked_for_the_file(desk):
    assert "MEMORY.md" in desk.blockers(symptom="wrong_note")["no_file_chosen"]


@pytest.mark.parametrize(
    "chunks",
    [
        [(1, 2, "#\nabcdef"), (2, 2, "abcdef\nghijkl"), (2, 4, "ghijkl\nmn\n\nz")],  # whole pieces repeat
        [(1, 1, "#"), (2, 2, "abcdef"), (2, 2, "ghijkl"), (2, 4, "kl\nmn\n\nz")],  # the end of one does
        [(1, 2, "#\nabcdefghijklmn"), (4, 4, "z")],  # a blank line is left out
    ],
)
def test_chunks_are_stitched_across_overlaps_and_cut_lines(chunks):
    assert stitched([Chunk(*chunk) for chunk in chunks]) == "#\nabcdefghijklmn\n\nz"


BANK = "## Pay\n- Account 111-OLD\n- The hose leaks\n- Bins go out on Mondays\n\n## Never use\n- Cheques\n"
CORRECTED = BANK.replace("Account 111-OLD", "Use 222-NEW from now on")


def reasons(case, kind):
    return {reason.code: reason.detail for reason in getattr(case.read().planned, kind)}


def test_a_wrong_fact_takes_out_its_line_and_restores_nothing(desk):
    (note := desk.workspace / "MEMORY.md").write_text(MEMORY + BANK)
    take_snapshot(desk.sandbox)
    note.write_text(f"{MEMORY}{CORRECTED}- The {faults.WRONG_FACT}.\n")
    case = desk.repaired(wrong_fact=faults.WRONG_FACT)
    assert note.read_text() == MEMORY + CORRECTED
    assert reasons(case, "losses") == {"lines_dropped": f"- The {faults.WRONG_FACT}."}


@pytest.mark.parametrize("keep", [lambda desk: take_snapshot(desk.sandbox), lambda desk: commit(desk.workspace)])
def test_a_fact_comes_back_without_what_was_corrected_or_removed(desk, keep):
    (note := desk.workspace / "MEMORY.md").write_text(f"{MEMORY}{BANK}- Removed on purpose\n")
    keep(desk)
    note.write_text(MEMORY + CORRECTED.replace("- Bins go out on Mondays\n", f"- The {faults.WRONG_FACT}.\n"))
    case = desk.repaired(wrong_fact=faults.WRONG_FACT, fact="go out on Mondays")
    assert note.read_text() == MEMORY + CORRECTED
    assert "only_fact_restored" in reasons(case, "remarks")


def test_a_lost_note_returns_as_it_last_was_even_if_only_an_older_version_has_the_fact(desk):
    note = desk.workspace / "MEMORY.md"
    for text in (MEMORY + BANK, MEMORY + CORRECTED.replace("- Cheques\n", "")):
        note.write_text(text)
        take_snapshot(desk.sandbox)
    note.write_text("")
    desk.repaired(fact="cheques")
    assert note.read_text() == MEMORY + CORRECTED


def test_newer_lines_of_an_overwritten_note_stay_under_their_headings(desk):
    old = f"{MEMORY}## Alice\n- Allergic to nuts\n## Safe to delete\n- Caches\n## Never delete\n- Photos\n"
    (note := desk.workspace / "MEMORY.md").write_text(old)
    take_snapshot(desk.sandbox)
    note.write_text("# Memory\n## Bob\n- Allergic to nuts\n## Safe to delete\n- Downloads\n")
    case = desk.repaired()
    assert [line for line in note.read_text().removeprefix(MEMORY).splitlines() if line] == [
        "## Alice", "- Allergic to nuts", "## Bob", "- Allergic to nuts",
        "## Safe to delete", "- Caches", "- Downloads", "## Never delete", "- Photos",
    ]  # fmt: skip
    assert not reasons(case, "losses")


@pytest.mark.parametrize("data", ["- Café\n".encode("utf-16"), "- Café\n".encode("latin-1"), b"- Cafe\n\0\0\0"])
def test_a_note_that_is_not_utf8_is_refused_and_can_be_replaced_whole(desk, data):
    take_snapshot(desk.sandbox)
    (note := desk.workspace / "MEMORY.md").write_bytes(data)
    assert desk.blockers(layer="workspace", action="repair_memory", files=["MEMORY.md"]) == {"note_not_utf8": str(note)}
    case = desk.repaired(rollback=True, files=["MEMORY.md"], source="index")
    assert (note.read_text(), list(reasons(case, "losses"))) == (MEMORY, ["unreadable_note_replaced"])


def test_an_earlier_version_that_is_not_utf8_is_not_merged(desk):
    (note := desk.workspace / "MEMORY.md").write_bytes(MEMORY.encode("utf-16"))
    take_snapshot(desk.sandbox)
    note.write_text("")
    assert list(desk.blockers()) == ["note_not_utf8"]


def test_a_short_git_id_takes_a_note_that_has_only_grown_back_to_that_version(desk):
    revision = commit(desk.workspace)
    (note := desk.workspace / "MEMORY.md").write_text(f"{MEMORY}- Later.\n")
    case = desk.repaired(symptom="wrong_note", files=["MEMORY.md"], source=f"git:{revision[:7]}")
    assert (note.read_text(), reasons(case, "losses")) == (MEMORY, {"lines_dropped": "# Memory > - Later."})


def notes_in(workspace):
    return {str(path.relative_to(workspace)): path.read_bytes() for path in memory_files(workspace)}


def test_a_rollback_makes_every_note_as_it_was_and_undo_brings_today_back(each_desk):
    workspace, then = each_desk.workspace, notes_in(each_desk.workspace)
    take_snapshot(each_desk.sandbox)
    time.sleep(0.02)
    moment = datetime.now().isoformat()
    time.sleep(0.02)
    (workspace / "MEMORY.md").write_text(f"{MEMORY}- Since then.\n")
    (workspace / faults.NOTE).unlink()
    (workspace / "memory/new.md").write_text("- New.\n")
    take_snapshot(each_desk.sandbox)
    today = notes_in(workspace)
    case = each_desk.repaired(at=moment)
    assert notes_in(workspace) == then
    lost = [loss.detail for loss in case.read().planned.losses if loss.code == "lines_dropped"]
    assert lost == ["# Memory > - Since then.", "- New."]
    assert "Since then" not in case.read_receipts().model_dump_json()
    undo.revert(case, "undo")
    assert notes_in(workspace) == today


@pytest.mark.parametrize("kind", ["git", "snapshot"])
def test_a_rollback_to_a_version_also_removes_the_notes_that_it_lacks(desk, kind):
    then = notes_in(desk.workspace)
    label = f"git:{commit(desk.workspace)[:7]}" if kind == "git" else label_of(take_snapshot(desk.sandbox).archive)
    (desk.workspace / "MEMORY.md").write_text("- Other.\n")
    (desk.workspace / "memory/new.md").write_text("- New.\n")
    commit(desk.workspace)
    desk.repaired(rollback=True, source=label)
    assert notes_in(desk.workspace) == then


@pytest.mark.parametrize(
    ("asked", "code"),
    [
        ({"at": "now"}, "nothing_would_change"),
        ({"at": "2001-01-01"}, "no_version_then"),
        ({"at": "2001-01-01", "files": ["MEMORY.md"]}, "no_version_then"),
        ({"source": "git:1234567", "files": ["MEMORY.md"]}, "no_earlier_version"),
        ({"source": "snapshot:1234567"}, "no_such_version"),
        ({"at": "now", "files": ["../openclaw.json"]}, "file_outside_memory"),
    ],
)
def test_a_rollback_that_cannot_work_is_refused_by_name(desk, asked, code):
    assert list(desk.blockers(rollback=True, **asked)) == [code]


def test_a_note_that_a_rollback_removed_and_the_agent_began_anew_keeps_both_texts_through_undo(desk):
    label = label_of(take_snapshot(desk.sandbox).archive)
    (note := desk.workspace / "memory/new.md").write_text("- Morning.\n")
    case = desk.repaired(rollback=True, source=label)
    undo.revert(case, "undo")
    undo.revert(case, "redo")
    assert not note.exists()
    note.write_text("- Evening.\n")
    undo.revert(case, "undo")
    assert note.read_text() == "- Morning.\n- Evening.\n"
