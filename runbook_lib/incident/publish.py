"""Receipts on disk: one file per stage, and `incident.json` with the state that follows from them."""

import json
import os
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from pydantic import AwareDatetime, ValidationError, create_model
from pydantic.json_schema import models_json_schema

from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.files import write_atomically
from runbook_lib.gate.reasons import Model
from runbook_lib.gate.vocabulary import STAGES, State
from runbook_lib.incident.assessment import assess
from runbook_lib.incident.receipts import Receipts

HEAD_FILE = "incident.json"
_SECTIONS = ("diagnosis", "plan", "backup", "approval", "execution", "verification")
SECTION_FILES = {section: f"{stage}.json" for section, stage in zip(_SECTIONS, STAGES, strict=False)}
MAX_RECEIPT_BYTES = 4_000_000


class Published(Receipts):
    """Receipts, with the result that their author states."""

    stated_at: AwareDatetime
    state: State
    reasons: tuple[str, ...]


def _file_model(name: str, fields: dict[str, Any]) -> type[Model]:
    return create_model(name, __base__=Model, **{**fields, "format": (Literal[1], ...), "incident": (str, ...)})


_FIELDS = Published.model_fields
FILE_MODELS = {
    HEAD_FILE: _file_model("IncidentFile", {n: (f.annotation, f) for n, f in _FIELDS.items() if n not in _SECTIONS}),
    **{
        name: _file_model(f"{section.title()}File", {section: (get_args(_FIELDS[section].annotation)[0], ...)})
        for section, name in SECTION_FILES.items()
    },
}


def publish(receipts: Receipts, folder: Path, now: datetime) -> None:
    found = assess(receipts, now)
    head = Published(**dict(receipts), stated_at=now, state=found.state, reasons=tuple(found.reasons))
    data = head.model_dump(mode="json")
    folder.mkdir(parents=True, exist_ok=True)
    for section, name in SECTION_FILES.items():
        if body := data.pop(section):
            _write(folder / name, {"format": receipts.format, "incident": receipts.incident, section: body})
        else:
            (folder / name).unlink(missing_ok=True)
    _write(folder / HEAD_FILE, data)


def _write(path: Path, data: object) -> None:
    write_atomically(path, (json.dumps(data, indent=2) + "\n").encode(), mode=0o644, durable=False)


class Folder(NamedTuple):
    receipts: Published
    foreign: tuple[str, ...]  # files that name another incident; they are left out of `receipts`


def read_published(folder: str | Path) -> Folder:
    """A report folder from anywhere. Nothing is coerced: `"yes"` is not true."""
    present = FILE_MODELS.keys() & (os.listdir(folder) if os.path.isdir(folder) else ())
    if not present:
        raise UsageError(
            "no_receipts", "That is not a folder of receipts.", f"Name the one with {HEAD_FILE}.", detail=str(folder)
        )
    fields = _read(folder, HEAD_FILE)
    foreign = []
    for section, name in SECTION_FILES.items():
        if name in present:
            body = _read(folder, name)
            if body["incident"] == fields["incident"]:
                fields[section] = body[section]
            else:
                foreign.append(name)
    return Folder(Published(**fields), tuple(foreign))


def _read(folder: str | Path, name: str) -> dict[str, Any]:
    path = os.path.join(folder, name)
    try:
        if not os.path.isfile(path):
            raise _damaged(name, "is missing, or is not a file", path)
        if os.path.getsize(path) > MAX_RECEIPT_BYTES:
            raise _damaged(name, f"is larger than {MAX_RECEIPT_BYTES:,} bytes", path)
        with open(path, encoding="utf-8-sig") as stream:
            return vars(FILE_MODELS[name].model_validate_json(stream.read(), strict=True))
    except ValidationError as error:
        first = error.errors()[0]
        where = ": ".join(filter(None, (path, ".".join(map(str, first["loc"])), first["msg"])))
        raise _damaged(name, "is damaged, or was written by a newer runbook", where) from None
    except (OSError, UnicodeError) as error:
        raise _damaged(name, "cannot be read as UTF-8 text", f"{path}: {error}") from None


def _damaged(name: str, problem: str, detail: str) -> RunbookError:
    again = "Get the folder again from its author; `runbook report ID` writes it afresh."
    return RunbookError("damaged_receipts", f"{name} {problem}.", again, detail=detail)


def receipts_schema() -> str:
    """The text of docs/receipts.schema.json. Each file of a report folder matches one of its alternatives."""
    files, definitions = models_json_schema([(model, "validation") for model in FILE_MODELS.values()])
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A receipt of openclaw-runbook",
        "oneOf": [{"title": name, **files[model, "validation"]} for name, model in FILE_MODELS.items()],
        **definitions,
    }
    return json.dumps(schema, indent=2) + "\n"
