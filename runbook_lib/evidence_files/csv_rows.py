"""CSV as spreadsheets save it. The evidence columns show which row is the header, and what separates the cells."""

import csv
import io
from collections.abc import Iterator
from itertools import islice

from runbook_lib.evidence_files.columns import COLUMNS, columns_of, refuse, refuse_without_columns, squashed
from runbook_lib.rules.vocabulary import ACTIONS

_TITLE_ROWS = 50


def csv_rows(text: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each record, after the words for where it is."""
    header_row, delimiter = _header(text)
    header = next(cells for n, cells in _lines(text, delimiter, padded=False, strict=True) if n >= header_row)
    padded = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    names: list[str] = []
    for number, cells in _lines(text, delimiter, padded=padded, strict=True):
        where = f"Row {number}"
        if number < header_row:
            filled = [cell.strip().lower() for cell in cells if cell.strip()]
            if len(filled) > 1 and any(cell in ACTIONS or cell in ("true", "false") for cell in filled):
                refuse(f"{where} holds evidence above the header.", "Move the header to the top.")
        elif number == header_row:
            unnamed = {f"column_{place}" for place, name in enumerate(cells, 1) if not name.strip()}
            names = columns_of([name.strip() or f"column_{place}" for place, name in enumerate(cells, 1)], where)
        elif len(cells) == len(names):
            pairs = zip(names, cells, strict=True)
            yield where, {name: cell for name, cell in pairs if cell or name not in unnamed}
        else:
            next_step = "Give it one cell for each column, and quote any cell that holds the separator."
            refuse(f"{where} has {len(cells)} cells, and the header has {len(names)}.", next_step)


def _lines(text: str, delimiter: str, *, padded: bool, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, numbered as a spreadsheet numbers them."""
    stream, number = io.StringIO(text, newline=""), 0
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=padded, strict=strict)
    try:
        for number, cells in enumerate(reader, 1):
            if any(map(str.strip, cells)):
                yield number, cells
    except csv.Error as error:
        refuse(f"Row {number + 1} is not usable CSV.", "Check its quotes and its length.", str(error))


def _header(text: str) -> tuple[int, str]:
    """The number of the early row, and the delimiter, that give the most evidence columns."""
    candidates = [
        (sum(squashed(cell) in COLUMNS for cell in cells), number, delimiter)
        for delimiter in ",;\t|"
        for number, cells in islice(_lines(text[:100_000], delimiter, padded=True, strict=False), _TITLE_ROWS)
    ]
    found, number, delimiter = max(candidates, key=lambda candidate: candidate[0], default=(0, 0, ""))
    return (number, delimiter) if found else refuse_without_columns()
