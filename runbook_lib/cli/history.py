"""`history` and `rollback`: how the notes have changed, and going back."""

import os
import shlex
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from runbook_lib.cli.common import (
    agent_option,
    backup_dir_option,
    chosen_install,
    emit,
    json_flag,
    profile_option,
    program_option,
)
from runbook_lib.cli.run import open_incident
from runbook_lib.text import at_most, printable

if TYPE_CHECKING:
    from runbook_lib.incident.history import Change

_LATEST = 20
_DIFF_LINES = 40
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("file", required=False)
@click.option("--since", metavar="WHEN", help=f"Every change from then on, not only the latest {_LATEST}.")
@agent_option
@backup_dir_option
@profile_option
@json_flag
def history(
    file: str | None, since: str | None, agent: str | None, backup_dir: Path | None, profile: str | None, as_json: bool
) -> None:
    """Show which lines came and went in the notes, newest first. It starts no OpenClaw and changes nothing."""
    from runbook_lib.dates import parse_when
    from runbook_lib.incident.history import history_of
    from runbook_lib.incident.request import parse_request

    start = None if since is None else parse_when(since).start
    request = parse_request(files=[file] if file else [], agent=agent, backup_dir=backup_dir, profile=profile)
    install = chosen_install(profile)
    changes = history_of(install, request, since=start)
    shown = list(changes if start else islice(changes, _LATEST))
    more = next(changes, None) is not None
    if as_json:
        emit({"changes": list(map(_as_json, shown)), "more": more})
        return
    for change in shown:
        click.echo("\n".join(_lines(change, whole=bool(file), name_agent=len(install.workspaces) > 1)) + "\n")
    if not shown:
        click.echo(f"No change is known since {start:%a %Y-%m-%d %H:%M %Z}." if start else "There are no notes.")
    elif more:
        click.echo("There are earlier changes. To see them: runbook history --since WHEN")
    if undoable := next((change for change in shown if change.before), None):
        click.echo(f"To go back, for example: {_command(undoable, profile, backup_dir, len(install.workspaces) > 1)}")
    elif shown and not start:
        click.echo("No earlier version is known. To keep them from now on: runbook snapshot create --memory")


def _lines(change: "Change", *, whole: bool, name_agent: bool) -> Iterator[str]:
    name = f"{change.note.name} ({change.note.agent.id})" if name_agent else change.note.name
    when = click.style(change.version.when, fg="yellow")
    yield f"{when}  {click.style(printable(name), bold=True)}  {change.summary}"
    for line in change.diff if whole else at_most(_DIFF_LINES, change.diff):
        yield "    " + click.style(printable(line), fg=_COLOURS.get(line[0]))


def _command(change: "Change", profile: str | None, backup_dir: Path | None, name_agent: bool) -> str:
    options = {
        "--from": change.before and change.before.label,
        "--agent": name_agent and change.note.agent.id,
        "--profile": profile,
        "--container": os.environ.get("RUNBOOK_CONTAINER"),
        "--backup-dir": backup_dir,
    }
    words = [word for option, value in options.items() if value for word in (option, str(value))]
    return printable(shlex.join(["runbook", "rollback", change.note.name, *words]))


def _as_json(change: "Change") -> dict[str, object]:
    return {
        "time": datetime.fromtimestamp(change.version.time).astimezone().isoformat(timespec="seconds"),
        "agent": change.note.agent.id,
        "file": change.note.name,
        "version": change.version.label,
        "before": change.before and change.before.label,
        "exists": change.version.exists,
        "added": change.added,
        "removed": change.removed,
    }


@click.command()
@click.argument("files", metavar="[FILE]...", nargs=-1)
@click.option("--at", metavar="WHEN", help='Such as "yesterday" or "2026-03-04 18:00". A day stands for its end.')
@click.option("--from", "source", metavar="VERSION", help="A version that `runbook history` lists.")
@agent_option
@click.option("--outcome-check", metavar="COMMAND", help="Judge the outcome by this instead of a model turn.")
@backup_dir_option
@profile_option
@program_option
@json_flag
def rollback(as_json: bool, **options: object) -> None:
    """Make notes exactly as they were: those named, or all. The plan lists the lines that go."""
    open_incident({**options, "rollback": True}, as_json=as_json)
