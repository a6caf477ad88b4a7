"""Making a snapshot: from files on disk to an archive that has been read back, with its restore script."""

import errno
import fcntl
import hashlib
import os
import re
import shlex
import shutil
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from runbook_lib.files import sync
from runbook_lib.paths import anchor, contains, outermost, owner_among, real
from runbook_lib.snapshot import database, tar, workers
from runbook_lib.snapshot.archive import BLOCK, BlockWriter, Head, write_index
from runbook_lib.snapshot.model import (
    PART_BYTES,
    SUFFIX,
    Entry,
    Meter,
    Obstacle,
    Progress,
    Snapshot,
    SnapshotError,
    Tree,
    instructions_for,
    order_of,
    require_room,
    writing,
)
from runbook_lib.snapshot.reader import read_all
from runbook_lib.snapshot.tree import describe, give_name, scan, walk

SCRATCH = ".partial-"
NAME_BYTES = 8192  # a name costs a reader as much time as about this many bytes
ROOM_PER_ENTRY = 512  # a compressed header and index row take far less
STORED_HEADER = 2048  # with a long name and the padding, in a block that is too dense to compress
# Neither follow a link nor wait on a FIFO that has taken the file's place.
READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EISDIR, errno.ENXIO, errno.ESPIPE)

_CONTENTS = """\
archive={archive}
archive_bytes={size}
all_kib={all_kib}

# What is restored: the path, the KiB that it needs, and where it leads if it is a link.
each_root() {{
{roots}
}}

# What the runbook may have renamed for the time of a reset: the path, and its other name.
each_displaced() {{
{displaced}
}}

# What the snapshot lacks, or holds in a copy that may be torn.
each_skipped() {{
{skipped}
}}"""


def create(
    roots: Iterable[str | Path],
    folder: Path,
    *,
    label: str,
    live: bool = False,
    in_use: Iterable[str] = (),
    skip_unreadable: bool = False,
    boundary: Iterable[str | Path] = (),
    displaced: Mapping[str, str] = {},
    about: object = None,
    progress: Progress | None = None,
) -> Snapshot:
    """Archive `roots` into `folder`. The archive gets its name only once it is on disk and has been read back.

    With `live`, files may change meanwhile, and a SQLite database in use is stored as one consistent file.
    Without it, only files at or below `in_use` may change.
    `displaced` maps paths, innermost first, to where they may be renamed later: the restore script looks there.
    `about` is kept in the index, as JSON.
    `progress` counts each byte twice: written, then read back.
    """
    anchored = list(dict.fromkeys(map(anchor, roots)))
    folder = real(folder)
    if holder := next((root for root in (*anchored, *map(os.path.realpath, boundary)) if contains(root, folder)), None):
        raise SnapshotError("unsafe_destination", f"{folder} is within {holder}")
    created = datetime.now(UTC)
    name = _new_name(folder, label, created)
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
                packer = _Packer(stream, scratch, meter, live=live, in_use=in_use)
                packer.pack(tree.entries)
                skipped = list(dict.fromkeys([*tree.obstacles, *packer.skipped]))
                if not skip_unreadable and (unreadable := [o for o in skipped if o.why == "unreadable"]):
                    raise SnapshotError("snapshot_blocked", obstacles=unreadable)
                head = Head(
                    name, label, created.isoformat(), anchored, skipped, tree.files, tree.bytes, stream.finish(), about
                )
                synced = pool.submit(sync, partial)
                write_index(file, head, tree.entries.values())
            del tree  # the index is about to be read again
            snapshot = replace(read_all(partial, crew, meter), archive=archive)
            synced.result()
            # A later WAL left beside a restored database would be replayed into it.
            script = _restore_script(snapshot, partial.stat().st_size, [*anchored, *packer.sidecars], displaced)
            _finish(partial, archive, script)
    return snapshot


