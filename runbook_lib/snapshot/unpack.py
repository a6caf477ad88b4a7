"""From members to files in an empty folder."""

import os
from collections import defaultdict
from concurrent.futures import Executor
from functools import partial
from itertools import takewhile
from pathlib import Path

from runbook_lib.errors import UsageError
from runbook_lib.paths import ancestors, parent_of

from . import workers
from .errors import require_room, writing
from .folders import remove
from .index import read_head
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
                return _unpack(archive, top, crew, Meter(progress, head.bytes))
        except BaseException:
            remove(path for path in scan([top]).entries if path != top or not existed)
            raise


def _unpack(archive: Path, top: str, crew: Executor, meter: Meter) -> Snapshot:
    # Every folder that is written to is one that mkdir made here, so no write passes through a link.
    made = {""}

    def make_folders(part: list[Entry]) -> None:
        for entry in part:
            folder = entry.path if entry.kind == "dir" else parent_of(entry.path)
            if folder not in made:
                for missing in reversed([folder, *takewhile(lambda above: above not in made, ancestors(folder))]):
                    os.mkdir(top + missing, 0o700)
                    made.add(missing)

    snapshot = read_all(archive, crew, meter, partial(_make_below, top), make_folders)
    levels: dict[int, list[Entry]] = defaultdict(list)
    for entry in snapshot.entries.values():
        if entry.hard_link:
            os.link(top + entry.hard_link, top + entry.path, follow_symlinks=False)
        elif entry.kind == "dir":
            levels[entry.path.count("/")].append(entry)
    for _, folders in sorted(levels.items(), reverse=True):  # a folder's own mode may bar the way to those below
        list(crew.map(partial(_settle, top), (folders[n :: workers.COUNT] for n in range(workers.COUNT))))
    return snapshot


def _settle(top: str, folders: list[Entry]) -> None:
    for folder in folders:
        set_attributes(top + folder.path, folder)


def _make_below(top: str, entry: Entry, contents: Contents) -> None:
    if entry.kind != "dir" and not entry.hard_link:
        make(top + entry.path, entry, contents)
