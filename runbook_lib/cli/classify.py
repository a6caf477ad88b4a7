"""`runbook classify`: the gate over a file of evidence."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from runbook_lib.cli.common import emit, json_flag
from runbook_lib.errors import UsageError
from runbook_lib.gate.rules import Evidence, Verdict, judge
from runbook_lib.text import printable

_OWN_COLUMNS_SHOWN = 3
_CELL_WIDTH = 48


@click.command()
@click.argument("file", type=Path, metavar="FILE", help="JSON, YAML or CSV; - is standard input.")
@json_flag
def classify(file: Path, as_json: bool) -> None:
    """Give the gate's state for each record of evidence in a file.

    A missing or empty flag is false. Other columns pass through; one named state, reasons or next that
    differs from the verdict is kept as input_state and so on. The limits are 100 MB and 500,000 records.
    """
    from runbook_lib.gate.evidence_files import evidence_of, read_records

    try:
        with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
            records = read_records(stream, file.suffix)
    except OSError as error:
        raise UsageError(
            "unreadable_file", "The evidence file cannot be read.", "Check its path.", detail=str(error)
        ) from error
    judged = [(record, judge(evidence_of(record))) for record in records]
    if as_json:
        emit([_with_verdict(record, verdict) for record, verdict in judged])
    else:
        print("\n".join(_table(judged)))


def _with_verdict(record: dict[str, Any], verdict: Verdict) -> dict[str, Any]:
    added = {"state": verdict.state, "reasons": list(verdict.reasons), "next": verdict.next}
    result = record | added
    for name, value in added.items():
        if record.get(name, value) != value:
            free = name
            while free in result:
                free = f"input_{free}"
            result[free] = record[name]
    return result


def _cell(value: object) -> str:
    text = "-" if value is None else printable(" ".join(str(value).split()))
    return text if len(text) <= _CELL_WIDTH else f"{text[: _CELL_WIDTH - 3]}..."


def _table(judged: list[tuple[dict[str, Any], Verdict]]) -> Iterator[str]:
    """Plain aligned text, which stays quick for the largest files."""
    if not judged:
        yield "The file holds no records."
        return
    own = [name for name in judged[0][0] if name not in (*Evidence._fields, "state", "reasons", "next")]
    names = [*own[:_OWN_COLUMNS_SHOWN], "layer", "action"]
    rows = [["#", *map(_cell, names), "state", "next"]]
    for number, (record, verdict) in enumerate(judged, 1):
        failed = f" ({', '.join(verdict.reasons[1:])})" if verdict.reasons[1:] else ""
        cells = (_cell(record.get(name)) for name in names)
        rows.append([str(number), *cells, verdict.state, verdict.next + failed])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