def _room_for(tree: Tree) -> int:
    size, names = tree.bytes, len(tree.entries)
    return size + size // 1000 + ROOM_PER_ENTRY * (names + 32) + min(STORED_HEADER * names, size // 2)


def _finish(partial: Path, archive: Path, script: bytes) -> None:
    steps = _private_file(partial.with_name("steps"))
    steps.write_bytes(script)
    for finished, path in ((steps, instructions_for(archive)), (partial, archive)):
        sync(finished)
        give_name(finished, path)
    sync(archive.parent)


def _new_name(folder: Path, label: str, created: datetime) -> str:
    """If the clock is behind the folder's last archive, the name also says which one it comes after."""
    time, words = f"{created:%Y%m%dT%H%M%SZ}", re.sub("[^A-Za-z0-9_-]", "-", label)[:40]
    last_time, count = max(map(order_of, folder.glob("*" + SUFFIX)), default=("", 0))
    if (time, 0) < (last_time, count):
        words += f"-after-{last_time}_{count + 1}"
    return f"{time}-{words}-{os.urandom(4).hex()}"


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


def delete(archive: Path) -> None:
    with writing():
        archive.unlink(missing_ok=True)
        instructions_for(archive).unlink(missing_ok=True)


def _restore_script(snapshot: Snapshot, size: int, paths: Iterable[str], displaced: Mapping[str, str]) -> bytes:
    """`paths` are those to swap, whether or not the snapshot holds them. `size` is the archive's."""
    roots = outermost(paths)
    root_of = owner_among(roots)
    kib: Counter[str | None] = Counter()
    for path, entry in snapshot.entries.items():
        kib[root_of(path)] += entry.stored_bytes // 1024 + 4  # a name may take a disk block of its own
    links = {root: snapshot.entries[root].link for root in roots if root in snapshot.entries}
    contents = _CONTENTS.format(
        archive=shlex.quote(str(snapshot.archive)),
        size=size,
        all_kib=kib.total(),
        roots=_calls((root, str(kib[root]), links.get(root, "")) for root in roots),
        displaced=_calls((anchor(path), anchor(place)) for path, place in reversed(list(displaced.items()))),
        skipped=_calls([obstacle.path] for obstacle in snapshot.skipped),
    )
    return os.fsencode(Path(__file__).with_name("restore.sh").read_text().replace("@CONTENTS@", contents))


def _calls(rows: Iterable[Iterable[str]]) -> str:
    return "\n".join(f"    $1 {shlex.join(row)}" for row in rows) or "    :"


