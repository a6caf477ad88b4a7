"""After a full reset the canary's search builds the index, and `memory index` runs only if that falls short."""

import sys

import pytest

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
