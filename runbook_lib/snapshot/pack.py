"""From files on disk to the tar stream, with the care that databases, hard links and changing files need."""

import os
import stat
from concurrent.futures import Executor
from pathlib import Path

from . import database, tar
from .blocks import BlockWriter
from .errors import SnapshotError
from .member import Unusable, open_source, read_source, write_member
from .model import Entry, Meter, Obstacle, total_bytes
from .parts import packed_ahead
from .tree import describe


class Packer:
    def __init__(self, stream: BlockWriter, scratch: Path, meter: Meter, *, live: bool) -> None:
        self.skipped: list[Obstacle] = []
        self.sidecars: set[str] = set()  # of every database, whether or not they exist
        self._stream = stream
        self._scratch = scratch
        self._copy = scratch / "copy"
        self._meter = meter
        self._live = live
        self._merged_sidecars: set[str] = set()
        self._stand_ins: dict[str, str] = {}  # for the first names of hard-linked files that have gone

    def pack(self, entries: dict[str, Entry], crew: Executor) -> None:
        """Write the scanned entries, and turn them into index rows in place, which halves the memory."""
        for part, packed in packed_ahead((entries[path] for path in list(entries)), crew, self._scratch):
            if packed and packed.rows:
                start = self._stream.position
                with packed.slot.open("rb") as slot:
                    self._stream.append(slot, packed.table)
                for entry, (digest, offset) in zip(part, packed.rows, strict=False):
                    entries[entry.path] = entry.stored(digest, start + offset)
                self._meter.add(total_bytes(part[: len(packed.rows)]))
            for entry in part[len(packed.rows) if packed else 0 :]:
                if row := self._row(entry, entries):
                    entries[entry.path] = row
                else:
                    del entries[entry.path]
            self._stream.end_block()  # so that the part can be read by itself

    def _row(self, entry: Entry, rows: dict[str, Entry]) -> Entry | None:
        if entry.hard_link:
            if first := rows.get(self._stand_ins.get(entry.hard_link, entry.hard_link)):
                return self._bare(first._replace(path=entry.path, hard_link=first.path))
            self._stand_ins[entry.hard_link] = entry.path
            entry = entry._replace(hard_link="")
        if entry.kind != "file":
            return self._bare(entry)
        return None if entry.path in self._merged_sidecars else self._file(entry)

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
        except Unusable as problem:
            self._stream.rewind(start)
            if not problem.gone:
                self.skipped.append(Obstacle(entry.path, "unreadable"))
            if self._live or not problem.gone:
                return None
        raise SnapshotError("snapshot_changed", obstacles=[Obstacle(entry.path, "changed")])

    def _as_scanned(self, entry: Entry, source: str | Path, *, avoid_databases: bool = False) -> Entry | None:
        def may_copy_database(entry: Entry) -> bool:
            self.sidecars.update(entry.path + sidecar for sidecar in database.SIDECARS)
            return not (avoid_databases and database.maybe_in_use(entry))

        offset = self._stream.position
        digest = write_member(self._stream, entry, source, self._meter, may_copy_database)
        return entry.stored(digest, offset) if digest else None

    def _through_copy(self, path: str) -> Entry | None:
        """A header states the size first, so a file that is changing is copied aside before it is packed."""
        descriptor = open_source(path)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                return None
            is_database = read_source(descriptor, 0, len(database.MAGIC)) == database.MAGIC
            if not (is_database and self._capture_database(path)):
                with self._copy.open("wb") as copy:
                    while chunk := read_source(descriptor, copy.tell(), status.st_size):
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