class _Packer:
    """From files to the tar stream, with the care that databases, hard links and changing files need."""

    def __init__(self, stream: BlockWriter, scratch: Path, meter: Meter, *, live: bool, in_use: Iterable[str]) -> None:
        self.skipped: list[Obstacle] = []
        self.sidecars: set[str] = set()  # of every database, whether or not they exist
        self._stream = stream
        self._copy = scratch / "copy"
        self._meter = meter
        self._live = live
        self._in_use = owner_among(in_use)
        self._merged_sidecars: set[str] = set()
        self._successors: dict[str, str] = {}  # of the first names of hard-linked files that have gone

    def pack(self, entries: dict[str, Entry]) -> None:
        """Write the scanned entries, and turn them into index rows in place, which halves the memory."""
        weight = 0
        for path in list(entries):
            if weight + entries[path].size > PART_BYTES:
                self._stream.end_block()  # so that a worker can read what follows by itself
                weight = 0
            weight += entries[path].size + NAME_BYTES
            if row := self._row(entries[path], entries):
                entries[path] = row
            else:
                del entries[path]

    def _row(self, entry: Entry, rows: dict[str, Entry]) -> Entry | None:
        if entry.hard_link:
            if first := rows.get(self._successors.get(entry.hard_link, entry.hard_link)):
                return self._bare(first._replace(path=entry.path, hard_link=first.path))
            self._successors[entry.hard_link] = entry.path
            entry = entry._replace(hard_link="")
        if entry.kind != "file":
            return self._bare(entry)
        return None if entry.path in self._merged_sidecars else self._file(entry)

    def _bare(self, entry: Entry) -> Entry:
        row = entry._replace(offset=self._stream.position)
        self._stream.write(tar.header(row))
        return row

    def _file(self, entry: Entry) -> Entry | None:
        start, may_change = self._stream.position, self._live or bool(self._in_use(entry.path))
        try:
            if row := self._as_scanned(entry, entry.path, avoid_databases=may_change):
                return row
            if may_change:
                self._stream.rewind(start)
                return self._through_copy(entry.path)
        except _Unusable as problem:
            self._stream.rewind(start)
            if not problem.gone:
                self.skipped.append(Obstacle(entry.path, "unreadable"))
            if may_change or not problem.gone:
                return None
        raise SnapshotError("snapshot_changed", obstacles=[Obstacle(entry.path, "changed")])

    def _as_scanned(self, entry: Entry, source: str | Path, *, avoid_databases: bool = False) -> Entry | None:
        """Its row, if `source` still has the entry's stamp afterwards. If not, the caller must rewind."""
        offset, done, digest = self._stream.position, 0, hashlib.sha256()
        descriptor = _open_source(source)
        try:
            self._stream.write(tar.header(entry))
            while done < entry.size and (chunk := _read_source(descriptor, done, entry.size)):
                if not done and chunk.startswith(database.MAGIC):
                    self.sidecars.update(entry.path + sidecar for sidecar in database.SIDECARS)
                    if avoid_databases and database.maybe_in_use(entry):
                        return None
                done += len(chunk)
                digest.update(chunk)
                self._stream.write(chunk)
                self._meter.add(len(chunk))
            after = os.fstat(descriptor)
        finally:
            os.close(descriptor)
        if done < entry.size or entry.stamp != (after.st_size, after.st_mtime_ns, after.st_ctime_ns, after.st_ino):
            return None
        self._stream.write(tar.padding(entry.size))
        return entry.stored(digest.hexdigest(), offset)

    def _through_copy(self, path: str) -> Entry | None:
        """A header states the size first, so a file that is changing is copied aside before it is packed."""
        descriptor = _open_source(path)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                return None
            is_database = _read_source(descriptor, 0, len(database.MAGIC)) == database.MAGIC
            if not (is_database and self._capture_database(path)):
                with self._copy.open("wb") as copy:
                    while chunk := _read_source(descriptor, copy.tell(), status.st_size):
                        copy.write(chunk)
        finally:
            os.close(descriptor)
        os.utime(self._copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        # With the copy's ctime and inode in its row, the file is never taken for unchanged without hashing.
        source, copied = describe(path, status), describe(path, self._copy.stat())
        entry = copied._replace(mode=source.mode, uid=source.uid, gid=source.gid)
        row = self._as_scanned(entry, self._copy)
        if row is None:
            raise SnapshotError("snapshot_changed", obstacles=[Obstacle(path, "changed")])
        return row

    def _capture_database(self, path: str) -> bool:
        try:
            outcome = database.capture(path, self._copy)
        except PermissionError:
            return False  # an unreadable sidecar, which is reported under its own name
        if outcome == "captured":
            self._merged_sidecars.update(path + sidecar for sidecar in database.SIDECARS)
        elif outcome == "busy" and os.path.lexists(path):
            self.skipped.append(Obstacle(path, "changed"))
        return outcome == "captured"


class _Unusable(Exception):
    """The source failed, not the archive."""

    def __init__(self, error: OSError) -> None:
        self.gone = error.errno in REPLACED


def _open_source(path: str | Path) -> int:
    try:
        return os.open(path, READ)
    except OSError as error:
        raise _Unusable(error) from error


def _read_source(descriptor: int, done: int, size: int) -> bytes:
    try:
        return os.pread(descriptor, min(size - done, BLOCK), done)
    except OSError as error:
        raise _Unusable(error) from error
