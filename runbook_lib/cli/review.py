"""`runbook review`: trends over many incidents."""

from pathlib import Path
from typing import Annotated

import typer

from runbook_lib.cli.common import JsonFlag, emit
from runbook_lib.views.markup import printable


def review(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DIR]...", help="Report folders, or trees of them. Default: where reports go."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write the page and the CSV. Default: where reports go.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Show trends over many incidents, as an HTML page and a CSV file."""
    from runbook_lib.review import Review

    found = Review(folders or ())
    page, table = found.write(out or "")
    if json:
        emit(found.as_data() | {"html": page, "csv": table})
    else:
        print(printable(f"{found}\nPage  {page}\nCSV   {table}"))
