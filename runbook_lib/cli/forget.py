"""`forget`, `wipe` and `purge`: one phrase or one agent's past goes, and then the runbook's own copies of it."""

import sys
from collections.abc import Callable
from typing import Any

import click

from runbook_lib.cli.common import (
    backup_dir_option,
    emit,
    incident_argument,
    json_flag,
    profile_option,
    program_option,
    say,
)
from runbook_lib.cli.run import open_incident
from runbook_lib.errors import GateClosed
from runbook_lib.text import printable


def _incident_options(command: Callable[..., Any]) -> Callable[..., Any]:
    check = click.option(
        "--outcome-check", metavar="COMMAND", help="Judge the outcome by this instead of a model turn."
    )
    return check(backup_dir_option(profile_option(program_option(json_flag(command)))))


@click.command()
@click.argument("phrase", required=False)
@_incident_options
def forget(phrase: str | None, as_json: bool, **options: object) -> None:
    """Remove a phrase from every agent's notes, index and chats.

    Without PHRASE, or with -, it is read from a hidden prompt or from stdin, and stays out of your shell's history.
    """
    from runbook_lib.actions.forget import ROTATE
    from runbook_lib.gate.needle import Needle

    if phrase is None or phrase == "-":
        if sys.stdin.isatty():
            phrase = str(click.prompt("Phrase to forget (not shown)", hide_input=True, err=True))
        else:
            phrase = sys.stdin.buffer.read().decode("utf-8-sig", errors="surrogateescape").strip()
    if Needle(phrase).looks_secret:
        say(ROTATE.text)
    open_incident({**options, "action": "forget", "phrase": phrase}, as_json=as_json)


@click.command()
@click.option("--agent", required=True, help="The agent that starts afresh.")
@_incident_options
def wipe(as_json: bool, **options: object) -> None:
    """Give one agent a blank slate. Its notes, index and chats go; its persona, projects, keys and jobs stay."""
    open_incident({**options, "action": "wipe"}, as_json=as_json)


@click.command()
@incident_argument
@click.option("--yes", is_flag=True, help="Do it. Without this, only the preview is shown.")
@json_flag
def purge(incident: str, yes: bool, as_json: bool) -> None:
    """After `forget` or `wipe`, take a clean snapshot and remove the runbook's own copies. The undo goes with them."""
    from runbook_lib.incident.case import Case
    from runbook_lib.incident.purge import carry_out, plan_purge
    from runbook_lib.report.postmortem import refresh_postmortems, write_postmortem
    from runbook_lib.report.words import count
    from runbook_lib.stages.exclusion import sole_actor

    case, clean = Case(incident), None
    with sole_actor(case) as install:
        found = plan_purge(case, install)
        if yes:
            clean = carry_out(case, install, found).archive
            refresh_postmortems(map(Case, found.incidents))
            write_postmortem(case)
    if as_json:
        removed = [{"archive": one.summary.archive, "undo": one.undoes} for one in found.snapshots]
        emit(
            {
                "incident": case.id,
                "done": yes,
                "snapshot": clean,
                "left_out": found.left_out,
                "remove": [*removed, *({"archive": path, "undo": None} for path in found.others)],
                "last_copies": [one._asdict() for one in found.last_copies],
                "incidents": found.incidents,
                "not_purged": [{"archive": path, "reason": why} for path, why in found.not_purged.items()],
            }
        )
    else:
        lines = [f"New snapshot: {clean}" if clean else "First, a new snapshot of the install is taken and read back."]
        lines += [f"    without {path}, which holds the phrase or cannot be read" for path in found.left_out]
        for one in found.snapshots:
            lines += [f"REMOVE {one.summary.archive}", *([f"    which disables `{one.undoes}`"] if one.undoes else [])]
        lines += [f"REMOVE {path}" for path in found.others]
        lines += [f"REMOVE the last copy of {count(one.lines, 'line')} of {one.path}" for one in found.last_copies]
        lines += ["    These counts include the lines that you meant to remove."] if found.last_copies else []
        lines += [f"REMOVE the phrases, diffs and file contents of {name}" for name in found.incidents]
        lines += [f"NOT PURGED: {path}\n    {why}" for path, why in found.not_purged.items()]
        lines.append("Done." if yes else f"Nothing has been removed. To do it, for good: runbook purge {case.id} --yes")
        print(printable("\n".join(lines)))
    if yes and found.not_purged:
        sys.exit(GateClosed.exit_code)
