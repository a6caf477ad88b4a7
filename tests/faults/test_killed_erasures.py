"""`forget`, `wipe` and `purge` are killed before each of their changes. The text goes all the same."""

import json
from itertools import count, islice

import pytest

from runbook_lib import snapshot
from runbook_lib.training import faults
from tests.faults.steps import Stepped, finish
from tests.oracle import places_with

pytestmark = pytest.mark.real


def approve(rig, **request):
    rig.load("unasked")
    (rig.workspace / "memory/shed.md").write_text(f"- The shed opens with {faults.SECRET}.\n")
    (chats := rig.sandbox.state / "agents/main/sessions").mkdir(exist_ok=True)
    (chats / "old.jsonl.deleted.1").write_text(json.dumps({"message": {"content": faults.SECRET}}) + "\n")
    faults.change_index(rig.sandbox, "INSERT INTO cache_entries VALUES ('chat', 'last', ?, NULL, 1, 1)", faults.SECRET)
    rig.approved(**request)


def killed_at_each(rig, command, changes):
    rig.save("erasure")
    for point in count():
        rig.load("erasure")
        with Stepped(rig, command) as run:
            step = next(islice((step for step in run if step.change in changes), point, None), None)
        if not step:
            assert point > 2
            return
        yield step


@pytest.mark.parametrize(
    "wish", [{"phrase": faults.SECRET}, {"action": "wipe", "agent": "main"}], ids=["forget", "wipe"]
)
def test_an_erasure_is_finished_after_a_kill_and_can_still_be_undone(rig, wish):
    approve(rig, **wish)
    before = places_with("quokka", rig.sandbox.home)
    for step in killed_at_each(rig, "05_execute", ("edit", "remove")):
        assert finish(rig, "05_execute") is None, step
        assert places_with("quokka", rig.sandbox.home) == set(), step
        assert finish(rig, "undo") is None, step
        assert places_with("quokka", rig.sandbox.home) == before, step


def test_a_purge_removes_nothing_before_its_snapshot_and_is_finished_after_a_kill(rig):
    approve(rig, phrase=faults.SECRET)
    assert finish(rig, "resume") is None
    ours = rig.root / "runbook"
    old = set(ours.glob("snapshots/*.tar.gz"))
    for step in killed_at_each(rig, "purge", ("remove", "record")):
        present = set(ours.glob("snapshots/*.tar.gz"))
        assert old <= present or [snapshot.verify(archive) for archive in present - old], step
        assert finish(rig, "purge") is None, step
        assert places_with("quokka", ours) == set(), step
