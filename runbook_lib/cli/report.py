"""`report` and `review`: one incident's post-mortem, a check of someone else's receipts, and trends over many."""

import os
import sys
from pathlib import Path

import click

from runbook_lib.cli.common import emit, json_flag, say
from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.gate.vocabulary import State
from runbook_lib.text import printable


@click.command()
@click.argument("incident", required=False, metavar="[ID|DIR]", help="The incident, or its report folder.")
@click.option("--check", type=Path, metavar="DIR", help="Test a report folder's stated result. Writes nothing.")
@json_flag
def report(incident: str | None, check: Path | None, as_json: bool) -> None:
    """Write an incident's post-mortem again, or check a folder of receipts.

    With --check the exit code is 0 if the stated result follows, 3 if it does not, 1 if a receipt is damaged,
    and 2 if there is no such folder.
    """
    if incident is not None and check is None:
        _write(incident, as_json)
    elif check is not None and incident is None:
        _check(check, as_json)
    else:
        message = "Give an incident's id, its report folder, or --check DIR."
        raise UsageError("bad_usage", message, "`runbook status` lists the ids.")


def _write(given: str, as_json: bool) -> None:
    from runbook_lib.incident.store import incident_ids
    from runbook_lib.report.account import ACCOUNT_FILE, read_account
    from runbook_lib.report.postmortem import PAGE, TWIN

    folder = None if given in incident_ids() else _report_folder(given)
    incident, state, folder = _write_from_folder(folder) if folder else _write_from_record(given)
    read_account(folder)  # whoever asks for the report must hear that their account is not in it
    page, twin, account = folder / PAGE, folder / TWIN, folder / ACCOUNT_FILE
    if as_json:
        emit({"incident": incident, "state": state, "html": page, "markdown": twin, "notes": account})
    else:
        print(
            printable(f"{incident}: {state}\n  Page          {page}\n  Markdown      {twin}\n  Your account  {account}")
        )


def _report_folder(given: str) -> Path | None:
    """A drill's record goes with its sandbox, and its report stays where reports go."""
    from runbook_lib.incident.case import reports_root
    from runbook_lib.openclaw.install import NO_CONTAINER, locate

    places = (Path(given).expanduser().absolute(), reports_root(locate(os.environ, container=NO_CONTAINER)) / given)
    return next((place for place in places if given and os.path.isdir(place)), None)


def _write_from_record(incident: str) -> tuple[str, State, Path]:
    from runbook_lib.incident.store import Store
    from runbook_lib.report.postmortem import write_postmortem

    store = Store(incident)
    if store.read().timeline and not store.reports.exists():
        say(
            "This incident's report folder is no longer in its place, so the new one lacks your account.\n"
            "If you moved it, `runbook report DIR` writes the page there."
        )
    return incident, store.assess().state, write_postmortem(store).parent


def _write_from_folder(folder: Path) -> tuple[str, State, Path]:
    from runbook_lib.incident.publish import read_published
    from runbook_lib.report.postmortem import write_pages
    from runbook_lib.report.replay import replay

    receipts, found, flaws = replay(read_published(folder))
    if flaws:
        raise RunbookError(
            "damaged_receipts",
            "These receipts do not support their stated result, so the page is left as it is.",
            "Get the folder again from its author.",
            detail="\n".join(flaw.text for flaw in flaws),
        )
    write_pages(receipts, folder, receipts.stated_at)
    return receipts.incident, found.state, folder


def _check(folder: Path, as_json: bool) -> None:
    from runbook_lib.incident.publish import read_published
    from runbook_lib.report.replay import replay

    receipts, found, flaws = replay(read_published(folder))
    if as_json:
        result = {"incident": receipts.incident, "stated": receipts.state, "state": found.state, "follows": not flaws}
        emit(result | {"drill": receipts.drill, "problems": [flaw._asdict() for flaw in flaws]})
    else:
        verdict = "does NOT follow" if flaws else "follows"
        lines = [f"{receipts.incident}: the stated result, {receipts.state}, {verdict} from the receipts."]
        lines += [f"  - {flaw.text}" for flaw in flaws]
        if receipts.drill:
            lines.append("It was a drill, with a scripted model.")
        print(printable("\n".join(lines)))
    sys.exit(3 if flaws else 0)


@click.command()
@click.argument(
    "folders",
    nargs=-1,
    type=Path,
    metavar="[DIR]...",
    help="Report folders, or trees of them. Default: this machine's.",
)
@click.option("--out", type=Path, metavar="DIR", help="Where to write the page and the CSV. Default: where reports go.")
@json_flag
def review(folders: tuple[Path, ...], out: Path | None, as_json: bool) -> None:
    """Show trends over many incidents, as an HTML page and a CSV file."""
    from runbook_lib.report.review import Review

    found = Review(folders)
    page, table = found.write(out or "")
    if as_json:
        emit(found.as_data() | {"html": page, "csv": table})
    else:
        print(printable(f"{found}\nPage  {page}\nCSV   {table}"))
