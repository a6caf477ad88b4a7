"""What a released version wrote must open, whole, in every later one. Never regenerate these samples."""

import json
import shutil
from datetime import datetime
from pathlib import Path

from runbook_lib.incident.store import Store
from runbook_lib.places import private_folder
from tests.command import runbook

FIXTURES = Path(__file__).parent / "fixtures"


def holds(loaded, stored):
    """A later release may add fields, but drops and changes none."""
    if isinstance(stored, dict):
        return all(holds(loaded[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(loaded) == len(stored) and all(map(holds, loaded, stored))
    return (loaded.isoformat() if isinstance(loaded, datetime) else loaded) == stored


def test_a_record_of_format_1_opens_whole():
    sample = FIXTURES / "record-v1/record.json"
    stored = json.loads(sample.read_bytes())
    shutil.copy(sample, private_folder("incidents", stored["incident"]))
    store = Store(stored["incident"])
    assert holds(store.read().model_dump(), stored)
    assert store.assess().reasons[0] == "undone"


def test_receipts_of_format_1_still_replay():
    runbook("report", "--check", FIXTURES / "receipts-v1", code=0)
