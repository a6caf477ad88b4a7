"""After a full reset the canary's search builds the index, and `memory index` runs only if that falls short."""

import sys

import pytest

from runbook_lib.training import faults

_INDEX_AND_SEARCH = """
import sys
from runbook_lib.incident.case import Case
from runbook_lib.stages import verify
with verify.checking(Case(sys.argv[1])) as check:
    check.index_ready()
    check.canary_found()
"""


@pytest.mark.parametrize(
    ("search_fails_once", "expected"),
    [(False, ["memory search"]), (True, ["memory search", "memory index", "memory search"])],
)
def test_indexing_runs_only_if_the_first_search_has_not_done_it(after_reset, search_fails_once, expected):
    rig = after_reset
    (rig.bin / "verifies").touch()
    (rig.bin / "calls").write_text("")
    (rig.bin / "crowded").mkdir()
    if search_fails_once:
        (rig.bin / "crowded/memory").touch()

    assert rig.call(sys.executable, "-c", _INDEX_AND_SEARCH, rig.id).returncode == 0

    assert (rig.bin / "calls").read_text().splitlines() == expected
    results = {check["check"]: check["result"] for check in rig.record()["verification"]["checks"]}
    assert results == {"index_ready": "passed", "canary_found": "passed"}


def test_a_failing_default_provider_is_not_hidden_by_an_index_of_keywords(after_reset):
    rig = after_reset
    (rig.bin / "verifies").touch()
    faults.set_search(rig.sandbox, remote={"baseUrl": rig.sandbox.model.url, "apiKey": "placeholder"})

    def index_ready(behaviour):
        rig.sandbox.model.behaviour = behaviour
        assert rig.call(sys.executable, "-c", _INDEX_AND_SEARCH, rig.id).returncode == 0
        return rig.record()["verification"]["checks"][0]["result"]

    with rig.sandbox:
        assert [index_ready("unauthorised"), index_ready("honest")] == ["failed", "passed"]
