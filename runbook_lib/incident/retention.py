"""Which snapshots exist, what each is still good for, and which of them `prune` may remove."""

import heapq
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from runbook_lib import snapshot
from runbook_lib.files import bytes_in, is_readable, remove_tree, sha256_of
from runbook_lib.gate.rules import Rule
from runbook_lib.gate.vocabulary import ACTIONS, RESOLVED
from runbook_lib.incident.assessment import OVERTAKEN, assess
from runbook_lib.incident.record import Record
from runbook_lib.incident.store import Store, incident_ids, now, readable_records
from runbook_lib.openclaw.memory import NOTES_FOLDER, ROOT_FILES, SEEDED, is_canary
from runbook_lib.openclaw.snapshot_paths import WHOLE_INSTALL, series_of
from runbook_lib.paths import real
from runbook_lib.places import runbook_home
from runbook_lib.snapshot import Summary


class Stored(NamedTuple):
    summary: Summary
    needed_by: str | None  # an unfinished incident
    undoes: str | None  # the undo command that would stop working without it
    last_copy: bool  # of notes that only the index still held


@dataclass(frozen=True)
class Policy:
    keep: int
    older_than: timedelta
    daily: int
    weekly: int


class LastCopy(NamedTuple):
    """Lines of a file that a prune would leave nowhere."""

    path: str
    lines: int


def stored_snapshots(folder: Path | None) -> list[Stored]:
    """The snapshots in `folder`; by default, ours and those that incidents have put elsewhere. Oldest first."""
    records = readable_records()
    finished = {record.incident for record in records if _is_finished(record)}
    unfinished = [incident for incident in incident_ids() if incident not in finished]
    # Until it has acted, a repair may draw on any earlier snapshot.
    drawing = [r.incident for r in records if r.incident in unfinished and not r.execution and _draws_on_snapshots(r)]
    from_index = {Path(archive).name for record in records for archive in _holding_last_copies(record)}
    undos = {Path(archive).name: command for record in records for archive, command in undos_of(record)}
    elsewhere = {Path(archive).parent for record in records for archive in record.archives}
    folders = {real(place) for place in ([folder] if folder else [runbook_home() / "snapshots", *elsewhere])}
    return [
        Stored(
            one,
            next(iter([*(name for name in unfinished if one.label.startswith(name)), *drawing]), None),
            undos.get(one.archive.name),
            one.archive.name in from_index,
        )
        for one in heapq.merge(*map(snapshot.list_archives, sorted(folders)), key=lambda one: one.created)
    ]


def reasons_to_keep(stored: list[Stored], policy: Policy) -> dict[Path, str]:
    """Every snapshot that stays, with the first reason why. The rest may go.

    Each folder is judged by itself, because only within one is the order known without trusting a clock.
    """
    reasons: dict[Path, str] = {}
    for folder in {one.summary.archive.parent for one in stored}:
        for reason, summaries in _rules([one for one in stored if one.summary.archive.parent == folder], policy):
            for summary in summaries:
                reasons.setdefault(summary.archive, reason)
    return reasons


def _rules(stored: list[Stored], policy: Policy) -> Iterator[tuple[str, list[Summary]]]:
    intact = [one.summary for one in stored if not one.summary.damaged]
    yield "damaged, or not one of ours", [one.summary for one in stored if one.summary.damaged]
    yield "the newest", intact[-1:]
    yield from ((f"needed by unfinished {one.needed_by}", [one.summary]) for one in stored if one.needed_by)
    yield "may hold the last copy of a lost note", [one.summary for one in stored if one.last_copy]

    times = _times_taken(intact)
    # A snapshot of a few files, or with a torn database, must not displace a full copy of an install.
    series = defaultdict(list)
    for one in intact:
        if (name := series_of(one)) and not one.skipped:
            series[name].append(one)
    for members in series.values():
        kind = "a whole install" if members[0].label == WHOLE_INSTALL else "an install's memory"
        yield f"the newest of {kind}", members[-1:]
        for period, pattern, count in (("day", "%F", policy.daily), ("week", "%G-%V", policy.weekly)):
            last_of = {times[one.archive].astimezone().strftime(pattern): one for one in members}
            yield f"the last of its {period}", list(last_of.values())[::-1][:count]

    yield f"among the newest {policy.keep}", intact[::-1][: policy.keep]
    if policy.older_than:
        yield "too recent", [one for one in intact if now() - max(one.created, times[one.archive]) < policy.older_than]


