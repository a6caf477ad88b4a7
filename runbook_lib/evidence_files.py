"""Read evidence for the gate from JSON, YAML or CSV, as people save it. What is ambiguous is an error."""

import csv
import difflib
import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO, NoReturn

from runbook_lib.errors import UsageError
from runbook_lib.rules.gate import FLAGS, Evidence
from runbook_lib.rules.vocabulary import ACTIONS, Layer

MAX_BYTES = 100_000_000
MAX_RECORDS = 500_000

Record = dict[str, Any]
Row = tuple[str, Any]  # where it is in the file, and what is there

_FORMATS = {".json": "json", ".jsonl": "json", ".yaml": "yaml", ".yml": "yaml", ".csv": "csv", ".tsv": "csv"}
_FLAG_WORDS = {
    **dict.fromkeys(("true", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "no", "n", "0", "0.0", ""), False),
}
_KNOWN_NAMES = {"layer": frozenset(Layer), "action": frozenset(ACTIONS)}
_COLUMNS = {column.replace("_", ""): column for column in Evidence._fields}
# Names that look like an evidence column and plainly mean something else.
_NOT_TYPOS = re.compile(r"expected.*|approver|executor|.+ed(?:by|at|on)")
_SEPARATORS = re.compile(r"[\s_-]+")
_NOT_SPACE = re.compile(r"\S")
_YAML_START = re.compile(r"(?:#.*\s+)*+(?:---|-\s|[\w -]+:\s)")
_TITLE_ROWS = 50


def read_records(stream: BinaryIO, suffix: str = "") -> list[Record]:
    """Each record, with its evidence under the gate's names and types, and all else as it was."""
    text = _decode(stream.read(MAX_BYTES + 1))
    parsers = {"json": _json_rows, "yaml": _yaml_rows, "csv": _csv_rows}
    try:
        rows = list(islice(parsers[_FORMATS.get(suffix.lower()) or _format_of(text)](text), MAX_RECORDS + 1))
    except RecursionError:
        _refuse("The file is nested too deeply.", "Give one flat record, or a list of them.")
    if len(rows) > MAX_RECORDS:
        _refuse(f"The file holds more than {MAX_RECORDS:,} records.", "Split it.")
    records = list(_records(rows))
    if records and all(record.keys().isdisjoint(Evidence._fields) for record in records):
        _refuse_without_columns()
    return records


def evidence_of(record: Record) -> Evidence:
    layer, action = (None if record.get(key) is None else str(record[key]) for key in _KNOWN_NAMES)
    return Evidence(layer, action, *[record.get(flag, False) for flag in FLAGS])


def _refuse(message: str, next_step: str, detail: str = "") -> NoReturn:
    raise UsageError("bad_evidence", message, next_step, detail=detail)


def _refuse_without_columns() -> NoReturn:
    _refuse("The file has no evidence columns.", f"Use some of these names: {', '.join(Evidence._fields)}.")


