"""Exact, verified copies of files, in archives that stock tar unpacks. See docs/snapshot-format.md."""

from .compare import changes
from .errors import SnapshotError
from .folders import remove
from .index import read_index
from .model import Changes, Entry, Obstacle, Progress, Snapshot, Summary, Tree
from .put_back import put_back
from .reader import extract_file, read_file, verify
from .store import create, delete, list_archives
from .tree import scan, walk
from .unpack import restore

__all__ = [
    "Changes", "Entry", "Obstacle", "Progress", "Snapshot", "SnapshotError", "Summary", "Tree",
    "changes", "create", "delete", "extract_file", "list_archives", "put_back", "read_file",
    "read_index", "remove", "restore", "scan", "verify", "walk",
]  # fmt: skip
