"""03: snapshot what the plan touches, and prove item by item that the snapshot covers it."""

import os
import stat
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from runbook_lib import snapshot
from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.gate.rules import Rule
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.case import Case
from runbook_lib.incident.receipts import CHECKLIST, Coverage
from runbook_lib.incident.record import Backup, Plan, Record, SavedSnapshot
from runbook_lib.openclaw.archives import content_hashes, create_archive, verify_archive
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import is_canary, memory_files
from runbook_lib.paths import contains, owner_among, owners
from runbook_lib.places import snapshot_folder
from runbook_lib.progress import progress_bar

_ELSEWHERE = "`runbook resume {id} --backup-dir FOLDER` puts it elsewhere."
FAILED = reason("snapshot_failed", "The snapshot could not be written and read back.", _ELSEWHERE)
_FAILURES = {
    "snapshot_blocked": reason(
        "files_unreadable",
        "Some files cannot be read, so they cannot be backed up.",
        "Make them readable (chmod u+r, or chown), then `runbook resume {id}`.",
        unit="files",
    ),
    "snapshot_changed": reason(
        "files_changing",
        "Files changed while they were being copied.",
        "Stop whatever writes to them, then `runbook resume {id}`.",
        unit="files",
    ),
    "no_room": reason(
        "no_room", "There is too little room for the snapshot.", "Free some. " + _ELSEWHERE, unit="bytes"
    ),
    "unsafe_destination": reason("backup_inside_target", "The backup folder lies inside what it protects.", _ELSEWHERE),
    "destination_not_private": reason(
        "backup_folder_not_private",
        "Others can read the backup folder, and a snapshot holds secrets.",
        "Run chmod 700 on it. " + _ELSEWHERE,
    ),
}
NOT_COVERED = reason(
    "targets_not_covered", "Files appeared while the snapshot was taken.", "Run `runbook resume {id}`.", unit="files"
)
OFFICIAL_LACKS = reason(
    "official_archive_incomplete",
    "OpenClaw's archive lacks files that the plan removes, or holds other bytes for them. Our snapshot has them.",
    "Accept that with `runbook resume {id} --accept-skips`.",
    unit="files",
)
MEMORY_NOT_COVERED = reason(
    "memory_not_covered",
    "Memory files are missing from a backup that you rely on.",
    "Make a complete one: `runbook resume {id} --openclaw-backup create`, or `none` to rely on ours alone.",
    unit="files",
)
_WITHOUT = "Ours is enough by itself: `runbook resume {id} --openclaw-backup none`."
NOT_MADE = reason("official_archive_failed", "OpenClaw could not create or verify its own archive.", _WITHOUT)
UNREADABLE = reason("official_archive_unreadable", "OpenClaw's archive cannot be read to its end.", _WITHOUT)


class Taken(NamedTuple):
    """A snapshot that has been read back, or why there is none."""

    saved: SavedSnapshot | None
    live: bool = False  # a gateway may have been writing
    problem: Reason | None = None

    def __repr__(self) -> str:
        if not self.saved:
            return f"No snapshot. {self.problem and self.problem.text}"
        return f"Snapshot: {self.saved.files:,} files, {self.saved.bytes:,} bytes, read back and matched by hash."


class OfficialArchive(NamedTuple):
    """OpenClaw's own backup. It counts only for the files that it really holds, matched by hash."""

    path: str | None
    hashes: dict[str, str]
    problem: Reason | None = None

    def __repr__(self) -> str:
        return self.problem.text if self.problem else f"OpenClaw's archive: {len(self.hashes):,} files can be unpacked."


def back_up(case: Case) -> None:
    """All the steps of 03_backup."""
    record, install = begin(case)
    official = official_archive(record, install)
    save(case, prove(case, record, install, take(case, record, install), official))


def begin(case: Case) -> tuple[Record, Install]:
    case.require_past(Rule.BLOCKED)
    record = case.read()
    return record, case.resolve(record)


def official_archive(record: Record, install: Install) -> OfficialArchive | None:
    """Create or take the archive that the operator asked for, have OpenClaw verify it, and read it ourselves."""
    if record.execution or not (asked := record.request.openclaw_backup):
        return None
    path = (record.backup and record.backup.official_archive) if asked == "create" else asked
    with progress_bar("OpenClaw's archive"):
        if path and os.path.isfile(path):
            output = verify_archive(install, path)
        else:
            folder = snapshot_folder(record.request.backup_dir) / "openclaw"
            folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
            path, output = create_archive(install, folder)
        if output.code or not path:
            return OfficialArchive(None, {}, NOT_MADE.about(detail=output.complaint))
        hashes = content_hashes(Path(path))
    ours = {str(install.host.paths.to_host(name)): digest for name, digest in (hashes or {}).items()}
    return OfficialArchive(path, ours, UNREADABLE.about(detail=path) if hashes is None else None)


def take(case: Case, record: Record, install: Install) -> Taken:
    """The snapshot that the approver sees. A gateway may still be running, so databases are copied online."""
    if record.execution:
        return Taken(record.relies_on)
    return _take(case, record, install, "plan", live=record.planned.gateway != "not_running")


def prove(case: Case, record: Record, install: Install, taken: Taken, official: OfficialArchive | None) -> Backup:
    """Once the action has started, the proof stays as it was."""
    return record.backup if record.execution and record.backup else _prove(case, record, install, taken, official)


def save(case: Case, backup: Backup) -> None:
    with case.lock:
        if not case.read().execution:
            case.write(backup=backup)


