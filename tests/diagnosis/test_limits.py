"""Files of any size and folders of any shape get an answer, in bounded memory."""

import os
import tracemalloc

from runbook_lib.files import remove_tree
from runbook_lib.openclaw.memory import memory_files
from runbook_lib.training import faults

HEALTHY = ([], "none", None)


def test_huge_files_are_named_and_not_read(workspace, verdict, finding):
    huge = [workspace / name for name in ("memory/huge.md", "memory/export.txt", "SOUL.md")]
    for path in huge:
        with path.open("wb") as sparse:
            sparse.truncate(3 * 2**30)
    tracemalloc.start()
    try:
        assert verdict(fact=faults.NOTE_FACT) == HEALTHY
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()
    assert finding("memory_file_too_large").paths == tuple(map(str, huge[:2]))
    assert verdict(fact=faults.NEW_FACT)[0] == ["fact_untraceable"]


def test_a_note_below_a_thousand_folders_and_beside_a_link_loop_is_found(workspace, finding):
    folder = workspace / "memory"
    (folder / "loop").symlink_to("loop")
    (folder / "back").symlink_to(".")
    try:
        for _ in range(1100):
            os.mkdir(folder := folder / "d")
        (folder / "deep.md").write_text(faults.NEW_FACT)
        assert finding("index_lagging").paths == (str(folder / "deep.md"),)
        assert folder / "deep.md" in memory_files(workspace)
    finally:
        remove_tree(workspace / "memory/d")


def test_a_workspace_that_is_a_link_loop_has_vanished(workspace, verdict):
    remove_tree(workspace)
    workspace.symlink_to(workspace.name)
    assert verdict(fact=faults.NOTE_FACT)[0][0] == "workspace_vanished"
