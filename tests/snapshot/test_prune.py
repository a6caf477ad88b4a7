"""`runbook snapshot prune`: what stays, and what is said about the rest."""

import json
import os
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from runbook_lib import snapshot
from runbook_lib.incident.record import Execution
from runbook_lib.incident.store import now
from runbook_lib.openclaw.install import require_install
from runbook_lib.openclaw.snapshot_paths import memory_only, whole_install
from runbook_lib.places import snapshot_folder
from runbook_lib.snapshot import writer
from tests.command import runbook
from tests.incidents import at_approval, bare_install


def answer(*arguments):
    return json.loads(runbook("snapshot", *arguments, "--json", code=0).stdout)


def left():
    return [row["archive"] for row in answer("list")]


def taken_at(time, label="whole", profile=None):
    class Clock(datetime):
        now = staticmethod(time.astimezone)

    roots = {"whole": whole_install, "memory": memory_only}[label](require_install(os.environ, profile))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "datetime", Clock)
        return str(snapshot.create(roots, snapshot_folder(None), label=label).archive)


def test_a_damaged_archive_fails_verification_and_is_never_pruned():
    bare_install()
    damaged, _ = Path(taken_at(now())), taken_at(now())
    damaged.write_bytes(damaged.read_bytes()[:-20])
    assert "archive_damaged" in runbook("snapshot", "verify", damaged, "--json", code=1).stdout
    assert answer("prune", "--keep", "0", "--yes")["remove"] == []


@pytest.mark.parametrize("days_off", [[365, 365, 365, 0], [0, 0, -9000, -9000], [365, 0, -365, 700, 0, 0]])
def test_the_one_taken_last_stays_whatever_the_clock_said(days_off):
    bare_install()
    made = [taken_at(now() + timedelta(days=days)) for days in days_off]
    assert left() == made
    assert answer("prune", "--keep", "0", "--older-than", "1")["remove"] == []
    answer("prune", "--yes")
    assert left() == made[-3:]


def test_each_profile_in_a_linked_home_keeps_its_only_whole_snapshot(tmp_path, monkeypatch):
    state = bare_install()
    (state.parent / ".openclaw-work").mkdir()
    (tmp_path / "home").symlink_to(state.parent)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    made = [taken_at(now(), profile=profile) for profile in ("work", None, None)]
    answer("prune", "--keep", "0", "--yes")
    assert left() == [made[0], made[2]]


def test_days_and_weeks_are_local_and_counted_for_each_kind(monkeypatch):
    bare_install()
    monkeypatch.setenv("TZ", "EST5")
    times = [
        "02T12",
        "07T12",
        "10T12",
        "16T12",
        "17T12",
        "18T03",
        "18T12",
        "18T13",
    ]  # the 2nd is a Monday
    whole = taken_at(datetime.fromisoformat("2020-03-01T12:00Z"))
    made = {taken_at(datetime.fromisoformat(f"2020-03-{time}:00Z"), "memory"): time for time in times}
    answer("prune", "--keep", "0", "--keep-daily", "2", "--keep-weekly", "3", "--yes")
    assert [made.get(archive, archive) for archive in left()] == [whole, "07T12", "10T12", "18T03", "18T13"]


def test_it_names_each_note_with_lines_that_would_be_left_nowhere():
    workspace = bare_install() / "workspace"
    for versions in [("a\nb\nc\n", "1\n", "x\n"), ("a\nb\n", "1\n2\n", None), ("a\n", "1\n2\n3\n", None)]:
        for name, text in zip(("MEMORY.md", "memory/grows.md", "memory/gone.md"), versions, strict=True):
            (workspace / name).write_text(text) if text else (workspace / name).unlink(missing_ok=True)
        (workspace / "SOUL.md").write_text(versions[0])
        taken_at(now())
    assert answer("prune", "--keep", "2")["last_copies"] == [
        {"path": str(workspace / "MEMORY.md"), "lines": 1},
        {"path": str(workspace / "SOUL.md"), "lines": 1},
        {"path": str(workspace / "memory/gone.md"), "lines": 1},
    ]
    said = runbook("snapshot", "prune", "--keep", "1", "--yes", code=0).stdout
    assert f"last copy of 2 lines of {workspace}/MEMORY.md" in said


@pytest.mark.slow
def test_it_names_lost_undos_spares_what_is_needed_and_then_drops_the_secrets():
    bare_install()
    finished, unfinished = at_approval(fact="the key is 4711"), at_approval()
    finished.write(execution=Execution(started_at=now(), finished_at=now(), memory=()))
    (late := finished.staged / "late/MEMORY.md").parent.mkdir(parents=True)
    late.write_text("Written during the reset.\n")
    old, newest = taken_at(now()), taken_at(now())
    assert [row["archive"] for row in answer("prune", "--keep", "0")["remove"]] == [old]

    runbook("undo", finished.id, "--yes", code=0)
    everything, record = left(), finished.read()
    preview = answer("prune", "--keep", "0")
    assert left() == everything
    assert {row["archive"]: row["undo"] for row in preview["remove"]} == {
        record.diagnosis.opening_snapshot.archive: None,
        record.backup.snapshot.archive: f"runbook undo {finished.id}",
        old: None,
    }
    assert answer("prune", "--keep", "0", "--yes")["last_copies"] == []
    assert set(left()) == {*unfinished.read().archives, newest, record.undos[0].before.archive}
    assert late.exists()
    assert "4711" in (finished.folder / "record.json").read_text()

    taken_at(now())
    assert answer("prune", "--keep", "0")["last_copies"] == [{"path": str(late), "lines": 1}]
    answer("prune", "--keep", "0", "--yes")
    assert not finished.staged.exists()
    assert "4711" not in (finished.folder / "record.json").read_text()
