import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
import tracemalloc
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from runbook_lib import git, snapshot
from runbook_lib.incident.history import as_of, history_of
from runbook_lib.incident.request import Request
from runbook_lib.incident.versions import Versions, label_of
from runbook_lib.openclaw.install import require_install
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.training.drills import inside, take_snapshot
from runbook_lib.training.sandbox import NOTES
from tests.repositories import commit

MEMORY = NOTES["main"]["MEMORY.md"]


@pytest.fixture
def sandbox(make_sandbox):
    with inside(sandbox := make_sandbox(TESTED[0])):
        yield sandbox


@pytest.fixture
def note(sandbox):
    return sandbox.workspaces["main"] / "MEMORY.md"


def versions_in(sandbox):
    return Versions(require_install(os.environ, sandbox.profile), Request())


def dream(sandbox, text):
    """The row that dreaming writes before it rewrites MEMORY.md."""
    workspace, digest = str(sandbox.workspaces["main"]), hashlib.sha256(text.encode()).hexdigest()
    backup = {"createdAt": datetime.now(UTC).isoformat().replace("+00:00", "Z"), "content": text, "contentHash": digest}
    row = json.dumps({"version": 1, "workspaceDir": workspace, "value": backup})
    with closing(sqlite3.connect(sandbox.state / "state/openclaw.sqlite")) as database, database:
        database.execute(
            "INSERT INTO plugin_state_entries (plugin_id, namespace, entry_key, value_json, created_at)"
            " VALUES ('memory-core', 'dreaming-memory-backups', ?, ?, 0)",
            (digest, row),
        )


def test_every_source_gives_its_version_newest_first(sandbox, note):
    note.write_text("committed\n")
    commit(note.parent, when=time.time() - 1)
    note.write_text("in a snapshot\n")
    take_snapshot(sandbox)
    dream(sandbox, "before a dream\n")
    note.write_text("now\n")
    found = [(version.origin, version.read().decode()) for version in versions_in(sandbox).of(note, old_indexes=False)]
    expected = [("dreaming", "before a dream\n"), ("snapshot", "in a snapshot\n"), ("git", "committed\n")]
    assert found == [*expected, ("index", MEMORY)]
    for version in versions_in(sandbox).of(note):
        assert versions_in(sandbox).named(note, version.label[: len(version.origin) + 7]).read() == version.read()


def test_any_revision_names_a_version_and_nothing_else_does(sandbox, note):
    first = commit(note.parent)
    (note.parent / "other.md").write_text("x")
    untouched = commit(note.parent)
    note.write_text("later\n")
    commit(note.parent)
    versions = versions_in(sandbox)
    for name in (first[:4], first[:7], first, untouched[:7], "HEAD~1"):
        assert versions.named(note, f"git:{name}").read() == MEMORY.encode()
    for label in ("git:", "git:0000000", f"git:--output={note}", "snapshot:", "dreaming:", "nonsense"):
        assert versions.named(note, label) is None
    assert note.read_text() == "later\n"


def test_a_later_snapshot_stands_in_for_a_damaged_one(sandbox, note):
    note.write_text("kept twice\n")
    first, _ = (snapshot.create([note], sandbox.root / "runbook/snapshots", label="x") for _ in range(2))
    with first.archive.open("r+b") as stream:
        stream.write(bytes(40))
    os.utime(first.archive, (1, 1))
    version = next(versions_in(sandbox).of(note))
    assert (version.label, version.read()) == (label_of(first.archive), b"kept twice\n")


def test_an_old_file_time_does_not_hide_a_later_change(sandbox, note):
    note.write_text("good\n")
    take_snapshot(sandbox)
    then = datetime.now(UTC)
    time.sleep(0.03)
    note.write_text("copied with its old time\n")
    os.utime(note, (1, 1))
    assert as_of(versions_in(sandbox), note, then).read() == b"good\n"
    take_snapshot(sandbox)
    assert as_of(versions_in(sandbox), note, then).read() == b"good\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can work on another user's repository")
def test_root_reads_another_users_history():
    with tempfile.TemporaryDirectory() as name:
        (note := Path(name).resolve() / "MEMORY.md").write_text("theirs\n")
        commit(note.parent)
        subprocess.run(["chown", "-R", "54321:54321", name], check=True)
        assert [git.contents(change) for change in git.history(note)] == [b"theirs\n"]


def test_many_large_snapshots_cost_little_memory(sandbox, note):
    (project := note.parent / "project").mkdir()
    for number in range(5000):
        (project / str(number)).write_text(str(number))
    archive = take_snapshot(sandbox).archive
    for number in range(200):
        os.link(archive, archive.with_name(f"20260101T000000Z-whole-{number:08x}.tar.gz"))
    shutil.rmtree(project)

    assert not list(versions_in(sandbox).of(note.parent / "memory/in-no-snapshot.md"))
    tracemalloc.start()
    changes = list(history_of(require_install(os.environ, sandbox.profile), Request()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (peak < 20e6, [change.before for change in changes]) == (True, [None] * len(changes))
