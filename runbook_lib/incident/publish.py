"""Receipts on disk: one file per stage, and `incident.json` with the state that follows from them."""

import json
from datetime import datetime
from pathlib import Path

from pydantic import AwareDatetime

from runbook_lib.files import write_atomically
from runbook_lib.incident.assessment import assess
from runbook_lib.incident.receipts import Receipts
from runbook_lib.rules.vocabulary import STAGES, State

HEAD_FILE = "incident.json"
_SECTIONS = ("diagnosis", "plan", "backup", "approval", "execution", "verification")
SECTION_FILES = {section: f"{stage}.json" for section, stage in zip(_SECTIONS, STAGES, strict=False)}


class Published(Receipts):
    """Receipts, with the result that their author states."""

    stated_at: AwareDatetime
    state: State
    reasons: tuple[str, ...]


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
