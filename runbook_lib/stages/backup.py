"""03: snapshot what the plan touches, and prove item by item that the snapshot covers it."""

import os
import stat
from collections import defaultdict

from runbook_lib import snapshot
from runbook_lib.gate.reasons import reason
from runbook_lib.gate.rules import Rule
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.case import Case
from runbook_lib.incident.receipts import CHECKLIST, Coverage
from runbook_lib.incident.record import Backup, Plan, SavedSnapshot
from runbook_lib.openclaw.memory import is_canary, memory_files
from runbook_lib.paths import owners
from runbook_lib.stages.official import OfficialArchive, official_archive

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


def back_up(case: Case) -> None:
    """The backup that the approver sees. A gateway may still be running, so databases are copied online."""
    case.require_past(Rule.BLOCKED)
    if not case.read().execution:
        official = official_archive(case)
        backup = _backup(case, "plan", live=case.plan.gateway != "not_running", official=official)
        with case.lock:
            if not case.read().execution:
                case.write(backup=backup)


def refresh_backup(case: Case) -> None:
    """The backup that the action relies on: the earlier one if it is whole and nothing has changed."""
    plan, earlier = case.plan, case.read().backup
    live = not case.action.stops_gateway and plan.gateway != "not_running"
    if earlier and earlier.plan_digest == plan.digest and _still_good(case):
        return
    fresh = _backup(case, "action", live=live, official=None)
    if earlier and earlier.official_archive and earlier.plan_digest == plan.digest:
        counts = {row.layer: row.in_official_archive for row in earlier.coverage}
        coverage = tuple(
            row.model_copy(update={"in_official_archive": counts.get(row.layer)}) for row in fresh.coverage
        )
        kept = {"official_archive": earlier.official_archive, "remarks": earlier.remarks, "coverage": coverage}
        fresh = fresh.model_copy(update=kept)
    if case.read().execution and not all(fresh.checklist.values()):
        raise case.error(fresh.problems[0] if fresh.problems else FAILED)
    case.write(backup=fresh)


def _still_good(case: Case) -> bool:
    try:
        taken = case.snapshot
        if any(os.path.realpath(canary.note) not in taken.entries for canary in case.read().canaries):
            return False  # known without a look at every file
        return not any(snapshot.changes(taken, _roots(case))) and bool(snapshot.verify(taken.archive))
    except snapshot.SnapshotError:
        return False


def _roots(case: Case) -> list[str]:
    """For a reset, durable memory too, as it is now: notes may have been written since the plan."""
    return [*case.plan.paths, *case.plan.protect, *(_memory(case) if case.action.is_reset else ())]


def _memory(case: Case) -> list[str]:
    return [os.path.realpath(path) for workspace in case.install.workspaces for path in memory_files(workspace)]


def _backup(case: Case, label: str, *, live: bool, official: OfficialArchive | None) -> Backup:
    plan = case.plan
    try:
        saved = case.take_snapshot(_roots(case), label, live=live)
    except snapshot.SnapshotError as error:
        amount = error.bytes_needed or len(error.obstacles) or None
        return Backup(
            plan_digest=plan.digest,
            snapshot=None,
            checklist=dict.fromkeys(CHECKLIST, False),
            covers_workspace=False,
            problems=(_FAILURES.get(error.code, FAILED).about(detail=error.detail, amount=amount),),
        )
    return _prove(case, saved, live=live, official=official)


def _prove(case: Case, saved: SavedSnapshot, *, live: bool, official: OfficialArchive | None) -> Backup:
    """Judge the archive, as it was read back, against a fresh look at the targets."""
    plan, taken = case.plan, case.index_of(saved)
    # Under a running gateway files come and go, so only the targets themselves can be demanded.
    standing = [t.path for t in plan.targets if os.path.lexists(t.path)] if live else snapshot.scan(plan.paths).entries
    uncovered = [path for path in standing if path not in taken.entries]
    problems = [NOT_COVERED.listing(uncovered)] if uncovered else []
    if torn := [obstacle.path for obstacle in taken.skipped]:
        problems.append(_FAILURES["snapshot_changed"].listing(torn))

    files = {path: entry.sha256 for path, entry in taken.entries.items() if entry.kind == "file"}
    lacking = [p for p in owners(files, plan.paths) if official and official.hashes.get(p) != files[p]]
    memory = _memory(case)
    exposed = [path for path in memory if path not in files] + sorted(set(memory).intersection(lacking))
    if exposed and case.diagnosis.action == "full":
        problems.append(MEMORY_NOT_COVERED.listing(exposed))
    skips = [OFFICIAL_LACKS.listing(lacking)] if lacking else []
    accepted = case.request.accept_skips
    broken = [official.problem] if official and official.problem else []

    archives = [os.path.realpath(path) for path in (taken.archive, official and official.path) if path]
    checklist = {
        "finished": not broken,
        "read_back": not broken,  # ours exists only once it has been read back
        "covers_targets": not uncovered,
        "nothing_skipped": not taken.skipped and (accepted or not lacking),
        "outside_boundary": not owners(archives, plan.paths),
        "restore_steps": taken.instructions.is_file(),
        "private": not any(
            p.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for p in (taken.archive, taken.archive.parent)
        ),
    }
    if not checklist["outside_boundary"]:
        problems.append(_FAILURES["unsafe_destination"])
    return Backup(
        plan_digest=plan.digest,
        snapshot=saved,
        checklist=checklist,
        covers_workspace=not exposed,
        coverage=_coverage(plan, taken, uncovered, memory, set(lacking) if official else None),
        problems=tuple(broken or [*([] if accepted else skips), *problems]),
        remarks=tuple(skip.model_copy(update={"next": ""}) for skip in skips if accepted),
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