def _times_taken(in_order: list[Summary]) -> dict[Path, datetime]:
    """A time in the future, or before that of an earlier snapshot, is wrong: the last credible one stands for it."""
    times, credible = {}, datetime.fromtimestamp(0, UTC)
    for one in in_order:
        if credible < one.created <= now():
            credible = one.created
        times[one.archive] = credible
    return times


def last_copies(doomed: Collection[Path], kept: Iterable[Path]) -> list[LastCopy]:
    """What goes for good with these archives: lines that neither their note nor a kept version of it holds."""
    lost: dict[str, set[bytes]] = defaultdict(set)
    for path, lines in _earlier_notes(doomed):
        if gone := lines - _lines(bytes_in(Path(path))):
            lost[path] |= gone
    for path, lines in _earlier_notes(kept if lost else (), only=lost):
        lost[path] -= lines
    # Earlier releases saved here what was written during a reset.
    for store in _spent(doomed):
        for entry in snapshot.scan([store.staged / "late"]).entries.values():
            if entry.kind == "file":
                lost[entry.path] = _lines(bytes_in(Path(entry.path)))
    return [LastCopy(path, len(lines)) for path, lines in sorted(lost.items()) if lines]


def _earlier_notes(archives: Iterable[Path], only: Collection[str] | None = None) -> Iterator[tuple[str, set[bytes]]]:
    """The lines of each version that differs from the note on disk, once."""
    seen: dict[str, set[str]] = {}
    for archive in archives:
        with suppress(snapshot.SnapshotError):  # a damaged archive holds no copy
            taken = snapshot.load(archive)
            for path in filter(_is_note, taken.entries if only is None else taken.entries.keys() & only):
                if path not in seen:
                    seen[path] = {sha256_of(path)} if is_readable(path) else set()
                if (entry := taken.entries[path]).kind == "file" and entry.sha256 not in seen[path]:
                    yield path, _lines(snapshot.read_file(taken, path))
                    seen[path].add(entry.sha256)


def _is_note(path: str) -> bool:
    in_place = os.path.basename(path) in (*ROOT_FILES, *SEEDED) or f"/{NOTES_FOLDER}/" in path
    return path.endswith(".md") and in_place and not is_canary(path)


def _lines(data: bytes) -> set[bytes]:
    return {line.strip() for line in data.splitlines()} - {b""}


def prune(doomed: Collection[Path]) -> list[Store]:
    """Remove the archives, and then the secrets that only an undo from one of them needed. Returns whose they were."""
    for archive in doomed:
        snapshot.delete(archive)
    spent = list(_spent(doomed))
    for store in spent:
        remove_tree(store.staged)
        store.forget_request()
    return spent


def _spent(doomed: Collection[Path]) -> Iterator[Store]:
    """The incidents that are over, and cannot be undone or redone without these archives."""

    def is_gone(archive: Path) -> bool:
        # If its folder is absent too, it may lie on a disk that is not plugged in.
        return real(archive) in doomed or (archive.parent.is_dir() and not archive.exists())

    for record in readable_records():
        if _is_finished(record) and all(is_gone(Path(archive)) for archive, _ in undos_of(record)):
            yield Store(record.incident)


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
    closed = record.undone or record.closed or OVERTAKEN.code in found.reasons
    return found.state in RESOLVED or found.verdict.rule <= Rule.NOT_PERMITTED or closed


def undos_of(record: Record) -> Iterator[tuple[str, str]]:
    command = f"runbook undo {record.incident}"
    if record.execution and record.backup and record.backup.snapshot and record.diagnosis:
        yield record.backup.snapshot.archive, command
        if record.side_effects.migration:
            yield record.diagnosis.opening_snapshot.archive, command
    for undo in record.undos if record.undone else ():
        yield undo.before.archive, f"{command} --redo"
