"""From files on disk to members of the tar stream."""

import errno
import hashlib
import os
import stat
from pathlib import Path

from . import database, tar
from .blocks import BLOCK, BlockWriter
from .errors import SnapshotError
from .model import Entry, Meter, Obstacle
from .tree import describe

# Neither follow a link nor wait on a FIFO that has taken the file's place.
READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EISDIR, errno.ENXIO, errno.ESPIPE)


class _Unusable(Exception):
    """The source failed, not the archive."""

    def __init__(self, error: OSError) -> None:
        self.gone = error.errno in REPLACED


def _open(path: str | Path) -> int:
    try:
        return os.open(path, READ)
    except OSError as error:
        raise _Unusable(error) from error


def _read(descriptor: int, done: int, size: int) -> bytes:
    try:
        return os.pread(descriptor, min(size - done, BLOCK), done)
    except OSError as error:
        raise _Unusable(error) from error


class Packer:
    def __init__(self, stream: BlockWriter, scratch: Path, meter: Meter, *, live: bool) -> None:
        self.skipped: list[Obstacle] = []
        self.sidecars: set[str] = set()  # of every database, whether or not they exist
        self._stream = stream
        self._copy = scratch / "copy"
        self._meter = meter
        self._live = live
        self._merged_sidecars: set[str] = set()

    def pack(self, entries: dict[str, Entry]) -> None:
        """Write the scanned entries, and turn them into index rows in place, which halves the memory."""
        stand_ins: dict[str, str] = {}  # for first names that have gone
        for path in list(entries):
            entry = entries[path]
            first = entry.hard_link and entries.get(stand_ins.get(entry.hard_link, entry.hard_link))
            row: Entry | None
            if first:
                row = self._bare(first._replace(path=path, hard_link=first.path))
            elif entry.kind != "file":
                row = self._bare(entry)
            else:
                if entry.hard_link:
                    stand_ins[entry.hard_link] = path
                    entry = entry._replace(hard_link="")
                row = None if path in self._merged_sidecars else self._file(entry)
            if row:
                entries[path] = row
            else:
                del entries[path]

    def _bare(self, entry: Entry) -> Entry:
        row = entry._replace(offset=self._stream.position)
        self._stream.write(tar.header(row))
        return row

    def _file(self, entry: Entry) -> Entry | None:
        start = self._stream.position
        try:
            if row := self._as_scanned(entry, entry.path, avoid_databases=self._live):
                return row
            if self._live:
                self._stream.rewind(start)
                return self._through_copy(entry.path)
        except _Unusable as problem:
            self._stream.rewind(start)
            if not problem.gone:
                self.skipped.append(Obstacle(entry.path, "unreadable"))
            if self._live or not problem.gone:
                return None
        raise SnapshotError("snapshot_changed", obstacles=[Obstacle(entry.path, "changed")])

    def _as_scanned(self, entry: Entry, source: str | Path, *, avoid_databases: bool = False) -> Entry | None:
        """Write the member, and return its row if `source` still has the entry's stamp afterwards."""
        stream, size = self._stream, entry.size
        offset, done, digest = stream.position, 0, hashlib.sha256()
        descriptor = _open(source)
        try:
            stream.write(tar.header(entry))
            while done < size and (chunk := _read(descriptor, done, size)):
                if not done and chunk.startswith(database.MAGIC):
                    self.sidecars.update(entry.path + sidecar for sidecar in database.SIDECARS)
                    if avoid_databases and database.maybe_in_use(entry):
                        return None
                done += len(chunk)
                digest.update(chunk)
                stream.write(chunk)
                self._meter.add(len(chunk))
            after = os.fstat(descriptor)
        finally:
            os.close(descriptor)
        if done < size or entry.stamp != (after.st_size, after.st_mtime_ns, after.st_ctime_ns, after.st_ino):
            return None
        stream.write(tar.padding(size))
        return Entry(*entry[:7], digest.hexdigest(), *entry[8:-1], offset)

    def _through_copy(self, path: str) -> Entry | None:
        """A header states the size first, so a file that is changing is copied aside before it is packed."""
        descriptor = _open(path)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                return None
            is_database = _read(descriptor, 0, len(database.MAGIC)) == database.MAGIC
            if not (is_database and self._capture_database(path)):
                with self._copy.open("wb") as copy:
                    while chunk := _read(descriptor, copy.tell(), status.st_size):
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
