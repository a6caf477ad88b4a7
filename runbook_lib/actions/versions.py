"""Earlier versions of a file in the runbook's snapshots."""

import difflib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from runbook_lib import snapshot
from runbook_lib.incident.request import Request
from runbook_lib.incident.store import readable_records
from runbook_lib.places import scratch_folder, snapshot_folder
from runbook_lib.snapshot.database import PARTS
from runbook_lib.snapshot.model import SUFFIX
from runbook_lib.text import at_most, moment

_DIFF_LINES = 400


class Version(NamedTuple):
    label: str  # what --from takes
    written: float  # in seconds
    data: bytes

    def __str__(self) -> str:
        return f"--from {self.label}  ({moment(datetime.fromtimestamp(self.written, UTC))}, {len(self.data):,} bytes)"


def label_of(taken: snapshot.Snapshot) -> str:
    return "snapshot:" + taken.archive.name.removesuffix(SUFFIX).rpartition("-")[2]


def distinct(versions: Iterable[Version]) -> list[Version]:
    """The first of each with the same bytes."""
    first: dict[bytes, Version] = {}
    for version in versions:
        first.setdefault(version.data, version)
    return list(first.values())


class Archives:
    """Every sound snapshot that the runbook knows of, and the one that --from may name by its path."""

    def __init__(self, request: Request, *, but: Iterable[str] = ()) -> None:
        self._request, self._own = request, set(but)
        source = request.source or ""
        self._named = [Path(source)] if source.endswith(SUFFIX) and os.path.isfile(source) else []

    @property
    def asked_for(self) -> str | None:
        """The value of --from, with a snapshot's path turned into its label."""
        return label_of(snapshot.load(self._named[0])) if self._named else self._request.source

    @cached_property
    def snapshots(self) -> list[snapshot.Snapshot]:
        """Newest first. This incident's own backups are left out, so that making one cannot change its plan."""
        folders = {snapshot_folder(None), snapshot_folder(self._request.backup_dir)}
        folders.update(Path(archive).parent for record in readable_records() for archive in record.archives)
        archives = {os.path.realpath(path) for folder in folders for path in (*folder.glob(f"*{SUFFIX}"), *self._named)}
        found = []
        for archive in sorted(archives - self._own):
            with suppress(snapshot.SnapshotError):
                found.append(snapshot.load(Path(archive)))
        return sorted(found, key=lambda taken: taken.created, reverse=True)

    def holding(self, path: Path) -> Iterator[tuple[snapshot.Snapshot, snapshot.Entry]]:
        real = os.path.realpath(path)
        for taken in self.snapshots:
            if (entry := taken.entries.get(real)) and entry.kind == "file":
                yield taken, entry

    def versions(self, path: Path) -> list[Version]:
        found, contents = [], dict[str, bytes]()
        for taken, entry in self.holding(path):
            with suppress(snapshot.SnapshotError):  # a damaged archive is no source
                if entry.sha256 not in contents:
                    contents[entry.sha256] = snapshot.read_file(taken, entry.path)
                found.append(Version(label_of(taken), entry.mtime_ns / 1e9, contents[entry.sha256]))
        return found


@contextmanager
def unpacked_database(taken: snapshot.Snapshot, path: str) -> Iterator[Path]:
    """A snapshot's database with its sidecars, in a private folder."""
    with scratch_folder() as folder:
        copy = Path(folder, os.path.basename(path))
        for part in PARTS:
            if path + part in taken.entries:
                snapshot.extract_file(taken, path + part, Path(f"{copy}{part}"))
        yield copy


def diff_of(path: Path, origin: str, old: str, new: str) -> str:
    lines = list(difflib.unified_diff(old.splitlines(), new.splitlines(), str(path), origin, lineterm="", n=2))
    return "\n".join([*at_most(_DIFF_LINES, lines), ""])


def rebased(base: bytes, current: bytes, wanted: bytes) -> bytes:
    """`wanted`, with the lines that `current` has gained since `base`."""
    known = {*base.splitlines(), *wanted.splitlines()}
    later = [line + b"\n" for line in current.splitlines() if line not in known]
    return wanted + (b"\n" if later and wanted[-1:] not in (b"", b"\n") else b"") + b"".join(later)
