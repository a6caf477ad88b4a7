"""Exact, verified copies of files, in archives that stock tar unpacks. See docs/snapshot-format.md."""

from runbook_lib.snapshot.archive import load
from runbook_lib.snapshot.model import (
    Changes,
    Entry,
    Obstacle,
    Progress,
    Snapshot,
    SnapshotError,
    Summary,
    Tree,
    order_of,
)
from runbook_lib.snapshot.reader import Lookup, list_archives, read_file, still_current, verify
from runbook_lib.snapshot.tree import changes, remove, scan, walk
from runbook_lib.snapshot.unpack import put_back, restore
from runbook_lib.snapshot.writer import create, delete

__all__ = [
    "Changes",
    "Entry",
    "Lookup",
    "Obstacle",
    "Progress",
    "Snapshot",
    "SnapshotError",
    "Summary",
    "Tree",
    "changes",
    "create",
    "delete",
    "list_archives",
    "load",
    "order_of",
    "put_back",
    "read_file",
    "remove",
    "restore",
    "scan",
    "still_current",
    "verify",
    "walk",
]
