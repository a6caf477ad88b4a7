"""The commands that work an incident: `run`, `resume`, `approve`, `reject`, `status` and `lab`."""

import getpass
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from runbook_lib.cli.common import (
    PASSES_ON_OPTIONS,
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
    from runbook_lib.incident.request import Request

_official_backup_option = click.option(
    "--openclaw-backup", metavar="create|none|ARCHIVE", help="Hold OpenClaw's own archive to the same check."
)
_by_option = click.option(
    "--by", metavar="NAME", default=getpass.getuser, help="Who decides; the report shows it. Default: your login."
)
_accept_skips_flag = click.option(
    "--accept-skips", is_flag=True, help="Accept the files that OpenClaw's archive lacks."
)


@click.command()
@click.option("--symptom", help=f"What you noticed: {', '.join(SYMPTOMS)}.")
@click.option("--layer", help=f"The part that has failed, if you know better than the files: {', '.join(Layer)}.")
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
@click.option("--preview", is_flag=True, help="Only show what a repair would do. It opens no incident.")
@json_flag
def run(preview: bool, as_json: bool, **options: object) -> None:
    """Open an incident, and take it as far as it can go: to your approval, or to its end."""
    open_incident(options, as_json=as_json, preview=preview)


def open_incident(options: dict[str, object], *, as_json: bool, preview: bool = False) -> None:
    from runbook_lib.cli.terminal import print_briefing, show_preview
    from runbook_lib.incident.case import Case
    from runbook_lib.incident.request import parse_request
    from runbook_lib.runner import choices_needed

    request = parse_request(**options)
    if preview:
        sys.exit(GateClosed.exit_code if show_preview(request, as_json=as_json) else 0)
    if not as_json and (choices := choices_needed(request, os.environ)):
        print_briefing({"There is a choice to make": choices}, request)
        print("No incident was opened, and nothing was changed.")
        sys.exit(GateClosed.exit_code)
    case = Case.open(request)
    container = case.read().request.container
    say(f"Incident {case.id}" + (f", in the container {container}" if container else ""))
    _go_on(case, request, as_json=as_json)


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

    case = Case(incident)
    given = {"backup_dir": backup_dir, "openclaw_backup": openclaw_backup, "accept_skips": accept_skips}
    with case.lock:
        was = case.read().request
        request = was.amended({name: value for name, value in given.items() if value})
        # On new terms the backup is made again, unless the action already rests on it.
        same = (request.backup_dir, request.openclaw_backup) == (was.backup_dir, was.openclaw_backup)
        if request != was:
            case.write(request=request, backup=case.read().backup if same or case.read().execution else None)
    _go_on(case, request, as_json=as_json)


def _go_on(case: "Case", request: "Request", *, as_json: bool) -> None:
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
    show(case, as_json=as_json, plan_was_shown=asked, request=request)
    if case.assess().state not in RESOLVED:
        sys.exit(GateClosed.exit_code)


@click.command()
@incident_argument
@_by_option
@click.option("--confirm", required=True, metavar="ACTION", help="The plan's action, typed out.")
@click.option("--minutes", type=float, default=60, show_default=True, help="How long the approval lasts.")
@json_flag
def approve(incident: str, by: str, confirm: str, minutes: float, as_json: bool) -> None:
    """Record an approval of the plan. `resume` then acts on it."""
    from runbook_lib.cli.terminal import show
    from runbook_lib.incident import approval
    from runbook_lib.incident.store import Store
    from runbook_lib.report.postmortem import write_postmortem

    store = Store(incident)
    approval.approve(store, by=by, confirm=confirm, minutes=minutes)
    write_postmortem(store)
    show(store, as_json=as_json, plan_was_shown=True)


@click.command()
@incident_argument
@_by_option
@json_flag
def reject(incident: str, by: str, as_json: bool) -> None:
    """Reject the plan, revoke its approval, or close an incident that will go no further."""
    from runbook_lib.cli.terminal import show
    from runbook_lib.incident import approval
    from runbook_lib.incident.store import Store
    from runbook_lib.report.postmortem import write_postmortem

    store = Store(incident)
    approval.reject(store, by=by)
    write_postmortem(store)
    show(store, as_json=as_json, plan_was_shown=True)


@click.command()
@click.argument("incident", required=False, metavar="[ID]", help="Without it, every incident.")
@json_flag
def status(incident: str | None, as_json: bool) -> None:
    """Show where an incident stands, or list them all."""
    from runbook_lib.cli.terminal import show, show_all
    from runbook_lib.incident.store import Store

    if incident is None:
        show_all(as_json=as_json)
    else:
        show(Store(incident), as_json=as_json)


@click.command(context_settings=PASSES_ON_OPTIONS)
@click.argument("arguments", nargs=-1, metavar="[ID] [LAB OPTIONS]", help="For example --no-browser --port=8890.")
@profile_option
@program_option
def lab(arguments: tuple[str, ...], profile: str | None, openclaw: str | None) -> None:
    """Open the start page in JupyterLab, for a new incident or an open one."""
    from runbook_lib.incident.case import Case, reports_root
    from runbook_lib.openclaw.install import locate
    from runbook_lib.report.wording import FRONT
    from runbook_lib.runner.lab import lay_out_stages, open_lab

    options = list(arguments)
    case = Case(options.pop(0)) if options and not options[0].startswith("-") else None
    # Kernels start in the folder of working copies, so relative places are settled here.
    if case and (container := case.read().request.container):
        os.environ["RUNBOOK_CONTAINER"] = container
    install = locate(os.environ, profile)
    os.environ.update(install.selector, RUNBOOK_REPORTS=str(reports_root(install)), RUNBOOK_PROFILE=profile or "")
    if openclaw:
        os.environ["RUNBOOK_OPENCLAW"] = str(install.host.with_program(openclaw).program)
    folder = lay_out_stages(case.id if case else None)
    os.environ["RUNBOOK_HOME"] = str(folder.parent.parent)
    say(f"Working copies: {folder}")
    sys.exit(open_lab(folder, FRONT, options))
