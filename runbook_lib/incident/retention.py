"""Which snapshots exist, what each is still good for, and which of them `prune` may remove."""

import os
import shutil
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from runbook_lib.gate.vocabulary import ACTIONS, RESOLVED
from runbook_lib.incident.assessment import OVERTAKEN, assess
from runbook_lib.incident.record import Record
from runbook_lib.incident.store import Store, incident_ids, now, readable_records
from runbook_lib.openclaw.snapshot_paths import WHOLE_INSTALL
from runbook_lib.places import runbook_home
from runbook_lib.snapshot import Summary, list_archives


class Stored(NamedTuple):
    summary: Summary
    needed_by: str | None  # an unfinished incident
    undoes: str | None  # the undo command that would stop working without it
    last_copy: bool  # of notes that only the index still held


def stored_snapshots(folder: Path | None) -> list[Stored]:
    """The snapshots in `folder`; by default, ours and those that incidents have put elsewhere. Oldest first."""
    records = readable_records()
    finished = {record.incident for record in records if _is_finished(record)}
    unfinished = [incident for incident in incident_ids() if incident not in finished]
    # Until it has acted, a repair may draw on any earlier snapshot.
    drawing = [r.incident for r in records if r.incident in unfinished and not r.execution and _draws_on_snapshots(r)]
    last_copies = {Path(archive).name for record in records for archive in _holding_last_copies(record)}
    undos = {Path(archive).name: command for record in records for archive, command in _undos(record)}
    elsewhere = {Path(archive).parent for record in records for archive in record.archives}
    folders = {place.resolve() for place in ([folder] if folder else [runbook_home() / "snapshots", *elsewhere])}
    summaries = sorted((one for place in folders for one in list_archives(place)), key=lambda one: one.created)
    return [
        Stored(
            one,
            next(iter([*(name for name in unfinished if one.label.startswith(name)), *drawing]), None),
            undos.get(one.archive.name),
            one.archive.name in last_copies,
        )
        for one in summaries
    ]


def reasons_to_keep(held: list[Stored], *, keep: int, older_than: timedelta) -> dict[Path, str]:
    """Every snapshot that stays, with the first reason why. The rest may go."""
    intact = [one.summary for one in held if not one.summary.damaged]
    # An incident's snapshot may hold one file only, so it must not displace the last full copy of an install.
    newest_whole = {one.roots[:1]: one for one in intact if one.label == WHOLE_INSTALL}
    rules = [
        ("damaged, or not one of ours", [one.summary for one in held if one.summary.damaged]),
        ("the newest", intact[-1:]),
        *((f"needed by unfinished {one.needed_by}", [one.summary]) for one in held if one.needed_by),
        ("may hold the last copy of a lost note", [one.summary for one in held if one.last_copy]),
        ("the newest of a whole install", list(newest_whole.values())),
        (f"among the newest {keep}", intact[::-1][:keep]),
        ("too recent", [one for one in intact if now() - one.created < older_than]),
    ]
    return {one.archive: reason for reason, summaries in reversed(rules) for one in summaries}


def remove_staged_files() -> None:
    """A repair's new contents may hold secrets. They are needed until the incident is over and cannot be undone."""
    for record in readable_records():
        staged = Store(record.incident).staged
        if staged.exists() and _is_finished(record) and not any(os.path.exists(path) for path, _ in _undos(record)):
            shutil.rmtree(staged)


def _draws_on_snapshots(record: Record) -> bool:
    action = record.diagnosis and record.diagnosis.action
    return bool(action and "source" in ACTIONS[action].options)


def _holding_last_copies(record: Record) -> Iterator[str]:
    losses = record.plan.losses if record.plan and record.execution else ()
    if record.diagnosis and any(loss.code == "last_copies_leave_index" for loss in losses):
        yield record.diagnosis.opening_snapshot.archive


def _is_finished(record: Record) -> bool:
    if record.interrupted or not record.diagnosis:
        return False
    found = assess(record, now())
    closed = record.undone or record.rejected or OVERTAKEN.code in found.reasons
    return found.state in RESOLVED or found.verdict.rule <= 2 or closed


def _undos(record: Record) -> Iterator[tuple[str, str]]:
    command = f"runbook undo {record.incident}"
    if record.execution and record.backup and record.backup.snapshot and record.diagnosis:
        yield record.backup.snapshot.archive, command
        if record.traces.migration:
            yield record.diagnosis.opening_snapshot.archive, command
    for undo in record.undos if record.undone else ():
        yield undo.before.archive, f"{command} --redo"
