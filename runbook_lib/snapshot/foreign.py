"""A .tar.gz that another program made. It has no index and no hashes, and nothing that it says is trusted."""

import hashlib
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import IO

from isal import igzip, isal_zlib

from runbook_lib.paths import ancestors, parent_of, within
from runbook_lib.snapshot import workers
from runbook_lib.snapshot.archive import BLOCK, open_archive
from runbook_lib.snapshot.model import Entry, Kind, SnapshotError, total_bytes, writing
from runbook_lib.snapshot.unpack import Adopter, empty_folder, make, set_attributes

_SPARE_BYTES = 64 << 20  # a small file can expand to fill any disk
_END_MARK = 2 * tarfile.BLOCKSIZE
_UNREADABLE = (EOFError, ValueError, OverflowError, RecursionError, tarfile.TarError, zlib.error, igzip.BadGzipFile)


class Tarball:
    """It is expanded once, into a file that has no name and so ends with this process. `entries` has parents first."""

    def __init__(self, archive: Path, scratch: Path) -> None:
        self.archive = archive.absolute()
        with writing(), open_archive(archive) as packed, workers.threads() as pool:
            self._plain = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
            digest = pool.submit(_digest, packed.fileno())
            try:
                _expand(packed, self._plain, scratch)
                self.entries = _listed(self._plain)
            except (*_UNREADABLE, isal_zlib.error) as error:  # type: ignore[misc]
                self._plain.close()
                raise SnapshotError("archive_damaged", error) from error
            self.digest = digest.result()

    def __del__(self) -> None:
        if plain := getattr(self, "_plain", None):
            plain.close()

    @property
    def files(self) -> int:
        return sum(entry.kind == "file" for entry in self.entries.values())

    @property
    def bytes(self) -> int:
        return total_bytes(self.entries.values())

    def keep_only(self, folder: str, roots: Iterable[str]) -> None:
        """From now on `folder` is the top. Tar need not list folders, so those at or below `roots` are filled in."""
        below = {path[len(folder) :]: entry for path, entry in self.entries.items() if path.startswith(f"{folder}/")}
        tops = list(roots)
        for path in {above for parent in set(map(parent_of, below)) for above in (parent, *ancestors(parent))}:
            if path not in below and any(within(path, top) for top in tops):
                below[path] = Entry(path, "dir", 0o700, 0, 0, 0, 0)
        self.entries = {path: below[path]._replace(path=path) for path in sorted(below)}

    def entry(self, path: str) -> Entry | None:
        """The row of a regular file, with its hash."""
        if not (entry := self.entries.get(path)) or entry.kind != "file":
            return None
        digest = hashlib.sha256()
        for piece in self._contents(entry):
            digest.update(piece)
        return entry._replace(sha256=digest.hexdigest())

    def hashes(self, place: str) -> dict[str, str]:
        inside = (self.entry(path) for path in self.entries if within(path, place))
        return {entry.path: entry.sha256 for entry in inside if entry}

    def contents(self, path: str) -> Iterator[memoryview]:
        if not (entry := self.entries.get(path)) or entry.kind != "file":
            raise SnapshotError("not_in_snapshot", path)
        return self._contents(entry)

    def restore(self, destination: Path, *, adopt: Adopter | None = None) -> None:
        """Unpack below an empty or new folder. A failure leaves nothing."""
        adopt = adopt or Adopter(os.geteuid(), os.getegid())
        entries, made = [ours for entry in self.entries.values() if (ours := adopt(entry))], {""}
        with empty_folder(destination, total_bytes(entries) + 4096 * len(entries)) as top:
            # Every folder is made before any link, so no write passes through one.
            for folder in (entry.path if entry.kind == "dir" else parent_of(entry.path) for entry in entries):
                for missing in reversed(list(takewhile(lambda up: up not in made, (folder, *ancestors(folder))))):
                    os.mkdir(top + missing, 0o700)
                    made.add(missing)
            for entry in entries:
                if entry.kind != "dir":
                    make(top + entry.path, entry, self._contents(entry))
            for entry in entries:
                if entry.kind == "dir":
                    set_attributes(top + entry.path, entry)

    def _contents(self, entry: Entry) -> Iterator[memoryview]:
        for done in range(0, entry.size, BLOCK):
            yield memoryview(os.pread(self._plain.fileno(), min(BLOCK, entry.size - done), entry.offset + done))


def _digest(descriptor: int) -> str:
    digest, done = hashlib.sha256(), 0
    while piece := os.pread(descriptor, BLOCK, done):
        digest.update(piece)
        done += len(piece)
    return digest.hexdigest()


def _expand(packed: IO[bytes], plain: IO[bytes], scratch: Path) -> None:
    with igzip.IGzipFile(fileobj=packed, mode="rb") as stream:  # type: ignore[no-untyped-call]
        while piece := stream.read(BLOCK):
            if shutil.disk_usage(scratch).free < _SPARE_BYTES:
                raise SnapshotError("no_room", f"{scratch}: the archive expands to more than {plain.tell():,} bytes")
            plain.write(piece)
    plain.flush()


def _listed(plain: IO[bytes]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    plain.seek(0)
    with tarfile.open(fileobj=plain, mode="r:") as tar:
        for member in tar:
            if (entry := _row(member, entries)).path in entries:
                raise ValueError(f"a repeated name: {member.name!r}")
            entries[entry.path] = entry
        # At a bad header, and where the tar was cut between two members, tarfile stops without a word.
        plain.seek(tar.offset)
    if plain.read(_END_MARK) != bytes(_END_MARK) or any(
        rest.strip(b"\0") for rest in iter(lambda: plain.read(BLOCK), b"")
    ):
        raise ValueError("the tar inside it is cut short or malformed")
    for folder in {above for parent in set(map(parent_of, entries)) for above in (parent, *ancestors(parent))}:
        if folder in entries and entries[folder].kind != "dir":
            raise ValueError(f"members lie below something that is no folder: {folder!r}")
    return entries


def _row(member: tarfile.TarInfo, earlier: dict[str, Entry]) -> Entry:
    path = _path_of(member.name)
    if member.size < 0 or member.issparse() or not abs(member.mtime) < 1 << 33 or "\0" in member.linkname:
        raise ValueError(f"a malformed member: {member.name!r}")
    if member.islnk():
        if not (first := earlier.get(_path_of(member.linkname))) or first.kind != "file":
            raise ValueError(f"a hard link to something else: {member.name!r}")
        return first._replace(path=path)
    kind: Kind = "file" if member.isfile() else "dir" if member.isdir() else "symlink" if member.issym() else "device"
    size, link = member.size if kind == "file" else 0, member.linkname if kind == "symlink" else ""
    return Entry(
        path, kind, member.mode & 0o777, 0, 0, int(member.mtime * 1e9), size, "", link, offset=member.offset_data
    )


def _path_of(name: str) -> str:
    path = "/" + name.removeprefix("./")
    if name == ".":
        return ""
    if path[1:2] in "/" or "\0" in path or os.path.normpath(path) != path:
        raise ValueError(f"an unsafe name: {name!r}")
    return path
