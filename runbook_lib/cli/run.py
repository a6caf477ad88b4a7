"""`run` and `resume`: the stages, until the gate closes."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from runbook_lib.cli.common import AgentId, BackupDir, Fact, IncidentId, JsonFlag, Profile, Program, WrongFact, say
from runbook_lib.errors import GateClosed, RunbookError
from runbook_lib.rules.vocabulary import ACTIONS, KEEPABLE, RESOLVED, SYMPTOMS, Layer

if TYPE_CHECKING:
    from runbook_lib.incident.case import Case

OfficialBackup = Annotated[
    str | None, typer.Option(metavar="create|none|ARCHIVE", help="Hold OpenClaw's own archive to the same check.")
]
AcceptSkips = Annotated[bool, typer.Option("--accept-skips", help="Accept the files that OpenClaw's archive lacks.")]


def run(
    context: typer.Context,
    symptom: Annotated[str | None, typer.Option(help=f"What you noticed: {', '.join(SYMPTOMS)}.")] = None,
    layer: Annotated[str | None, typer.Option(help=f"Assert the failed layer: {', '.join(Layer)}.")] = None,
    action: Annotated[str | None, typer.Option(help=f"Instead of the narrowest: {', '.join(ACTIONS)}.")] = None,
    agent: AgentId = None,
    fact: Fact = None,
    wrong_fact: WrongFact = None,
    keep: Annotated[str | None, typer.Option(help=f"Put back after a reset: {','.join(KEEPABLE)}, or none.")] = None,
    files: Annotated[list[str] | None, typer.Option("--file", help="A memory file to repair. Repeatable.")] = None,
    source: Annotated[str | None, typer.Option("--from", help="Your own file, or a version on offer.")] = None,
    settings: Annotated[list[str] | None, typer.Option("--set", help="KEY=VALUE for the config. Repeatable.")] = None,
    set_aside: Annotated[bool, typer.Option("--set-aside", help="Move the broken config or database away.")] = False,
    removed_on_purpose: Annotated[
        bool, typer.Option("--removed-on-purpose", help="Notes that are indexed but gone were meant to go.")
    ] = False,
    session: Annotated[str | None, typer.Option(help="The key of the chat to start anew.")] = None,
    decisions: Annotated[
        list[str] | None, typer.Option("--save", help="A decision to save before a new session. Repeatable.")
    ] = None,
    canary: Annotated[str | None, typer.Option(help="A phrase in memory, to search for instead of our token.")] = None,
    outcome_check: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Judge the outcome by this instead of a model turn.")
    ] = None,
    backup_dir: BackupDir = None,
    openclaw_backup: OfficialBackup = None,
    accept_skips: AcceptSkips = False,
    profile: Profile = None,
    openclaw: Program = None,
    as_json: JsonFlag = False,
) -> None:
    """Open an incident and run its stages until the gate closes."""
    from runbook_lib.incident.case import Case
    from runbook_lib.incident.request import Request, parse_request

    case = Case.open(parse_request(**{name: context.params[name] for name in Request.model_fields}))
    say(f"Incident {case.id}")
    _go_on(case, as_json=as_json)


def resume(
    incident: IncidentId,
    backup_dir: BackupDir = None,
    openclaw_backup: OfficialBackup = None,
    accept_skips: AcceptSkips = False,
    as_json: JsonFlag = False,
) -> None:
    """Go on with an incident from where it stands. After an approval, this acts."""
    from runbook_lib.incident.case import Case
    from runbook_lib.incident.request import parse_request

    case = Case(incident)
    given = {"backup_dir": backup_dir, "openclaw_backup": openclaw_backup, "accept_skips": accept_skips}
    parsed = parse_request(**given)
    request = case.request.model_copy(update={name: getattr(parsed, name) for name, value in given.items() if value})
    with case.lock:
        was = case.request
        # On new terms the backup is made again, unless the action already rests on it.
        same = (request.backup_dir, request.openclaw_backup) == (was.backup_dir, was.openclaw_backup)
        if request != was:
            case.update(request=request, backup=case.record.backup if same or case.record.execution else None)
    _go_on(case, as_json=as_json)


def _go_on(case: "Case", *, as_json: bool) -> None:
    from runbook_lib.cli.terminal import ask_for_approval, show
    from runbook_lib.runner import run_stages

    asking = not as_json and sys.stdin.isatty() and sys.stdout.isatty()
    earlier = len(case.record.timeline)
    try:
        run_stages(case, say=say, decide=ask_for_approval if asking else None)
    except RunbookError:
        from runbook_lib.postmortem import write_postmortem

        with suppress(RunbookError, OSError):  # the first failure is the one to tell
            write_postmortem(case)
        raise
    asked = asking and any(step.name == "04_approve" for step in case.record.timeline[earlier:])
    show(case, as_json=as_json, plan_was_shown=asked)
    if case.assess().state not in RESOLVED:
        raise typer.Exit(GateClosed.exit_code)
