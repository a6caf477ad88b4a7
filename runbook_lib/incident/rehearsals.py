"""Remembers when a restore of each install was last rehearsed, so that a review can say how long ago."""

from datetime import UTC, datetime
from pathlib import Path

from runbook_lib.incident.store import install_id
from runbook_lib.places import private_folder


def record_rehearsal(state: Path) -> None:
    _stamp(state).touch()


def last_rehearsal(state: Path) -> datetime | None:
    stamp = _stamp(state)
    return datetime.fromtimestamp(stamp.stat().st_mtime, UTC) if stamp.exists() else None


def _stamp(state: Path) -> Path:
    return private_folder("rehearsals") / install_id(state)
