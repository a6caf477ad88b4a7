"""A note repair is killed at each step, the agent writes on, and the operator goes either way."""

from itertools import count

import pytest

from runbook_lib.training import faults
from tests.faults.steps import finish, kill_at

pytestmark = pytest.mark.real

WRONG, LATER = f"- The {faults.WRONG_FACT}.\n", "- The gate sticks.\n"


@pytest.mark.parametrize("way_on", ["undo", "resume"])
def test_a_line_that_is_added_after_a_kill_stays(rig, way_on):
    rig.load("unasked")
    memory = rig.workspace / "MEMORY.md"
    right = memory.read_text()
    memory.write_text(right + WRONG)
    rig.approved(layer="workspace", wrong_fact=faults.WRONG_FACT)
    rig.save("repair")
    names, seen = sorted(rig.workspace.iterdir()), set()
    for point in count():
        rig.load("repair")
        numbers = count()
        if not (step := kill_at(rig, "05_execute", lambda _, numbers=numbers, point=point: next(numbers) == point)):
            break
        seen.add(memory.read_text())
        with memory.open("a") as stream:
            stream.write(LATER)

        finish(rig, way_on)

        if way_on == "undo" or rig.assess().state != "verified_repair":
            finish(rig, "undo")
            assert memory.read_text() == right + WRONG + LATER, step
        else:
            assert memory.read_text() == right + LATER, step
        assert sorted(rig.workspace.iterdir()) == names, step
    assert seen == {right + WRONG, right}
