"""Reads evidence for the gate from JSON, YAML or CSV, as people save it. What is ambiguous is an error."""

import csv
import difflib
import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, BinaryIO, NoReturn

import yaml

from runbook_lib.errors import UsageError
from runbook_lib.gate.rules import FLAGS, Evidence
from runbook_lib.gate.vocabulary import ACTIONS, Layer

COLUMNS = {column.replace("_", ""): column for column in Evidence._fields}
# Names that look like an evidence column and plainly mean something else.
_NOT_TYPOS = re.compile(r"expected.*|approver|executor|.+ed(?:by|at|on)")
_SEPARATORS = re.compile(r"[\s_-]+")


def refuse(message: str, next_step: str, detail: str = "") -> NoReturn:
    raise UsageError("bad_evidence", message, next_step, detail=detail)


def refuse_without_columns() -> NoReturn:
    refuse("The file has no evidence columns.", f"Use some of these names: {', '.join(Evidence._fields)}.")


def squashed(name: str) -> str:
    return _SEPARATORS.sub("", name).lower()


def columns_of(names: Iterable[str], where: str) -> list[str]:
    """The gate's name for each evidence column, and the file's own for any other."""
    columns = [COLUMNS.get(squashed(name), name) for name in names]
    if twice := repeated(columns):
        refuse(f"{where}: a column appears twice.", "Remove or rename one.", f"It is {twice:.80}.")
    present = set(columns)
    for column in (name for name in columns if name not in Evidence._fields):
        for meant, likeness in _lookalikes(squashed(column)):
            # Beside the real column, only a near copy of its name is in doubt.
            if meant not in present or likeness >= 0.88:
                next_step = f"Name it {meant}, or something clearly different."
                refuse(f"{where}: a column's name is almost {meant}.", next_step, f"It is {column!r:.80}.")
    return columns


def _lookalikes(name: str) -> list[tuple[str, float]]:
    close = [] if _NOT_TYPOS.fullmatch(name) else difflib.get_close_matches(name, COLUMNS, cutoff=0.8)
    return [(COLUMNS[match], difflib.SequenceMatcher(None, match, name).ratio()) for match in close[:1]]


def repeated(names: Iterable[str]) -> str | None:
    return next((repr(name) for name, count in Counter(names).items() if count > 1), None)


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


_NOT_SPACE = re.compile(r"\S")


def json_values(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_float=_number, parse_constant=_number)
    position = 0
    while start := _NOT_SPACE.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except ValueError as error:
            refuse("The file is not usable JSON.", "Correct it.", str(error))
        yield value


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        twice = repeated(key for key, _ in pairs)
        refuse("A record has a key twice.", "Remove one.", f"It is {twice:.80}, in {mapping!r:.160}")
    return mapping


def _number(text: str) -> float | str:
    """Python writes NaN for a missing number. It passes through as text, so that our own output stays JSON."""
    return value if math.isfinite(value := float(text)) else text


_WORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", ""), None),
}
_NUMBER = re.compile(r"-?\d{1,18}(\.\d+)?")


def yaml_values(text: str, max_expansion: int) -> Iterator[Any]:
    """Each document that is not empty. Aliases may stand for at most `max_expansion` characters in all."""
    # `yaml.safe_load` would let a repeated key win in silence and turn `007`, `1.10` or `no` into other values.
    # Even in C it is four times slower, and needs over a gigabyte for 100,000 records.
    builder = _Builder(text, max_expansion)
    try:
        while event := builder.next_event():
            if isinstance(event, yaml.NodeEvent) and (value := builder.value(event)) is not None:
                yield value
    except yaml.YAMLError as error:
        refuse("The file is not usable YAML.", "Correct it.", str(error))


def _plain(text: str) -> Any:
    """An unquoted scalar is a number only if that number is written the same way."""
    if text in _WORDS:
        return _WORDS[text]
    if match := _NUMBER.fullmatch(text):
        number = float(text) if match[1] else int(text)
        return number if str(number) == text else text
    return text


def _refuse_at(event: Any, problem: str) -> NoReturn:
    refuse(f"Line {event.start_mark.line + 1} is not usable YAML.", "Correct it.", problem)


