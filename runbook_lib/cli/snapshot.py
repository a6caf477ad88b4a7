"""`snapshot ...`: backups by themselves, outside an incident."""

import os
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from runbook_lib.cli.common import (
    backup_dir_option,
    chosen_install,
    emit,
    json_flag,
    profile_option,
    program_option,
    say,
)
from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.paths import real
from runbook_lib.text import printable

if TYPE_CHECKING:
    from runbook_lib.incident.retention import Stored
    from runbook_lib.openclaw.archives import TheirArchive
    from runbook_lib.openclaw.install import Install
    from runbook_lib.openclaw.rehearsal import Result
    from runbook_lib.snapshot import Snapshot

_THEIRS_IS_WHOLE = (
    "OpenClaw's archive reads to its end, holds what its manifest lists, and its databases are sound."
    " It has no hashes, so a file that was changed before packing would not show. It lacks {}."
)
_archive_argument = click.argument("archive", type=Path, metavar="ARCHIVE")


@click.group("snapshot")
def app() -> None:
    """Create, verify, restore, list and prune snapshots. They hold secrets."""
    from runbook_lib.places import clear_scratch

    clear_scratch()


@app.command()
@click.option("--memory", is_flag=True, help="Notes and config alone, and only if they have changed.")
@backup_dir_option
@profile_option
@json_flag
def create(memory: bool, backup_dir: Path | None, profile: str | None, as_json: bool) -> None:
    """Snapshot the whole install, and read it back. A running gateway is not disturbed."""
    from runbook_lib import snapshot
    from runbook_lib.openclaw.mounts import shown
    from runbook_lib.openclaw.snapshot_paths import MEMORY_ONLY, WHOLE_INSTALL, memory_only, whole_install
    from runbook_lib.places import snapshot_folder
    from runbook_lib.progress import progress_bar

    install, folder = chosen_install(profile), snapshot_folder(backup_dir)
    label, roots = (MEMORY_ONLY, memory_only(install)) if memory else (WHOLE_INSTALL, whole_install(install))
    for agent in install.agents:
        if not os.path.isdir(agent.workspace):
            place = shown(agent.workspace)
            say(f"Agent {agent.id} has no workspace at {place}, so the snapshot holds none of its notes.")
    if memory and (taken := snapshot.still_current(roots, folder, label=label)):
        return _report(taken, f"Nothing has changed since {taken.archive}", as_json, written=False)
    with progress_bar("Snapshot") as progress:
        live, about = (True, None) if memory else (_has_writers(install), _about(install))
        taken = snapshot.create(roots, folder, label=label, live=live, about=about, progress=progress)
    taken.require_complete()
    return _report(taken, f"Written and read back: {taken.archive}", as_json, written=True)


def _about(install: "Install") -> object:
    from runbook_lib.openclaw.archived import layout_of

    return layout_of(install)._asdict()


def _has_writers(install: "Install") -> bool:
    from runbook_lib.openclaw.gateway import writers

    return bool(writers(install))


@app.command()
@_archive_argument
@click.option("--rehearse", is_flag=True, help="Also restore a copy, and have OpenClaw validate and search it.")
@click.option("--to", metavar="DIR", help="With --rehearse: use this empty folder, and leave the copy.")
@profile_option
@program_option
@json_flag
def verify(
    archive: Path, rehearse: bool, to: str | None, profile: str | None, openclaw: str | None, as_json: bool
) -> None:
    """Read every member, and match it by hash. OpenClaw's own archive has no hashes, and is checked without."""
    from runbook_lib import snapshot
    from runbook_lib.openclaw.archives import TheirArchive, open_archive
    from runbook_lib.places import local_path
    from runbook_lib.progress import progress_bar

    if to and not rehearse:
        raise UsageError(
            "bad_usage", "`--to` is the folder for a rehearsal.", "Add --rehearse, or use `runbook snapshot restore`."
        )
    folder = local_path(to) if to else None
    taken: Snapshot | TheirArchive
    with progress_bar("Verify") as progress:
        if isinstance(opened := open_archive(archive), TheirArchive):
            (taken := opened).require_sound_databases()
            words, more = _THEIRS_IS_WHOLE.format(", ".join(taken.lacks)), {"lacks": taken.lacks}
        else:
            (taken := snapshot.verify(archive, progress=progress)).require_complete()
            words, more = "Every member matches its hash.", {}
    checks = [result.check for result in _rehearse(archive, folder, profile, openclaw)] if rehearse else []
    words += f" On a restored copy, passed: {', '.join(checks)}." if checks else ""
    _report(taken, words, as_json, verified=True, rehearsed=checks, **more)


@app.command()
@_archive_argument
@click.option("--to", required=True, metavar="DIR", help="An empty or new folder. Files keep their full paths in it.")
@json_flag
def restore(archive: Path, to: str, as_json: bool) -> None:
    """Unpack into a folder of its own, checking every hash. The install is not touched."""
    from runbook_lib import snapshot
    from runbook_lib.openclaw.archives import TheirArchive, open_archive
    from runbook_lib.places import local_path
    from runbook_lib.progress import progress_bar

    folder = local_path(to)
    words = f"Restored. Each file has its full path below {folder}"
    if isinstance(theirs := open_archive(archive), TheirArchive):
        theirs.restore(folder)
        return _report(theirs, words, as_json, to=str(folder), lacks=theirs.lacks)
    with progress_bar("Restore") as progress:
        taken = snapshot.restore(archive, folder, progress=progress)
    if taken.skipped:
        say(words)
    taken.require_complete()
    return _report(taken, words, as_json, to=str(folder))


