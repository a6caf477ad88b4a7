"""Read evidence for the gate from JSON, YAML or CSV, as people save it. What is ambiguous is an error."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, BinaryIO

from runbook_lib.evidence_files.columns import columns_of, refuse, refuse_without_columns
from runbook_lib.evidence_files.csv_rows import csv_rows
from runbook_lib.evidence_files.json_values import json_values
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
    if kind == "json":
        documents = json_values(text)
    else:
        from runbook_lib.evidence_files.yaml_values import yaml_values  # slow to import

        documents = yaml_values(text, MAX_BYTES)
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
