"""An incident at the terminal. This is a private place, so real names and paths are shown."""

import getpass
import os
import shutil
import textwrap
from typing import Any

import click

from runbook_lib.cli.common import emit
from runbook_lib.errors import RunbookError
from runbook_lib.gate.reasons import Reason
from runbook_lib.gate.rules import Rule
from runbook_lib.gate.vocabulary import ACTIONS
from runbook_lib.incident import approval
from runbook_lib.incident.assessment import Assessment, assess, is_unfinished
from runbook_lib.incident.record import Record
from runbook_lib.incident.request import Request
from runbook_lib.incident.store import Store, incident_ids, now
from runbook_lib.report import briefing
from runbook_lib.report.briefing import Briefing, Line
from runbook_lib.report.document import Table
from runbook_lib.report.wording import command_for, must_be_typed
from runbook_lib.report.words import standing
from runbook_lib.text import at_most, printable

_MAX_WIDTH = 110
_DIFF_COLOURS = {"-": "red", "+": "green"}


def summary(record: Record) -> dict[str, Any]:
    found = assess(record, now())
    particulars = next((why.detail for why in found.notes if why.next and isinstance(why, Reason)), "")
    return {
        "incident": record.incident,
        "state": found.state,
        "layer": found.evidence.layer,
        "action": found.evidence.action,
        "reasons": found.reasons,
        "next": "\n".join([found.next, *at_most(briefing.DETAIL_LINES, particulars.splitlines())]),
    }


def show(
    store: Store,
    *,
    as_json: bool,
    plan_was_shown: bool = False,
    with_next_step: bool = True,
    request: Request | None = None,
) -> None:
    """`request` is the one that was typed: the record of an incident that has ended no longer holds its phrases."""
    record = store.read()
    if as_json:
        return emit(summary(record))
    found = assess(record, now())
    request = (request or record.request) if with_next_step else None
    print()
    if not (plan_was_shown or record.execution):
        print_plan(record, found, request)
    print_briefing(briefing.checks(record))
    print_standing(record, found, request)
    if request:
        print(f"Next: {found.next}")
        if is_unfinished(record, found) and found.verdict.rule <= Rule.BLOCKED:
            print(printable(f"It was opened with: {command_for(request)}"))
        print(f"Incident: {store.id}")
    if (page := store.reports / "postmortem.html").exists():
        print(printable(f"Report: {page}"))
    return None


def show_all(*, as_json: bool) -> None:
    listed, rows = [], []
    for name in incident_ids():
        try:
            record = Store(name).read()
        except RunbookError as error:
            listed.append({"incident": name, "error": {"code": error.code, "message": str(error)}})
            rows.append((name, "Its record is damaged", "", ""))
        else:
            listed.append(facts := summary(record))
            rows.append((name, standing(record, assess(record, now())).word, facts["action"] or "", facts["state"]))
    if as_json:
        return emit(listed)
    empty = "No incidents yet. `runbook check` looks at your install; `runbook run` opens one."
    return print(Table(("Incident", "Where it stands", "Action", "State"), rows, empty=empty).text)


def show_preview(request: Request, *, as_json: bool) -> bool:
    """Whether there is anything to mend."""
    from runbook_lib.stages.plan import preview

    install, findings, choice, proposal = preview(request, os.environ)
    names = briefing.roles_in(install)
    faults = [finding for finding in findings if finding.severity == "fault"]
    stops = [*choice.doubts, *((*proposal.overreach, *proposal.blockers) if proposal else ())]
    sections = {briefing.WRONG: briefing.lines(faults, names), "In the way": briefing.lines(stops, names)}
    if proposal:
        sections |= briefing.effects(proposal, names)
    if as_json:
        options = briefing.options_in(line for said in sections.values() for line in said)
        facts = {"layer": choice.layer, "action": choice.action, "reasons": [why.code for why in stops]}
        emit(facts | {"diff": proposal.diff if proposal else "", "options": [dict(option) for option in options]})
    elif choice.action:
        print_briefing({briefing.HAPPENS: [Line(f"{ACTIONS[choice.action].summary}.")]} | sections, request)
        if not proposal:
            print("This action is planned only within an incident, once a snapshot has been taken.")
        print(printable(f"No incident was opened. To open one: {command_for(request)}"))
    else:
        print_briefing(sections, request)
        print("The files show nothing that the runbook would repair. No incident was opened.")
    return bool(faults or choice.action)


def print_plan(record: Record, found: Assessment, request: Request | None) -> None:
    """Less what `print_standing` is about to say."""
    later = briefing.particulars(record, found)
    sections = briefing.decision(record) | briefing.details(record)
    print_briefing({head: [line for line in said if line not in later] for head, said in sections.items()}, request)


def print_standing(record: Record, found: Assessment, request: Request | None) -> None:
    headline = standing(record, found).word
    said = [line for line in briefing.particulars(record, found) if line.text != f"{headline}."]
    if record.approval and record.rejected:
        said.append(Line(f"Rejected by {record.approval.by}."))
    print_briefing({f"{headline} ({found.state})": [Line(found.verdict.meaning), *said]}, request)


def print_briefing(sections: Briefing, request: Request | None = None) -> None:
    """Given the request, each choice on offer is shown as the whole command that makes it."""
    width = min(shutil.get_terminal_size().columns, _MAX_WIDTH)
    for heading, said in sections.items():
        if said:
            click.secho(heading, bold=True)
        for line in said:
            print(
                textwrap.fill(
                    line.text,
                    width,
                    initial_indent="  ",
                    subsequent_indent="    ",
                    break_long_words=False,
                    break_on_hyphens=False,
                )
            )
            for exact in printable(line.detail).splitlines():
                click.secho(f"      {exact}", fg=_DIFF_COLOURS.get(exact[:1]) if line.is_diff else None)
            for option in line.options:
                print(printable(f"      {option.label}"))
                if request:
                    click.secho(printable(f"        {command_for(request.amended(option.request))}"), dim=True)


def ask_for_approval(store: Store) -> None:
    """A repair asks yes or no. What deletes wholesale has to be typed out."""
    record, found = store.read(), store.assess()
    action = found.evidence.action
    assert action
    sections = briefing.decision(record)
    sections[briefing.LOST] = sections.pop(briefing.LOST)  # last, so that it is in sight of the question
    print()
    print_briefing(sections, record.request)
    print_briefing({"Why you are asked again": briefing.particulars(record, found)})
    print(f"\nThe backup is made and checked. Details: runbook status {store.id}")
    try:
        if must_be_typed(action):
            agreed = _typed_out(action)
        else:
            agreed = input("Go ahead? [y/N] ").strip().lower() in ("y", "yes", action)
    except EOFError:
        return print()
    if agreed:
        return approval.approve(store, by=getpass.getuser(), confirm=action, seen=record.planned.digest)
    return approval.reject(store, by=getpass.getuser())


def _typed_out(action: str) -> bool:
    while typed := input(f"Type `{action}` to approve, or press Enter to say no: ").strip():
        if typed == action:
            return True
        if typed.lower() in ("n", "no"):
            break
        print("That is not this plan's action.")
    return False
