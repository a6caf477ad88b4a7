import sqlite3
from contextlib import closing

import pytest

from runbook_lib.actions import operations_of
from runbook_lib.openclaw.databases import rows
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.stages import undo
from runbook_lib.training import faults
from runbook_lib.training.drills import take_snapshot
from tests.incidents import job_of, unmet


def test_the_newest_sound_copy_comes_back_with_its_wal_although_no_command_works(each_desk):
    sandbox, database = each_desk.sandbox, each_desk.sandbox.state_database
    take_snapshot(sandbox)
    with closing(sqlite3.connect(database)) as writer:
        writer.executescript("CREATE TABLE mark (n); INSERT INTO mark VALUES (7)")
        take_snapshot(sandbox)
    faults.damage_shared_database(sandbox)
    take_snapshot(sandbox)
    damaged = database.read_bytes()
    each_desk.program.write_text(
        f"#!/bin/sh\necho {sandbox.toolchain.version}\ncase $* in *--version) ;; *) exit 1; esac"
    )

    case = each_desk.repaired()
    for operation in operations_of(case.read().plan):
        operation.apply(job_of(case))  # again, as after a kill
    assert rows(database, "SELECT n FROM mark") == [7]
    (aside,) = database.parent.glob("*.damaged-*")
    assert (aside / database.name).read_bytes() == damaged
    assert not unmet(case)
    undo.revert(case, "undo")
    assert (database.read_bytes(), aside.exists()) == (damaged, False)
    assert unmet(case)


@pytest.mark.parametrize(
    ("version", "damage", "with_copy", "without"),
    [
        (
            TESTED[0],
            faults.damage_agent_database,
            ["later_chats_lost", "later_keys_lost"],
            ["chats_lost", "stored_keys_lost"],
        ),
        (TESTED[1], faults.damage_agent_database, ["later_keys_lost"], ["stored_keys_lost"]),
        (
            TESTED[0],
            faults.damage_shared_database,
            ["later_keys_lost", "later_state_lost", "distrust_forgotten"],
            ["stored_keys_lost", "state_lost", "distrust_forgotten"],
        ),
        (
            TESTED[1],
            faults.damage_shared_database,
            ["later_keys_lost", "later_state_lost"],
            ["stored_keys_lost", "state_lost"],
        ),
    ],
)
def test_the_plan_says_what_each_way_costs(open_desk, version, damage, with_copy, without):
    desk = open_desk(version)
    take_snapshot(desk.sandbox)
    damage(desk.sandbox)
    assert [loss.code for loss in desk.planned().read().planned.losses] == with_copy
    assert [loss.code for loss in desk.planned(set_aside=True).read().planned.losses] == without


def test_a_wrong_source_lists_the_right_ones(desk):
    take_snapshot(desk.sandbox)
    faults.damage_agent_database(desk.sandbox)
    label = desk.blockers(source="snapshot:none")["no_such_copy"].split()[1]
    assert desk.blockers(source=label) == {}


def test_sound_databases_are_left_alone(desk):
    assert list(desk.blockers(layer="state", set_aside=True)) == ["no_damaged_database"]
