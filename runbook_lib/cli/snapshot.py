"""`snapshot ...`: backups by themselves, outside an incident."""

import os
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from runbook_lib.cli.common import backup_dir_option, emit, json_flag, profile_option, program_option
from runbook_lib.errors import RunbookError
from runbook_lib.text import printable

if TYPE_CHECKING:
    from runbook_lib.incident.retention import Stored
    from runbook_lib.openclaw.rehearsal import Result
    from runbook_lib.snapshot import Snapshot

app = click.Group("snapshot", help="Create, verify, restore, list and prune snapshots. They hold secrets.")
_archive_argument = click.argument("archive", type=Path, metavar="ARCHIVE")


@app.command()
@backup_dir_option
@profile_option
@json_flag
def create(backup_dir: Path | None, profile: str | None, as_json: bool) -> None:
    """Snapshot the whole install, and read it back. A running gateway is not disturbed."""
    from runbook_lib import snapshot
    from runbook_lib.openclaw.gateway import writers
    from runbook_lib.openclaw.install import require_install
    from runbook_lib.openclaw.snapshot_paths import WHOLE_INSTALL, whole_install
    from runbook_lib.places import snapshot_folder
    from runbook_lib.progress import progress_bar

    install = require_install(os.environ, profile)
    roots, folder, live = whole_install(install), snapshot_folder(backup_dir), bool(writers(install))
    with progress_bar("Snapshot") as progress:
        taken = snapshot.create(roots, folder, label=WHOLE_INSTALL, live=live, progress=progress)
    _report(taken, f"Written and read back: {taken.archive}", as_json)


@app.command()
@_archive_argument
@click.option("--rehearse", is_flag=True, help="Also restore a copy, and have OpenClaw validate and search it.")
@click.option("--to", type=Path, help="Rehearse in this empty folder, and leave the copy.")
@profile_option
@program_option
@json_flag
def verify(
    archive: Path, rehearse: bool, to: Path | None, profile: str | None, openclaw: str | None, as_json: bool
) -> None:
    """Read every member, and match it by hash."""
    from runbook_lib import snapshot
    from runbook_lib.progress import progress_bar

    with progress_bar("Verify") as progress:
        taken = snapshot.verify(archive, progress=progress)
    checks = [result.check for result in _rehearse(archive, to, profile, openclaw)] if rehearse else []
    words = "Every member matches its hash." + (f" On a restored copy, passed: {', '.join(checks)}." if checks else "")
    _report(taken, words, as_json, verified=True, rehearsed=checks)


@app.command()
@_archive_argument
@click.option(
    "--to", required=True, type=Path, metavar="DIR", help="An empty or new folder. Files keep their full paths in it."
)
@json_flag
def restore(archive: Path, to: Path, as_json: bool) -> None:
    """Unpack into a folder of its own, checking every hash. The install is not touched."""
    from runbook_lib import snapshot
    from runbook_lib.progress import progress_bar

    with progress_bar("Restore") as progress:
        taken = snapshot.restore(archive, to, progress=progress)
    _report(taken, f"Restored. Each file has its full path below {to}", as_json, to=str(to.absolute()))


@app.command("list")
@backup_dir_option
@json_flag
def list_them(backup_dir: Path | None, as_json: bool) -> None:
    """List the snapshots, oldest first."""
    from runbook_lib.incident.retention import stored_snapshots

    held = stored_snapshots(backup_dir)
    if as_json:
        emit([_row(one) for one in held])
    else:
        print("\n".join(map(_line, held)) or "No snapshots yet. `runbook snapshot create` makes one.")


@app.command()
@click.option(
    "--keep", type=click.IntRange(0), default=3, show_default=True, help="How many of the newest to keep in any case."
)
@click.option(
    "--older-than",
    type=click.IntRange(0, 36_500),
    default=0,
    show_default=True,
    metavar="DAYS",
    help="Keep younger ones.",
)
@click.option("--yes", is_flag=True, help="Do it. Without this, only the preview is shown.")
@backup_dir_option
@json_flag
def prune(keep: int, older_than: int, yes: bool, backup_dir: Path | None, as_json: bool) -> None:
    """Remove old snapshots. The newest stays, and so does any that an unfinished incident needs.

    With a repair's last snapshot go the planned file contents that only its undo needed.
    """
    from runbook_lib import snapshot
    from runbook_lib.incident.retention import reasons_to_keep, remove_staged_files, stored_snapshots

    held = stored_snapshots(backup_dir)
    reasons = reasons_to_keep(held, keep=keep, older_than=timedelta(days=older_than))
    doomed = [one for one in held if one.summary.archive not in reasons]
    for one in doomed if yes else ():
        snapshot.delete(one.summary.archive)
    if yes:
        remove_staged_files()
    if as_json:
        kept = [_row(one) | {"reason": reasons[one.summary.archive]} for one in held if one not in doomed]
        return emit({"done": yes, "remove": [_row(one) for one in doomed], "keep": kept})
    for one in held:
        reason = reasons.get(one.summary.archive)
        fate = f"keep: {reason}" if reason else "REMOVE" + (f", which disables `{one.undoes}`" if one.undoes else "")
        print(f"{_line(one)}\n    {fate}")
    print(f"Removed {len(doomed)}." if yes else f"Nothing has been removed. With --yes, {len(doomed)} would be.")
    return None


def _rehearse(archive: Path, to: Path | None, profile: str | None, openclaw: str | None) -> list["Result"]:
    from runbook_lib.incident.store import record_rehearsal
    from runbook_lib.openclaw.host import Host, find_program, packaged_version
    from runbook_lib.openclaw.install import locate
    from runbook_lib.openclaw.rehearsal import rehearse
    from runbook_lib.places import scratch_folder

    program = find_program(openclaw, os.environ)
    live = locate(os.environ, profile, packaged_version(program)).on(Host(os.environ, program))
    with scratch_folder() as scratch:
        results = rehearse(archive, live, (to or scratch).resolve())
    if failed := [result for result in results if not result.passed]:
        raise RunbookError(
            "rehearsal_failed",
            "The archive is whole, but OpenClaw cannot use what it holds.",
            "Run `runbook check`, mend the install, and take a new snapshot.",
            detail="\n".join(f"{result.check}: {result.detail}" for result in failed),
        )
    record_rehearsal(live.state)
    return results


def _report(taken: "Snapshot", words: str, as_json: bool, **more: object) -> None:
    if as_json:
        emit({"archive": str(taken.archive), "files": taken.files, "bytes": taken.bytes, **more})
    else:
        print(printable(f"{words}\n{taken.files:,} files, {taken.bytes / 1e6:,.1f} MB"))


def _row(one: "Stored") -> dict[str, object]:
    summary = one.summary
    described = {"archive": summary.archive, "created": summary.created.isoformat(), "label": summary.label}
    sizes = {"files": summary.files, "bytes": summary.bytes, "problem": summary.problem or None}
    return {**described, **sizes, "needed_by": one.needed_by, "undo": one.undoes}


def _line(one: "Stored") -> str:
    summary = one.summary
    noun = "file" if summary.files == 1 else "files"
    amount = summary.problem or f"{summary.files:>7,} {noun:<5} {summary.bytes / 1e6:>9,.1f} MB"
    return printable(f"{summary.created:%Y-%m-%d %H:%M}  {amount}  {summary.archive}")
