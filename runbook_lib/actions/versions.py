"""Earlier versions of a file in the runbook's snapshots."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from runbook_lib import snapshot
from runbook_lib.incident.case import Case
from runbook_lib.incident.store import readable_records
from runbook_lib.places import scratch_folder, snapshot_folder
from runbook_lib.snapshot.database import PARTS
from runbook_lib.snapshot.model import SUFFIX
from runbook_lib.text import moment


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

    def __init__(self, case: Case) -> None:
        self._case = case
        source = case.request.source or ""
        self._named = [Path(source)] if source.endswith(SUFFIX) and os.path.isfile(source) else []

    @property
    def asked_for(self) -> str | None:
        """The value of --from, with a snapshot's path turned into its label."""
        return label_of(snapshot.load(self._named[0])) if self._named else self._case.request.source

    @cached_property
    def snapshots(self) -> list[snapshot.Snapshot]:
        """Newest first. This incident's own backups are left out, so that making one cannot change its plan."""
        case = self._case
        folders = {snapshot_folder(None), snapshot_folder(case.request.backup_dir)}
        folders.update(Path(archive).parent for record in readable_records() for archive in record.archives)
        own = set(case.read().archives) - {case.diagnosis.opening_snapshot.archive}
        archives = {os.path.realpath(path) for folder in folders for path in (*folder.glob(f"*{SUFFIX}"), *self._named)}
        found = []
        for archive in sorted(archives - own):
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
