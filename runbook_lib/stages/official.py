"""OpenClaw's own backup, beside ours. It counts only for the files that it really holds, matched by hash."""

import os
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from runbook_lib.errors import RunbookError
from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.incident.case import Case
from runbook_lib.incident.record import Target
from runbook_lib.openclaw.archives import content_hashes, create_archive, known_to_skip, verify_archive
from runbook_lib.openclaw.install import Install
from runbook_lib.paths import owners
from runbook_lib.places import snapshot_folder
from runbook_lib.progress import progress_bar
from runbook_lib.snapshot import Tree

NO_PREVIEW = reason("official_backup_fails", "OpenClaw's own backup does not work here. Our snapshot does not need it.")
HOLDS = reason("official_backup_holds", "OpenClaw's own backup would include this.")
OMITS = reason("official_backup_omits", "OpenClaw's own backup would leave this out.")
SKIPS = reason(
    "official_backup_skips",
    "Without saying so, it would skip at least these transcripts, logs, queues or temporary-looking files.",
    unit="files",
)
_WITHOUT = "Ours is enough by itself: `runbook resume {id} --openclaw-backup none`."
NOT_MADE = reason("official_archive_failed", "OpenClaw could not create or verify its own archive.", _WITHOUT)
UNREADABLE = reason("official_archive_unreadable", "OpenClaw's archive cannot be read to its end.", _WITHOUT)


class OfficialArchive(NamedTuple):
    path: str | None
    hashes: dict[str, str]
    problem: Reason | None = None


def describe_preview(
    preview: Future[list[str] | None], install: Install, targets: list[Target], tree: Tree
) -> tuple[Reason, ...]:
    roots = None if isinstance(preview.exception(), RunbookError) else preview.result()
    if roots is None:
        return (NO_PREVIEW,)
    held = owners([target.path for target in targets], map(os.path.realpath, roots))
    notes = [(HOLDS if t.path in held else OMITS).about(t.role) for t in targets if t.files and t.effect == "delete"]
    skipped = known_to_skip(install, [path for path, entry in tree.entries.items() if entry.kind == "file"])
    return (*notes, SKIPS.listing(skipped)) if skipped else tuple(notes)


def official_archive(case: Case) -> OfficialArchive | None:
    """Create or take the archive that the operator asked for, have OpenClaw verify it, and read it ourselves."""
    record = case.read()
    if not (asked := record.request.openclaw_backup):
        return None
    path = (record.backup and record.backup.official_archive) if asked == "create" else asked
    with progress_bar("OpenClaw's archive"):
        if path and os.path.isfile(path):
            output = verify_archive(case.openclaw, path)
        else:
            folder = snapshot_folder(record.request.backup_dir) / "openclaw"
            folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
            path, output = create_archive(case.openclaw, folder)
        if output.code or not path:
            return OfficialArchive(None, {}, NOT_MADE.about(detail=output.complaint))
        hashes = content_hashes(Path(path))
    return OfficialArchive(path, hashes or {}, UNREADABLE.about(detail=path) if hashes is None else None)
