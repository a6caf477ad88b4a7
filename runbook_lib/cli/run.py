"""`run` and `resume`: the stages, until the gate closes."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from runbook_lib.cli.common import (
    agent_option,
    backup_dir_option,
    fact_option,
    incident_argument,
    json_flag,
    profile_option,
    program_option,
    say,
    wrong_fact_option,
)
from runbook_lib.errors import GateClosed, RunbookError
from runbook_lib.gate.vocabulary import ACTIONS, KEEPABLE, RESOLVED, SYMPTOMS, Layer

if TYPE_CHECKING:
    from runbook_lib.incident.case import Case

_official_backup_option = click.option(
    "--openclaw-backup", metavar="create|none|ARCHIVE", help="Hold OpenClaw's own archive to the same check."
)
_accept_skips_flag = click.option(
    "--accept-skips", is_flag=True, help="Accept the files that OpenClaw's archive lacks."
)


@click.command()
@click.option("--symptom", help=f"What you noticed: {', '.join(SYMPTOMS)}.")
@click.option("--layer", help=f"Assert the failed layer: {', '.join(Layer)}.")
@click.option("--action", help=f"Instead of the narrowest: {', '.join(ACTIONS)}.")
@agent_option
@fact_option
@wrong_fact_option
@click.option("--keep", help=f"Put back after a reset: {','.join(KEEPABLE)}, or none.")
@click.option("--file", "files", multiple=True, help="A memory file to repair. Repeatable.")
@click.option("--from", "source", help="Your own file, or a version on offer.")
@click.option("--set", "settings", multiple=True, help="KEY=VALUE for the config. Repeatable.")
@click.option("--set-aside", is_flag=True, help="Move the broken config or database away.")
@click.option("--removed-on-purpose", is_flag=True, help="Notes that are indexed but gone were meant to go.")
@click.option("--session", help="The key of the chat to start anew.")
@click.option(
    "--save", "decisions", multiple=True, help="A line to add to memory, also before a new session. Repeatable."
)
@click.option("--section", "sections", multiple=True, help="A heading or range of lines to move. Repeatable.")
@click.option("--canary", help="A phrase in memory, to search for instead of our token.")
@click.option("--outcome-check", metavar="COMMAND", help="Judge the outcome by this instead of a model turn.")
@backup_dir_option
@_official_backup_option
@_accept_skips_flag
@profile_option
@program_option
@json_flag
def run(as_json: bool, **options: object) -> None:
    """Open an incident and run its stages until the gate closes."""
    open_incident(options, as_json=as_json)


def open_incident(options: dict[str, object], *, as_json: bool) -> None:
    from runbook_lib.incident.case import Case
    from runbook_lib.incident.request import parse_request

    case = Case.open(parse_request(**options))
    say(f"Incident {case.id}")
    _go_on(case, as_json=as_json)


@click.command()
@incident_argument
@backup_dir_option
@_official_backup_option
@_accept_skips_flag
@json_flag
def resume(
    incident: str, backup_dir: Path | None, openclaw_backup: str | None, accept_skips: bool, as_json: bool
) -> None:
    """Go on with an incident from where it stands. After an approval, this acts."""
    from runbook_lib.incident.case import Case
    from runbook_lib.incident.request import parse_request

    case = Case(incident)
    given = {"backup_dir": backup_dir, "openclaw_backup": openclaw_backup, "accept_skips": accept_skips}
    parsed = parse_request(**given)
    request = case.read().request.model_copy(
        update={name: getattr(parsed, name) for name, value in given.items() if value}
    )
    with case.lock:
        was = case.read().request
        # On new terms the backup is made again, unless the action already rests on it.
        same = (request.backup_dir, request.openclaw_backup) == (was.backup_dir, was.openclaw_backup)
        if request != was:
            case.write(request=request, backup=case.read().backup if same or case.read().execution else None)
    _go_on(case, as_json=as_json)


def _go_on(case: "Case", *, as_json: bool) -> None:
    from runbook_lib.cli.terminal import ask_for_approval, show
    from runbook_lib.runner import run_stages

    asking = not as_json and sys.stdin.isatty() and sys.stdout.isatty()
    earlier = len(case.read().timeline)
    try:
        run_stages(case, say=say, decide=ask_for_approval if asking else None)
    except RunbookError:
        from runbook_lib.report.postmortem import write_postmortem

        with suppress(RunbookError, OSError):  # the first failure is the one to tell
            write_postmortem(case)
        raise
    asked = asking and any(step.name == "04_approve" for step in case.read().timeline[earlier:])
    show(case, as_json=as_json, plan_was_shown=asked)
    if case.assess().state not in RESOLVED:
        sys.exit(GateClosed.exit_code)
