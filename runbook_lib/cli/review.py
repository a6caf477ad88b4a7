"""`runbook review`: trends over many incidents."""

from pathlib import Path

import click

from runbook_lib.cli.common import emit, json_flag
from runbook_lib.text import printable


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