class _Builder:
    def __init__(self, text: str, max_expansion: int) -> None:
        self.next_event: Any = yaml.CBaseLoader(text).get_event
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._room = max_expansion

    def value(self, event: Any) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._alias(event)
        if event.tag:
            _refuse_at(event, "Tags are not supported.")
        room, last = self._room, event
        if type(event) is yaml.ScalarEvent:
            result = event.value if event.style else _plain(event.value)
        elif type(event) is yaml.MappingStartEvent:
            result, last = self._mapping()
        else:
            result = []
            while type(last := self.next_event()) is not yaml.SequenceEndEvent:
                result.append(self.value(last))
        if event.anchor:
            size = last.end_mark.index - event.start_mark.index + room - self._room
            self._anchors[event.anchor] = result, size
        return result

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            _refuse_at(event, "An alias names no earlier anchor.")
        result, size = self._anchors[event.anchor]
        self._room -= size
        if self._room < 0:
            _refuse_at(event, "Aliases expand beyond the size limit.")
        return result

    def _mapping(self) -> tuple[dict[str, Any], Any]:
        result: dict[str, Any] = {}
        while type(key := self.next_event()) is not yaml.MappingEndEvent:
            if type(key) is not yaml.ScalarEvent:
                _refuse_at(key, "A key is not plain text.")
            if key.value in result:
                _refuse_at(key, f"The key {key.value!r:.80} appears twice.")
            result[key.value] = self.value(self.next_event())
        if "<<" in result:
            merged = result.pop("<<")
            for inherited in merged if isinstance(merged, list) else [merged]:
                if not isinstance(inherited, dict):
                    _refuse_at(key, "Only mappings can be merged.")
                result = inherited | result
        return result, key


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
_YAML_START = re.compile(r"(?:#.*\s+)*+(?:---|-\s|[\w -]+:\s)")


def read_records(stream: BinaryIO, suffix: str = "") -> list[Record]:
    """Each record, with its evidence under the gate's names and types, and all else as it was."""
    text = _text_of(stream)
    try:
        rows = list(islice(_rows(text, _FORMATS.get(suffix.lower()) or _format_of(text)), MAX_RECORDS + 1))
    except RecursionError:
        refuse("The file is nested too deeply.", "Give one flat record, or a list of them.")
    if len(rows) > MAX_RECORDS:
        refuse(f"The file holds more than {MAX_RECORDS:,} records.", "Split it.")
    records = list(_records(rows))
    if records and all(record.keys().isdisjoint(Evidence._fields) for record in records):
        refuse_without_columns()
    return records


def evidence_of(record: Record) -> Evidence:
    layer, action = (None if record.get(key) is None else str(record[key]) for key in _KNOWN_NAMES)
    return Evidence(layer, action, *[record.get(flag, False) for flag in FLAGS])


def _text_of(stream: BinaryIO) -> str:
    if len(data := stream.read(MAX_BYTES + 1)) > MAX_BYTES:
        refuse(f"The file is larger than {MAX_BYTES // 10**6} MB.", "Split it.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        refuse("The file is not UTF-8 text.", "Save it as UTF-8: in a spreadsheet, as CSV UTF-8.", str(error))
    return text if text.strip() else refuse("The file is empty.", "Give at least one record.")


def _format_of(text: str) -> str:
    """Standard input has no suffix to go by."""
    start = text[:10_000].lstrip()
    return "json" if start.startswith(("{", "[")) else "yaml" if _YAML_START.match(start) else "csv"


def _rows(text: str, kind: str) -> Iterator[Row]:
    if kind == "csv":
        return csv_rows(text)
    documents = json_values(text) if kind == "json" else yaml_values(text, MAX_BYTES)
    records = (item for each in documents for item in (each if isinstance(each, list) else [each]))
    return ((f"Record {number}", record) for number, record in enumerate(records, 1))


def _records(rows: Iterable[Row]) -> Iterator[Record]:
    headers: dict[tuple[str, ...], list[str]] = {}
    for where, row in rows:
        if not isinstance(row, dict):
            refuse(f"{where} is not a set of names and values.", "Give one record, or a list of records.")
        names = tuple(row)
        if names not in headers:
            headers[names] = columns_of(names, where)
        record = dict(zip(headers[names], row.values(), strict=True))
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
        refuse(f"{where}: {column} is neither true nor false.", next_step, f"It is {value!r:.80}.")
    return meaning


def _name(value: str, known: frozenset[str]) -> str | None:
    plain = value.strip().lower()
    # Python writes a missing value as "None", which must not read as "nothing is broken".
    return plain if plain in known and value.strip() != "None" else value if plain else None
