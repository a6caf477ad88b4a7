"""An incident at the terminal. This is a private place, so real paths are shown."""

import shutil
import sys
import textwrap

from runbook_lib.cli.common import emit
from runbook_lib.errors import UsageError
from runbook_lib.incident import approval
from runbook_lib.incident.store import Store
from runbook_lib.report import tables
from runbook_lib.report.briefing import Briefing, Line, diagnosis_briefing, line_for, plan_briefing
from runbook_lib.text import printable

_MAX_WIDTH = 110


def summary(store: Store) -> dict[str, object]:
    found = store.assess()
    particulars = next((line_for(note).private for note in found.notes if note.next), "")
    return {
        "incident": store.id,
        "state": found.state,
        "layer": found.evidence.layer,
        "action": found.evidence.action,
        "reasons": found.reasons,
        "next": "\n".join(filter(None, (found.next, particulars))),
    }


def show(store: Store, *, as_json: bool, plan_was_shown: bool = False, with_next_step: bool = True) -> None:
    if as_json:
        return emit(summary(store))
    record, found = store.read(), store.assess()
    if not plan_was_shown:
        print_briefing(diagnosis_briefing(record) if record.execution else plan_briefing(record))
    if record.verification:
        print_briefing({"Checks": [Line(row) for row in tables.checks(record).text.splitlines()[1:]]})
    if record.approval and record.rejected:
        print_briefing({"Decision": [Line(f"Rejected by {record.approval.by}.")]})
    print_briefing({f"{found.state}: {found.verdict.meaning}": [line_for(note) for note in found.notes]})
    if with_next_step:
        print(f"Next: {found.next}\nIncident: {store.id}")
    if (page := store.reports / "postmortem.html").exists():
        print(printable(f"Report: {page}"))
    return None


def print_briefing(briefing: Briefing) -> None:
    width = min(shutil.get_terminal_size().columns, _MAX_WIDTH)
    bold, plain = ("\033[1m", "\033[0m") if sys.stdout.isatty() else ("", "")
    for heading, lines in briefing.items():
        print(f"\n{bold}{heading}{plain}")
        for line in lines:
            text = line.text.replace("`<", "<").replace(">`", ">")
            print(textwrap.fill(text, width, initial_indent="  ", subsequent_indent="    "))
            if line.private:
                print(textwrap.indent(printable(line.private), " " * 6))


def ask_for_approval(store: Store) -> None:
    record = store.read()
    assert record.plan and record.diagnosis
    print_briefing(plan_briefing(record))
    losses = [Line(line_for(loss).text) for loss in record.plan.losses]
    print_briefing({"Once more, what you lose": losses} if losses else {})
    try:
        while typed := input(f"\nType `{record.diagnosis.action}` to approve, or press Enter to stop here: ").strip():
            try:
                name = input("Your name: ") if typed == record.diagnosis.action else ""
                return approval.approve(store, by=name, confirm=typed, seen=record.plan.digest)
            except UsageError as mistake:
                print(mistake.message)
    except EOFError:
        print()
    return None
