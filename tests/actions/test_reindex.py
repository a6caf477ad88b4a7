import pytest

from runbook_lib.actions import operations_of
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.training import faults


@pytest.mark.parametrize(
    ("version", "damage", "way"),
    [
        (TESTED[0], faults.edit_behind_index, "update"),
        (TESTED[0], faults.lose_chunks, "force"),
        (TESTED[0], faults.orphan_index_rows, "reset"),
        (TESTED[1], faults.orphan_index_rows, "force"),
    ],
)
def test_only_the_affected_agent_gets_the_narrowest_command(open_desk, version, damage, way):
    desk = open_desk(version, agents=2)
    damage(desk.sandbox)
    plan = desk.planned().read().planned
    assert [(one.agent, one.way) for one in operations_of(plan)] == [("main", way)]
    assert [(t.path, t.effect) for t in plan.targets] == [(str(desk.sandbox.agent_database("main")), "modify")]


def test_it_refuses_while_the_index_holds_a_last_copy(desk):
    faults.delete_note(desk.sandbox)
    assert faults.NOTE in desk.blockers(layer="index")["index_holds_last_copy"]
    assert desk.blockers(removed_on_purpose=True) == {}


def test_it_names_the_repair_that_has_to_come_first(desk):
    faults.damage_agent_database(desk.sandbox)
    assert list(desk.blockers(layer="index")) == ["database_blocks_reindex"]