def _decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        _refuse(f"The file is larger than {MAX_BYTES // 10**6} MB.", "Split it.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        _refuse(f"Line {line} is not UTF-8 text.", "Save the file as UTF-8: in a spreadsheet, as CSV UTF-8.")
    if not text.strip():
        _refuse("The file is empty.", "Give at least one record.")
    return text


def _format_of(text: str) -> str:
    start = text[:10_000].lstrip()
    return "json" if start.startswith(("{", "[")) else "yaml" if _YAML_START.match(start) else "csv"


def _records(rows: Iterable[Row]) -> Iterator[Record]:
    columns_of: dict[tuple[str, ...], list[str]] = {}
    for where, row in rows:
        if not isinstance(row, dict):
            _refuse(f"{where} is not a set of names and values.", "Give one record, or a list of records.")
        names = tuple(row)
        if names not in columns_of:
            columns_of[names] = _columns(names, where)
        record = dict(zip(columns_of[names], row.values(), strict=True))
        for flag in FLAGS:
            if not isinstance(record.get(flag, False), bool):
                record[flag] = _flag(record[flag], flag, where)
        for key, known in _KNOWN_NAMES.items():
            if isinstance(record.get(key), str):
                record[key] = _name(record[key], known)
        yield record


def _flag(value: Any, column: str, where: str) -> bool:
    meaning = _FLAG_WORDS.get("" if value is None else str(value).strip().lower())
    if meaning is None:
        next_step = "Write true or false (or yes, no, 1, 0), or leave it empty for false."
        _refuse(f"{where}: {column} is neither true nor false.", next_step, f"It is {value!r:.80}.")
    return meaning


def _name(value: str, known: frozenset[str]) -> str | None:
    plain = value.strip().lower()
    # Python writes a missing value as "None", which must not read as "nothing is broken".
    return plain if plain in known and value.strip() != "None" else value if plain else None


def _squashed(name: str) -> str:
    return _SEPARATORS.sub("", name).lower()


def _columns(names: Iterable[str], where: str) -> list[str]:
    """The gate's name for each evidence column, and the file's own for any other."""
    columns = [_COLUMNS.get(_squashed(name), name) for name in names]
    if repeated := _repeated(columns):
        _refuse(f"{where}: a column appears twice.", "Remove or rename one.", f"It is {repeated:.80}.")
    present = set(columns)
    for column in (name for name in columns if name not in Evidence._fields):
        for meant, likeness in _lookalikes(_squashed(column)):
            # Beside the real column, only a near copy of its name is in doubt.
            if meant not in present or likeness >= 0.88:
                next_step = f"Name it {meant}, or something clearly different."
                _refuse(f"{where}: a column's name is almost {meant}.", next_step, f"It is {column!r:.80}.")
    return columns


def _lookalikes(name: str) -> list[tuple[str, float]]:
    close = [] if _NOT_TYPOS.fullmatch(name) else difflib.get_close_matches(name, _COLUMNS, cutoff=0.8)
    return [(_COLUMNS[match], difflib.SequenceMatcher(None, match, name).ratio()) for match in close[:1]]


def _repeated(names: Iterable[str]) -> str | None:
    return next((repr(name) for name, count in Counter(names).items() if count > 1), None)


def _numbered(documents: Iterable[Any]) -> Iterator[Row]:
    records = (item for each in documents for item in (each if isinstance(each, list) else [each]))
    return ((f"Record {number}", record) for number, record in enumerate(records, 1))


def _json_rows(text: str) -> Iterator[Row]:
    try:
        yield from _numbered(_json_values(text))
    except json.JSONDecodeError as error:
        _refuse(f"Line {error.lineno} is not usable JSON.", "Correct the file.", error.msg)


def _json_values(text: str) -> Iterator[Any]:
    """One value, or several in a row as in JSON Lines."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_float=_finite, parse_constant=_finite)
    position = 0
    while start := _NOT_SPACE.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError:
            raise
        except ValueError as error:
            raise json.JSONDecodeError(str(error), text, _faulty_record(decoder, text, start.start())) from None
        yield value


def _faulty_record(decoder: json.JSONDecoder, text: str, position: int) -> int:
    """Where the record that a hook refused begins. Hooks are not told their position."""
    with suppress(ValueError):
        while (brace := text.find("{", position)) >= 0:
            position = brace
            position = decoder.raw_decode(text, brace)[1]
    return position


def _unique_keys(pairs: list[tuple[str, Any]]) -> Record:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError(f"The record that starts there has the key {_repeated(k for k, _ in pairs)} twice.")
    return mapping


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"The record that starts there has {number:.20}, which JSON cannot hold.")
    return value


def _yaml_rows(text: str) -> Iterator[Row]:
    from runbook_lib.plain_yaml import YamlError, documents

    try:
        yield from _numbered(each for each in documents(text, MAX_BYTES) if each is not None)
    except YamlError as error:
        _refuse(f"Line {error.line} is not usable YAML.", "Correct the file.", str(error))


def _csv_lines(text: str, delimiter: str, *, padded: bool, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, numbered as a spreadsheet numbers them."""
    stream, number = io.StringIO(text, newline=""), 0
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=padded, strict=strict)
    try:
        for number, cells in enumerate(reader, 1):
            if any(map(str.strip, cells)):
                yield number, cells
    except csv.Error as error:
        _refuse(f"Row {number + 1} is not usable CSV.", "Check its quotes and its length.", str(error))


def _csv_header(text: str) -> tuple[int, str]:
    """The number of the early row, and the delimiter, that give the most evidence columns."""
    candidates = [
        (sum(_squashed(cell) in _COLUMNS for cell in cells), number, delimiter)
        for delimiter in ",;\t|"
        for number, cells in islice(_csv_lines(text[:100_000], delimiter, padded=True, strict=False), _TITLE_ROWS)
    ]
    found, number, delimiter = max(candidates, key=lambda candidate: candidate[0], default=(0, 0, ""))
    return (number, delimiter) if found else _refuse_without_columns()


def _csv_rows(text: str) -> Iterator[Row]:
    header_row, delimiter = _csv_header(text)
    header = next(cells for n, cells in _csv_lines(text, delimiter, padded=False, strict=True) if n >= header_row)
    padded = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    names: list[str] = []
    for number, cells in _csv_lines(text, delimiter, padded=padded, strict=True):
        where = f"Row {number}"
        if number < header_row:
            filled = [cell.strip().lower() for cell in cells if cell.strip()]
            if len(filled) > 1 and any(cell in ACTIONS or cell in ("true", "false") for cell in filled):
                _refuse(f"{where} holds evidence above the header.", "Move the header to the top.")
        elif number == header_row:
            unnamed = {f"column_{place}" for place, name in enumerate(cells, 1) if not name.strip()}
            names = _columns([name.strip() or f"column_{place}" for place, name in enumerate(cells, 1)], where)
        elif len(cells) == len(names):
            pairs = zip(names, cells, strict=True)
            yield where, {name: cell for name, cell in pairs if cell or name not in unnamed}
        else:
            next_step = "Give it one cell for each column, and quote any cell that holds the separator."
            _refuse(f"{where} has {len(cells)} cells, and the header has {len(names)}.", next_step)
