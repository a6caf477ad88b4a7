"""`runbook report`: one incident's post-mortem, or a check of someone else's receipts."""

import sys
from pathlib import Path

import click

from runbook_lib.cli.common import emit, json_flag
from runbook_lib.errors import UsageError
from runbook_lib.text import printable


@click.command()
@click.argument("incident", required=False, metavar="[ID]", help="The incident to write about.")
@click.option("--check", type=Path, metavar="DIR", help="Replay the gate over a report folder. Writes nothing.")
@json_flag
def report(incident: str | None, check: Path | None, as_json: bool) -> None:
    """Write an incident's post-mortem, or check a folder of receipts.

    With --check the exit code is 0 if the stated result follows, 3 if it does not, 1 if a receipt is damaged,
    and 2 if there is no such folder.
    """
    if incident is not None and check is None:
        _write(incident, as_json)
    elif check is not None and incident is None:
        _check(check, as_json)
    else:
        raise UsageError("bad_usage", "Give either an incident's id or --check DIR.", "`runbook status` lists the ids.")


def _write(incident: str, as_json: bool) -> None:
    from runbook_lib.incident.store import Store
    from runbook_lib.report.account import NOTES_FILE, read_notes
    from runbook_lib.report.postmortem import TWIN, write_postmortem

    store = Store(incident)
    page = write_postmortem(store)
    read_notes(page.parent)  # whoever asks for the report must hear that the notes are not in it
    state, twin, notes = store.assess().state, page.with_name(TWIN), page.with_name(NOTES_FILE)
    if as_json:
        emit({"incident": incident, "state": state, "html": page, "markdown": twin, "notes": notes})
    else:
        print(printable(f"{incident}: {state}\n  Page        {page}\n  Markdown    {twin}\n  Your notes  {notes}"))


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
        lines += ["It was a drill, with a scripted model."] if receipts.drill else []
        print(printable("\n".join(lines)))
    sys.exit(3 if flaws else 0)


@click.command()
@click.argument(
    "folders",
    nargs=-1,
    type=Path,
    metavar="[DIR]...",
    help="Report folders, or trees of them. Default: where reports go.",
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