@app.command("list")
@backup_dir_option
@json_flag
def list_them(backup_dir: Path | None, as_json: bool) -> None:
    """List the snapshots, oldest first."""
    stored = _stored(backup_dir)
    if as_json:
        emit([_row(one) for one in stored])
    else:
        print("\n".join(map(_line, stored)) or "No snapshots yet. `runbook snapshot create` makes one.")


@app.command(context_settings={"show_default": True})
@click.option("--keep", type=click.IntRange(0), default=3, help="How many of the newest to keep in any case.")
@click.option("--keep-daily", type=click.IntRange(0), default=0, help="Keep the last of each of this many days.")
@click.option("--keep-weekly", type=click.IntRange(0), default=0, help="Keep the last of each of this many weeks.")
@click.option("--older-than", type=click.IntRange(0, 36_500), default=0, metavar="DAYS", help="Keep younger ones.")
@click.option("--yes", is_flag=True, help="Do it. Without this, only the preview is shown.")
@backup_dir_option
@json_flag
def prune(
    keep: int, keep_daily: int, keep_weekly: int, older_than: int, yes: bool, backup_dir: Path | None, as_json: bool
) -> None:
    """Remove old snapshots. The newest stays, and so does any that an unfinished incident needs.

    With an incident's last snapshot go the file contents, phrases and values that only its undo needed.
    """
    from runbook_lib.incident import retention

    stored = _stored(backup_dir)
    policy = retention.Policy(keep, timedelta(days=older_than), keep_daily, keep_weekly)
    reasons = retention.reasons_to_keep(stored, policy)
    doomed = {one.summary.archive: one for one in stored if one.summary.archive not in reasons}
    lost = retention.last_copies(doomed, reasons)
    if yes:
        from runbook_lib.report.postmortem import refresh_postmortems

        refresh_postmortems(retention.prune(doomed))
    if as_json:
        kept = [_row(one) | {"reason": why} for one in stored if (why := reasons.get(one.summary.archive))]
        removed = [_row(one) for one in doomed.values()]
        return emit({"done": yes, "remove": removed, "keep": kept, "last_copies": [one._asdict() for one in lost]})
    for one in stored:
        reason = reasons.get(one.summary.archive)
        fate = f"keep: {reason}" if reason else "REMOVE" + (f", which disables `{one.undoes}`" if one.undoes else "")
        print(f"{_line(one)}\n    {fate}")
    for path, lines in lost:
        print(printable(f"REMOVE the last copy of {lines:,} {'line' if lines == 1 else 'lines'} of {path}"))
    print(f"Removed {len(doomed)}." if yes else f"Nothing has been removed. With --yes, {len(doomed)} would be.")
    return None


def _stored(backup_dir: Path | None) -> list["Stored"]:
    from runbook_lib.incident.retention import stored_snapshots
    from runbook_lib.places import local_path

    return stored_snapshots(local_path(backup_dir) if backup_dir else None)


def _rehearse(archive: Path, to: Path | None, profile: str | None, openclaw: str | None) -> list["Result"]:
    from runbook_lib.incident.store import record_rehearsal
    from runbook_lib.openclaw.install import connect
    from runbook_lib.openclaw.rehearsal import rehearse
    from runbook_lib.places import scratch_folder

    live = connect(os.environ, profile, openclaw)
    with scratch_folder() as scratch:
        results = rehearse(archive, live, real(to or scratch))
    if failed := [result for result in results if not result.passed]:
        raise RunbookError(
            "rehearsal_failed",
            "The archive is whole, but OpenClaw cannot use what it holds.",
            "Run `runbook check`, mend the install, and take a new snapshot.",
            detail="\n".join(f"{result.check}: {result.detail}" for result in failed),
        )
    record_rehearsal(live.state)
    return results


def _report(taken: "Snapshot | TheirArchive", words: str, as_json: bool, **more: object) -> None:
    if as_json:
        emit({"archive": str(taken.archive), "files": taken.files, "bytes": taken.bytes, **more})
    else:
        print(printable(f"{words}\n{taken.files:,} files, {taken.bytes / 1e6:,.1f} MB"))


def _row(one: "Stored") -> dict[str, object]:
    summary = one.summary
    described = {"archive": summary.archive, "created": summary.created.isoformat(), "label": summary.label}
    sizes = {"files": summary.files, "bytes": summary.bytes, "problem": summary.problem or None}
    return {**described, **sizes, "skipped": summary.skipped, "needed_by": one.needed_by, "undo": one.undoes}


def _line(one: "Stored") -> str:
    summary = one.summary
    noun = "file" if summary.files == 1 else "files"
    amount = summary.problem or f"{summary.files:>7,} {noun:<5} {summary.bytes / 1e6:>9,.1f} MB"
    warning = "  INCOMPLETE" if summary.skipped else ""
    return printable(f"{summary.created:%Y-%m-%d %H:%M}  {amount}  {summary.archive}{warning}")
