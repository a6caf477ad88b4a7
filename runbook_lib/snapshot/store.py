"""The folder of archives: making, listing and deleting them."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from runbook_lib.files import sync
from runbook_lib.paths import ancestors, anchor

from . import workers
from .blocks import BlockWriter
from .errors import SnapshotError, require_room, writing
from .folders import publish
from .index import Head, read_head, write_index
from .model import PART_BYTES, SUFFIX, Meter, Progress, Snapshot, Summary, Tree, instructions_for
from .pack import Packer
from .parts import SLOTS
from .reader import read_all
from .script import restore_script
from .tree import scan, walk

SCRATCH = ".partial-"
ROOM_PER_ENTRY = 512  # a compressed header and index row take far less
STORED_HEADER = 2048  # with a long name and the padding, in a block that is too dense to compress


def create(
    roots: Iterable[str | Path],
    folder: Path,
    *,
    label: str,
    live: bool = False,
    skip_unreadable: bool = False,
    boundary: Iterable[str | Path] = (),
    displaced: Mapping[str, str] = {},
    progress: Progress | None = None,
) -> Snapshot:
    """Archive `roots` into `folder`. The archive gets its name only once it is on disk and has been read back.

    With `live`, files may change meanwhile, and a SQLite database in use is stored as one consistent file.
    `displaced` maps paths, innermost first, to where they may be renamed later: the restore script looks there.
    `progress` counts each byte twice: written, then read back.
    """
    anchored = list(dict.fromkeys(map(anchor, roots)))
    with writing():
        folder = _safe_folder(folder, [*anchored, *boundary])
    created = datetime.now(UTC)
    name = f"{created:%Y%m%dT%H%M%SZ}-{re.sub('[^A-Za-z0-9_-]', '-', label)[:40]}-{os.urandom(4).hex()}"
    archive = folder / (name + SUFFIX)
    with workers.crew(len(list(islice(walk(anchored, []), workers.MANY_NAMES)))) as crew:
        tree = scan(anchored)
        if tree.obstacles and not skip_unreadable:
            raise SnapshotError("snapshot_blocked", obstacles=tree.obstacles)
        needed = _room_for(tree)
        meter = Meter(progress, 2 * tree.bytes)
        with writing(needed), _scratch(folder, name, needed) as scratch, workers.threads() as pool:
            partial = _private_file(scratch / "archive")
            with partial.open("r+b") as file:
                stream = BlockWriter(file, pool)
                packer = Packer(stream, scratch, meter, live=live)
                packer.pack(tree.entries, crew)
                skipped = list(dict.fromkeys([*tree.obstacles, *packer.skipped]))
                if not skip_unreadable and (unreadable := [o for o in skipped if o.why == "unreadable"]):
                    raise SnapshotError("snapshot_blocked", obstacles=unreadable)
                head = Head(
                    name, label, created.isoformat(), anchored, skipped, tree.files, tree.bytes, stream.finish()
                )
                synced = pool.submit(sync, partial)
                write_index(file, head, tree.entries.values())
            del tree  # the index is about to be read again
            snapshot = replace(read_all(partial, crew, meter), archive=archive)
            synced.result()
            # A later WAL left beside a restored database would be replayed into it.
            script = restore_script(snapshot, partial.stat().st_size, [*anchored, *packer.sidecars], displaced)
            _publish(partial, archive, script)
    return snapshot


def _room_for(tree: Tree) -> int:
    size, names = tree.bytes, len(tree.entries)
    whole = size + size // 1000 + ROOM_PER_ENTRY * (names + 32) + min(STORED_HEADER * names, size // 2)
    return whole + min(max(0, whole - PART_BYTES), SLOTS * PART_BYTES)


def _publish(partial: Path, archive: Path, script: bytes) -> None:
    steps = _private_file(partial.with_name("steps"))
    steps.write_bytes(script)
    for finished, path in ((steps, instructions_for(archive)), (partial, archive)):
        sync(finished)
        publish(finished, path)
    sync(archive.parent)


def _safe_folder(folder: Path, boundary: list[str | Path]) -> Path:
    real = os.path.realpath(folder)
    chain = [real, *ancestors(real), "/"]
    # Compare inodes too: a folder has other names on a case-blind disk or through a bind mount.
    inodes = {_inode(place) for place in chain} - {None}
    for root in boundary:
        if os.path.realpath(root) in chain or _inode(root) in inodes:
            raise SnapshotError("unsafe_destination", f"{real} is within {root}")
    return Path(real)


def _inode(path: str | Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


@contextmanager
def _scratch(folder: Path, name: str, needed: int) -> Iterator[Path]:
    """A place to work in. Writers share a lock on the folder, so one that is alone can clear leftovers."""
    if not folder.exists():
        require_room(folder, needed)
    for missing in reversed([place for place in (folder, *folder.parents) if not place.exists()]):
        missing.mkdir(0o700, exist_ok=True)
        sync(missing.parent)
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        status = os.fstat(lock)
        if status.st_mode & 0o077 or os.geteuid() not in (0, status.st_uid):
            raise SnapshotError("destination_not_private", folder)
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for leftover in folder.glob(f"{SCRATCH}????????T??????Z-*"):
                _clear(leftover)
        fcntl.flock(lock, fcntl.LOCK_SH)
        require_room(folder, needed)
        scratch = folder / (SCRATCH + name)
        scratch.mkdir(0o700)
        try:
            yield scratch
        finally:
            _clear(scratch)
    finally:
        os.close(lock)


def _clear(scratch: Path) -> None:
    archive = scratch.with_name(scratch.name.removeprefix(SCRATCH) + SUFFIX)
    if not archive.exists():
        instructions_for(archive).unlink(missing_ok=True)
    shutil.rmtree(scratch)


def _private_file(path: Path) -> Path:
    path.touch(0o600, exist_ok=False)
    return path


def list_archives(folder: Path) -> list[Summary]:
    """The archives in `folder`, oldest first. Only their indexes are checked."""
    summaries = []
    for archive in folder.glob("*" + SUFFIX):
        with suppress(FileNotFoundError):
            summaries.append(_summary(archive))
    return sorted(summaries, key=lambda summary: (summary.created, summary.archive))


def _summary(archive: Path) -> Summary:
    status = archive.stat()
    try:
        head = read_head(archive)
    except SnapshotError as error:
        return Summary(archive, "", datetime.fromtimestamp(status.st_mtime, UTC), 0, 0, (), status.st_size, error.code)
    created = datetime.fromisoformat(head.created)
    return Summary(archive, head.label, created, head.files, head.bytes, tuple(head.roots), status.st_size)


def delete(archive: Path) -> None:
    with writing():
        archive.unlink(missing_ok=True)
        instructions_for(archive).unlink(missing_ok=True)
