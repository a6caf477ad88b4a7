"""Repairs for memory that is whole, and still does not reach the agent."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runbook_lib.actions.merging import cut_out
from runbook_lib.stages import undo
from runbook_lib.training import faults
from runbook_lib.training.sandbox import NOTES
from tests.command import contents
from tests.incidents import unmet

MEMORY = NOTES["main"]["MEMORY.md"]


def under_headings(text):
    """Each line that is no heading, with the headings above it."""
    above, found = {}, Counter()
    for line in filter(None, text.splitlines()):
        if level := len(line) - len(line.lstrip("#")):
            above = {depth: title for depth, title in above.items() if depth < level} | {level: line}
        else:
            found[*above.values(), line] += 1
    return found


@given(st.lists(st.sampled_from(["# A", "## B", "## C", "### D", "- one", "- two", "three", ""])), st.data())
def test_wherever_a_note_is_cut_each_line_is_in_one_part_under_its_headings(lines, data):
    text = "".join(f"{line}\n" for line in lines)
    first, last = sorted(data.draw(st.integers(0, len(lines))) for _ in range(2))
    staying, moved = cut_out(text, set(range(first, last)))
    if len({line for line in lines if line.startswith("#")}) == sum(line.startswith("#") for line in lines):
        assert under_headings(staying) + under_headings(moved) == under_headings(text)
    assert set(lines[first:last]) - {""} <= set(moved.splitlines())


def test_an_overlong_memory_offers_its_sections_and_loses_no_line(desk):
    memory = desk.workspace / "MEMORY.md"
    seeds = "".join(f"- Seed row {number} was checked and found in order.\n" for number in range(500))
    memory.write_text(whole := f"{MEMORY}\n## Seeds\n\n{seeds}\n## Tools\n\n- The hoe is blunt.\n")

    (asking,) = desk.planned().read().planned.blockers
    assert asking.code == "no_section_chosen"
    assert [option.request for option in asking.options if "(Seeds" in option.label] == [{"sections": "5-507"}]
    assert list(desk.blockers(sections=["Tools"])) == ["no_section_chosen"]
    assert list(desk.blockers(sections=["Bulbs"])) == ["no_such_section"]

    case = desk.repaired(sections=["seeds"])
    moved = desk.workspace / "memory/from-memory-1.md"
    assert under_headings(memory.read_text()) + under_headings(moved.read_text()) == under_headings(whole)
    assert "Seed row" not in memory.read_text()
    undo.revert(case, "undo")
    assert (memory.read_text(), moved.exists()) == (whole, False)


def test_damage_comes_before_an_overlong_memory(desk):
    faults.overfill_memory(desk.sandbox)
    faults.lose_chunks(desk.sandbox)
    assert desk.planned().read().diagnosed.action == "reindex"


@pytest.mark.parametrize(
    ("name", "proper"),
    [
        ("memory.md", "memory/memory.md"),  # MEMORY.md is there too
        ("2026-03-09.md", "memory/2026-03-09-2.md"),
        ("memory/trip.txt", "memory/trip.md"),
        ("Memories/old/trip.markdown", "memory/old/trip.md"),
    ],
)
def test_a_misnamed_note_gets_a_free_name_and_its_later_lines_follow_it_back(desk, name, proper):
    (note := desk.workspace / name).parent.mkdir(parents=True, exist_ok=True)
    note.write_text("- The ferry leaves at nine.\n")
    others = {path: digest for path, digest in contents(desk.workspace).items() if path != str(note)}

    case = desk.repaired()
    assert (case.read().diagnosed.action, unmet(case), note.exists()) == ("rename_note", [], False)
    with (desk.workspace / proper).open("a") as renamed:
        renamed.write("- Back by six.\n")
    undo.revert(case, "undo")

    assert note.read_text() == "- The ferry leaves at nine.\n- Back by six.\n"
    assert {path: digest for path, digest in contents(desk.workspace).items() if path != str(note)} == others


def test_a_line_is_saved_where_no_chat_has_drifted(open_desk):
    desk = open_desk(agents=2)
    assert list(desk.blockers(decisions=["Sow in March."])) == ["no_agent_chosen"]
    case = desk.repaired(decisions=["Sow in March."], agent="main")
    assert case.read().diagnosed.action == "save_fact"
    assert (desk.workspace / "MEMORY.md").read_text() == f"{MEMORY}- Sow in March.\n"