def refresh(case: Case, install: Install) -> bool:
    """Just before the action: a new snapshot, unless the last is whole and nothing has changed. Says if it took one."""
    record = case.read()
    plan, earlier = record.planned, record.backup
    if earlier and earlier.plan_digest == plan.digest and _still_good(case, record, install):
        return False
    live = not record.action.stops_gateway and plan.gateway != "not_running"
    fresh = _prove(case, record, install, _take(case, record, install, "action", live=live), None)
    if earlier and earlier.official_archive and earlier.plan_digest == plan.digest:
        counts = {row.layer: row.in_official_archive for row in earlier.coverage}
        coverage = tuple(row.but(in_official_archive=counts.get(row.layer)) for row in fresh.coverage)
        fresh = fresh.but(official_archive=earlier.official_archive, remarks=earlier.remarks, coverage=coverage)
    if record.execution and not all(fresh.checklist.values()):
        raise case.error(fresh.problems[0] if fresh.problems else FAILED)
    case.write(backup=fresh)
    return True


def _still_good(case: Case, record: Record, install: Install) -> bool:
    if not (saved := record.backup and record.backup.snapshot):
        return False
    try:
        # The disk is looked at last, so that as little time as can be passes before the action.
        return not any(snapshot.changes(snapshot.verify(Path(saved.archive)), _roots(record, install)))
    except snapshot.SnapshotError:
        return False


def _roots(record: Record, install: Install) -> list[str]:
    """For a reset, durable memory too, as it is now: notes may have been written since the plan."""
    return [*record.planned.paths, *record.planned.protect, *(_memory(install) if record.action.is_reset else ())]


def _memory(install: Install) -> list[str]:
    return [os.path.realpath(path) for workspace in install.workspaces for path in memory_files(workspace)]


def _take(case: Case, record: Record, install: Install, label: str, *, live: bool) -> Taken:
    try:
        return Taken(case.take_snapshot(record, _roots(record, install), label, live=live), live)
    except snapshot.SnapshotError as error:
        amount = error.bytes_needed or len(error.obstacles) or None
        return Taken(None, problem=_FAILURES.get(error.code, FAILED).about(detail=error.detail, amount=amount))


def _prove(case: Case, record: Record, install: Install, made: Taken, official: OfficialArchive | None) -> Backup:
    """Judge the archive, as it was read back, against a fresh look at the targets."""
    plan = record.planned
    if not made.saved:
        unproven, problems = dict.fromkeys(CHECKLIST, False), [made.problem or FAILED]
        return Backup(
            plan_digest=plan.digest, snapshot=None, checklist=unproven, covers_workspace=False, problems=problems
        )
    taken = case.open_snapshot(made.saved)
    # Under a running gateway files come and go, so only the targets themselves can be demanded.
    standing = (
        [t.path for t in plan.targets if os.path.lexists(t.path)] if made.live else snapshot.scan(plan.paths).entries
    )
    is_kept = owner_among(plan.kept)  # people may go on writing there, and a new file is in no danger
    uncovered = [path for path in standing if path not in taken.entries and not is_kept(path)]
    problems = [NOT_COVERED.listing(uncovered)] if uncovered else []
    if torn := [obstacle.path for obstacle in taken.skipped]:
        problems.append(_FAILURES["snapshot_changed"].listing(torn))

    files = {path: entry.sha256 for path, entry in taken.entries.items() if entry.kind == "file"}
    lacking = [p for p in owners(files, plan.paths) if official and official.hashes.get(p) != files[p]]
    memory = _memory(install)
    exposed = [path for path in memory if path not in files] + sorted(set(memory).intersection(lacking))
    if exposed and record.diagnosed.action == "full":
        problems.append(MEMORY_NOT_COVERED.listing(exposed))
    skips = [OFFICIAL_LACKS.listing(lacking)] if lacking else []
    accepted = record.request.accept_skips
    broken = [official.problem] if official and official.problem else []

    archives = [os.path.realpath(path) for path in (taken.archive, official and official.path) if path]
    checklist = {
        "finished": not broken,
        "read_back": not broken,  # ours exists only once it has been read back
        "covers_targets": not uncovered,
        "nothing_skipped": not taken.skipped and (accepted or not lacking),
        "outside_boundary": not any(contains(target, archive) for target in plan.paths for archive in archives),
        "restore_steps": taken.instructions.is_file(),
        "private": not any(
            p.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for p in (taken.archive, taken.archive.parent)
        ),
    }
    if not checklist["outside_boundary"]:
        problems.append(_FAILURES["unsafe_destination"])
    return Backup(
        plan_digest=plan.digest,
        snapshot=made.saved,
        checklist=checklist,
        covers_workspace=not exposed,
        coverage=_coverage(plan, taken, uncovered, memory, set(lacking) if official else None),
        problems=tuple(broken or [*([] if accepted else skips), *problems]),
        remarks=tuple(skip.but(next="") for skip in skips if accepted),
        official_archive=official.path if official else None,
    )


def _coverage(
    plan: Plan, taken: snapshot.Snapshot, uncovered: list[str], memory: list[str], lacking: set[str] | None
) -> tuple[Coverage, ...]:
    layers = dict.fromkeys(memory, Layer.WORKSPACE) | {target.path: target.layer for target in plan.targets}
    files = [path for path, entry in taken.entries.items() if entry.kind != "dir" and not is_canary(path)]
    by_layer: dict[Layer, list[str]] = defaultdict(list)
    for path, owner in owners([*files, *uncovered], layers).items():
        by_layer[layers[owner]].append(path)
    return tuple(
        Coverage(
            layer=layer,
            files=len(paths),
            bytes=sum(taken.entries[path].size for path in paths if path in taken.entries),
            in_snapshot=sum(path in taken.entries for path in paths),
            in_official_archive=None if lacking is None else sum(path not in lacking for path in paths),
        )
        for layer in Layer
        if (paths := by_layer.get(layer))
    )
