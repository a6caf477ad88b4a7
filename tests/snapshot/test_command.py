"""`runbook snapshot`: whole-install snapshots, the restore drill, and pruning."""

import json
import os
from pathlib import Path

import pytest

from runbook_lib import snapshot
from runbook_lib.incident.record import Execution
from runbook_lib.incident.store import now
from tests.command import ask, contents, runbook
from tests.incidents import at_approval, bare_install


def answer(*arguments, code=0):
    return json.loads(runbook("snapshot", *arguments, "--json", code=code).stdout)


def test_create_follows_the_links_that_an_install_depends_on(tmp_path):
    state = bare_install()
    elsewhere = state.parent / "synced"
    (state / "workspace").rename(elsewhere)
    (state / "workspace").symlink_to(elsewhere)
    made = answer("create")
    answer("restore", made["archive"], "--to", tmp_path / "out")
    assert (tmp_path / "out" / str(elsewhere)[1:] / "MEMORY.md").read_bytes() == (elsewhere / "MEMORY.md").read_bytes()
    assert made.keys() == {"archive", "files", "bytes"}
    assert (
        answer("restore", made["archive"], "--to", tmp_path / "out", code=2)["error"]["code"] == "destination_not_empty"
    )


def test_a_damaged_archive_fails_verification_and_is_never_pruned():
    bare_install()
    damaged = Path(answer("create")["archive"])
    answer("create")
    damaged.write_bytes(damaged.read_bytes()[:-20])
    assert answer("verify", damaged, code=1)["error"]["code"] == "archive_damaged"
    assert answer("prune", "--keep", "0", "--yes")["remove"] == []


@pytest.mark.slow
def test_prune_previews_names_lost_undos_and_spares_what_is_needed():
    bare_install()
    finished, unfinished = at_approval(), at_approval()
    finished.update(execution=Execution(started_at=now(), finished_at=now(), memory=()))
    old, newest = answer("create")["archive"], answer("create")["archive"]
    assert {row["archive"] for row in answer("prune", "--keep", "0")["remove"]} == {old}

    runbook("undo", finished.id, "--yes", code=0)
    everything = {row["archive"] for row in answer("list")}
    preview = answer("prune", "--keep", "0")
    assert {row["archive"] for row in answer("list")} == everything
    assert {row["archive"]: row["undo"] for row in preview["remove"]} == {
        finished.diagnosis.opening_snapshot.archive: None,
        finished.record.backup.snapshot.archive: f"runbook undo {finished.id}",
        old: None,
    }
    answer("prune", "--keep", "0", "--yes")
    left = {row["archive"] for row in answer("list")}
    assert left == {*unfinished.record.archives, newest, finished.record.undos[0].before.archive}


def test_a_rehearsal_uses_the_copy_and_leaves_the_live_install_alone(sandbox, tmp_path):
    real = sandbox.home / "linked-research"
    sandbox.workspaces["research"].rename(real)
    sandbox.workspaces["research"].symlink_to(real)
    archive = ask(sandbox, "snapshot", "create", code=0)["archive"]
    for workspace in sandbox.workspaces.values():
        (workspace / "MEMORY.md").write_text("Only the copy has the old words.\n")
    before = snapshot.scan([sandbox.home]).entries

    result = ask(sandbox, "snapshot", "verify", archive, "--rehearse", "--to", tmp_path / "copy", code=0)

    assert result["rehearsed"] == ["config_valid", "memory_searchable (main)", "memory_searchable (research)"]
    assert snapshot.scan([sandbox.home]).entries == before
    assert not sandbox.model.requests
    assert any(name.endswith("MEMORY.md") for name in contents(tmp_path / "copy"))
    assert len(os.listdir(sandbox.root / "runbook/rehearsals")) == 1


def test_a_rehearsal_fails_when_openclaw_cannot_use_the_copy(make_sandbox):
    sandbox = make_sandbox()
    sandbox.config.write_text(sandbox.config.read_text().replace("{", '{"typo": 1,', 1))
    archive = ask(sandbox, "snapshot", "create", code=0)["archive"]
    assert ask(sandbox, "snapshot", "verify", archive, "--rehearse", code=1)["error"]["code"] == "rehearsal_failed"
    assert not os.listdir(sandbox.root / "runbook/scratch")
