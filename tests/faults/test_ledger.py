"""Stories of notes, incidents and kills, and proof that their oracle sees a loss. `make soak` plays many more."""

import random
from collections import Counter

import pytest

from runbook_lib.openclaw.releases import TESTED
from tests.conftest import obtain_as_user
from tests.faults.ledger import Story, rig_for

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with rig_for(obtain_as_user(TESTED[0]), tmp_path_factory.mktemp("stories")) as rig:
        yield rig


def play(rig, seeds):
    counts, kills = Counter(), []
    for seed in seeds:
        story = Story(rig, random.Random(seed), kills)
        story.play(4)
        counts += story.counts
    return counts + Counter(kills=len(kills))


def test_no_line_is_ever_lost(stage):
    counts = play(stage, range(4))
    assert counts.keys() >= {"user", "agent", "program", "kills", "verified_repair", "undo", "pruned"}


@pytest.mark.parametrize(
    ("part", "broken"),
    [
        ("runbook_lib.actions.resetting._move_aside", lambda *_, **__: False),
        ("runbook_lib.stages.undo.rebased", lambda base, present, wanted: wanted),
    ],
    ids=["a reset deletes and unpacks", "undo forgets later lines"],
)
def test_a_runbook_that_loses_lines_is_caught(stage, monkeypatch, part, broken):
    monkeypatch.setattr(part, broken)
    with pytest.raises(AssertionError, match="Gone, or under another heading"):
        play(stage, range(20))
