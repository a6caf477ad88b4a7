"""Repairs for memory that is whole, and still does not reach the agent."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runbook_lib.actions.merging import cut_out
from runbook_lib.stages import checks, undo
from runbook_lib.training import faults
from runbook_lib.training.sandbox import NOTES
from tests.command import contents
from tests.incidents import unmet

MEMORY = NOTES["main"]["MEMORY.md"]
SEEDS = "".join(f"- Seed row {number} was checked and found in order.\n" for number in range(500))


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
    memory.write_text(whole := f"{MEMORY}\n## Seeds\n\n{SEEDS}\n## Tools\n\n- The hoe is blunt.\n")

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


def test_a_split_answers_for_its_own_file_and_remarks_on_another_that_is_overlong(desk):
    for name in ("MEMORY.md", "USER.md"):
        with (desk.workspace / name).open("a") as note:
            note.write(f"\n## Seeds\n{SEEDS}")
    case = desk.repaired(sections=["Seeds"], files=["MEMORY.md"])

    def remains():
        return [[why.code for why in part] for part in checks.what_remains(case.resolve(), case.read(), ["main"])]

    assert remains() == [[], ["other_faults_remain"]]
    (desk.workspace / "MEMORY.md").write_text(MEMORY + SEEDS)
    assert remains()[0] == ["memory_over_allowance"]


@pytest.mark.parametrize(("key", "value"), [("tools.deny", ["memory_search"]), ("memory.search.enabled", False)])
def test_no_line_is_put_where_the_agent_would_never_get_it(desk, key, value):
    with faults.editing_config(desk.sandbox) as config:
        faults.put(config, key, value)
    saving = {"action": "save_fact", "decisions": ["Sow in March."]}
    assert desk.blockers(**saving) == {}
    (desk.workspace / "MEMORY.md").write_text(f"{MEMORY}## Seeds\n{SEEDS}")
    assert key in desk.blockers(**saving)["search_needed"]
    assert key in desk.blockers(action="split_memory", sections=["Seeds"])["search_needed"]


def test_a_line_is_not_saved_into_a_file_that_is_withheld(desk):
    with faults.editing_config(desk.sandbox) as config:
        faults.put(config, "agents.defaults.contextInjection", "never")
    desk.repaired(action="save_fact", decisions=["Sow in March."])
    holding = [path.parent.name for path in desk.workspace.rglob("*.md") if "Sow in March." in path.read_text()]
    assert holding == ["memory"]


def test_a_note_that_no_name_would_make_readable_is_not_renamed(desk):
    (note := desk.workspace / "memory/trip.txt").write_text("- The ferry leaves at nine.\n", "utf-16")
    assert desk.blockers() == {"note_not_utf8": str(note)}


@pytest.mark.parametrize("last", ["## Never use", "Never use:"])
def test_a_saved_line_falls_under_no_heading_of_something_else(desk, last):
    (note := desk.workspace / "MEMORY.md").write_text(before := f"{MEMORY}\n{last}\n- Account 111\n")
    cases = [desk.repaired(decisions=[line]) for line in ("Account 222", "Account 333")]
    assert note.read_text() == f"{before}\n## Saved by the operator\n- Account 222\n- Account 333\n"
    for case in reversed(cases):
        undo.revert(case, "undo")
    assert note.read_text() == before
