"""From members to files in an empty folder."""

import os
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

from runbook_lib.errors import UsageError
from runbook_lib.paths import ancestors, parent_of

from . import workers
from .errors import require_room, writing
from .folders import remove
from .index import read_head, read_index
from .model import Entry, Meter, Progress, Snapshot
from .nodes import make, set_attributes
from .reader import Contents, read_all
from .tree import scan


def restore(archive: Path, destination: Path, *, progress: Progress | None = None) -> Snapshot:
    """Unpack below an empty or new folder, checking all that `verify` checks. A failure leaves nothing."""
    head, top = read_head(archive), os.path.realpath(destination)
    needed = head.bytes + 4096 * head.files  # a file may leave most of a disk block unused
    with writing(needed):
        existed = os.path.exists(top)
        if existed and (not os.path.isdir(top) or os.listdir(top)):
            message, next_step = "The destination is not an empty folder.", "Choose a new or empty folder."
            raise UsageError("destination_not_empty", message, next_step, detail=top)
        require_room(Path(top), needed)
        os.makedirs(top, 0o700, exist_ok=existed)
        try:
            with workers.crew(head.files) as crew:
                snapshot = read_index(archive)
                _unpack(snapshot, top, crew, Meter(progress, snapshot.bytes))
        except BaseException:
            remove(path for path in scan([top]).entries if path != top or not existed)
            raise
    return snapshot


def _unpack(snapshot: Snapshot, top: str, crew: Executor, meter: Meter) -> None:
    # Every folder that is written to is one that mkdir made here, so no write passes through a link.
    made = {""}

    def make_folders(part: list[Entry]) -> None:
        for entry in part:
            folder = entry.path if entry.kind == "dir" else parent_of(entry.path)
            if folder not in made:
                for missing in sorted({folder, *ancestors(folder)} - made):
                    os.mkdir(top + missing, 0o700)
                    made.add(missing)

    read_all(snapshot, crew, meter, partial(_make_below, top), make_folders)
    for entry in snapshot.entries.values():
        if entry.hard_link:
            os.link(top + entry.hard_link, top + entry.path, follow_symlinks=False)
    for entry in reversed(snapshot.entries.values()):
        if entry.kind == "dir":
            set_attributes(top + entry.path, entry)


def _make_below(top: str, entry: Entry, contents: Contents) -> None:
    if entry.kind != "dir" and not entry.hard_link:
        make(top + entry.path, entry, contents)
