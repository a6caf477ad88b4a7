"""Keeps incident records on disk. Stages share nothing but these files."""

import hmac
import json
import os
import re
import secrets
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.files import write_atomically
from runbook_lib.gate.reasons import FindingReceipt
from runbook_lib.gate.rules import Rule
from runbook_lib.incident.assessment import Assessment, assess
from runbook_lib.incident.migration import migrated
from runbook_lib.incident.publish import publish
from runbook_lib.incident.receipts import Receipts
from runbook_lib.incident.record import Record
from runbook_lib.places import private_folder, runbook_home

_ID = re.compile(r"inc-\d{8}-\d{6}-[0-9a-f]{4}")
_LIST_THEM = "`runbook status` lists the incidents."


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    return f"inc-{now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def incident_ids() -> list[str]:
    """Every incident under RUNBOOK_HOME, oldest first."""
    return sorted(path.parent.name for path in runbook_home().glob("incidents/inc-*/record.json"))


def install_id(state: Path) -> str:
    """A name for an install that is stable here and tells a reader of reports nothing."""
    key = private_folder() / "install.key"
    if not key.exists():
        write_atomically(key, secrets.token_bytes(32))
    return hmac.new(key.read_bytes(), os.fsencode(state), "sha256").hexdigest()[:8]


class Store:
    """One incident's record. Every read is fresh, because a notebook and a terminal may both hold it."""

    def __init__(self, incident: str) -> None:
        self.id = incident
        self.folder = runbook_home() / "incidents" / incident
        if not _ID.fullmatch(incident) or not self.folder.is_dir():
            raise UsageError("unknown_incident", "There is no incident with that id.", _LIST_THEM, detail=incident)
        self.lock = FileLock(self.folder / "record.lock")
        self.staged = self.folder / "staged"  # the contents that a repair will write, by hash

    @staticmethod
    def create(record: Record) -> None:
        _save(private_folder("incidents", record.incident), record)

    def read(self) -> Record:
        path = self.folder / "record.json"
        try:
            record = Record.model_validate(migrated(json.loads(path.read_bytes())))
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            record = None
        if not record or record.incident != self.id:
            raise RunbookError(
                "damaged_record",
                "The incident's record is damaged, or was written by a newer runbook.",
                "Open a new incident. Snapshots are not affected: `runbook snapshot list` shows them.",
                detail=str(path),
            )
        return record

    def read_receipts(self) -> Receipts:
        return self.read().receipts()

    @property
    def reports(self) -> Path:
        return Path(self.read().reports_folder)

    def write(self, **changes: Any) -> None:
        with self.lock:
            _save(self.folder, self.read().model_copy(update=changes))

    def forget_request(self) -> None:
        """Once nothing more can be done with the incident, its phrases, settings and quoted text need not stay."""
        with self.lock:
            record = self.read()
            plan = record.plan and record.plan.but(operations=(), diff="")
            bare = record.but(request=record.request.without_secrets(), plan=plan, forgotten=True)
            _save(self.folder, Record.model_validate(_without_details(bare.model_dump())))

    def assess(self) -> Assessment:
        return assess(self.read(), now())

    def require_past(self, rule: Rule) -> None:
        """Stop unless the gate has passed this rule, and so every one before it."""
        found = self.assess()
        if found.verdict.rule <= rule:
            raise found.as_error()

    def publish(self) -> None:
        try:
            publish(self.read_receipts(), self.reports, now())
        except OSError as error:
            raise RunbookError(
                "reports_unusable",
                "The receipts cannot be written; the record itself is safe.",
                "Make the reports folder writable, then resume.",
                detail=str(error),
            ) from None


def readable_records() -> list[Record]:
    records = []
    for incident in incident_ids():
        with suppress(RunbookError):
            records.append(Store(incident).read())
    return records


def _without_details(data: Any) -> Any:
    """Every reason's private part may quote a note."""
    if isinstance(data, dict) and "code" in data and "detail" in data:
        return {name: value for name, value in data.items() if name in FindingReceipt.model_fields}
    if isinstance(data, dict):
        return {name: _without_details(value) for name, value in data.items()}
    return type(data)(map(_without_details, data)) if type(data) in (list, tuple) else data


def _save(folder: Path, record: Record) -> None:
    # The json module, unlike pydantic's writer, keeps file names that are not UTF-8.
    text = json.dumps(record.model_dump(), default=datetime.isoformat, indent=1)
    write_atomically(folder / "record.json", text.encode())


def record_rehearsal(state: Path) -> None:
    _stamp(state).touch()


def last_rehearsal(state: Path) -> datetime | None:
    stamp = _stamp(state)
    return datetime.fromtimestamp(stamp.stat().st_mtime, UTC) if stamp.exists() else None


def _stamp(state: Path) -> Path:
    return private_folder("rehearsals") / install_id(state)
