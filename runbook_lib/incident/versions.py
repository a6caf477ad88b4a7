"""Earlier versions of a file, from every place that keeps one. Contents are read only when they are asked for.

A new source is one more method that yields `Version`s, named in `Versions.of`.
"""

import hashlib
import heapq
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from runbook_lib import git
from runbook_lib.files import bytes_in
from runbook_lib.gate.reasons import Option
from runbook_lib.incident.request import Request
from runbook_lib.incident.store import readable_records
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.archives import Archive, open_archive, unpacked_database
from runbook_lib.openclaw.copies import Copy, dreaming_backups, indexed
from runbook_lib.openclaw.index import Index, read_index
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import NOTES_FOLDER, ROOT_FILES, is_canary, memory_files
from runbook_lib.paths import real, within
from runbook_lib.places import snapshot_folder
from runbook_lib.snapshot import SnapshotError, order_of
from runbook_lib.snapshot.archive import is_snapshot
from runbook_lib.snapshot.model import SUFFIX

INDEX, INDEX_TEXT = "index", "index-text"  # the second does not match its recorded hash
_ABSENT = "absent"  # in place of a hash
_INDEXES_UNPACKED = 8  # each is a whole database


@dataclass(frozen=True)
class Version:
    label: str  # what --from takes
    time: float  # from when on the file is known to have been like this, in seconds
    read: Callable[[], bytes | None] = field(repr=False)  # None: the source turns out to be damaged
    sha256: str | None = None  # if it is known without reading

    @classmethod
    def holding(cls, data: bytes, label: str, time: float) -> "Version":
        return cls(label, time, lambda: data, hashlib.sha256(data).hexdigest())

    @classmethod
    def absent(cls, label: str, time: float) -> "Version":
        return cls(label, time, bytes, _ABSENT)

    @property
    def exists(self) -> bool:
        return self.sha256 != _ABSENT

    @property
    def origin(self) -> str:
        """The kind of source, which unlike the label may be shared."""
        kind = self.label.partition(":")[0].removesuffix("-text")
        return kind if kind in ("git", "snapshot", "index", "dreaming") else "operator"

    @property
    def when(self) -> str:
        return f"{datetime.fromtimestamp(self.time).astimezone():%a %Y-%m-%d %H:%M %Z}"

    def option(self, data: bytes, **request: str) -> Option:
        label = f"--from {self.label}  ({self.when}, {len(data):,} bytes)"
        return Option(label=label, request={"source": self.label, **request})


def distinct(versions: Iterable[Version], *, but: bytes | None = None) -> Iterator[tuple[Version, bytes]]:
    """The first readable one of each with the same contents, and those contents."""
    seen = {_ABSENT} if but is None else {_ABSENT, hashlib.sha256(but).hexdigest()}
    for version in versions:
        if version.sha256 in seen or (data := version.read()) is None:
            continue
        if (digest := hashlib.sha256(data).hexdigest()) not in seen:
            seen.add(digest)
            yield version, data


def label_of(archive: Path) -> str:
    """Ours end in an id. Any other archive gets one from its path."""
    named = re.search(rf"-([0-9a-f]{{8}}){re.escape(SUFFIX)}$", archive.name)
    return "snapshot:" + (named[1] if named else hashlib.sha256(bytes(archive)).hexdigest()[:8])


class Versions:
    """Of one install's files. `but` names an incident's own backups, so that making one cannot change its plan."""

    def __init__(self, install: Install, request: Request, *, but: Iterable[str] = ()) -> None:
        self._install, self._request, self._left_out = install, request, set(but)
        source = request.source or ""
        self._given = [real(source)] if source.endswith((SUFFIX, ".tgz")) and os.path.isfile(source) else []
        self._scans: dict[tuple[str, ...], dict[str, list[Version]]] = {}
        self._logs: dict[str, dict[str, list[Version]]] = {}
        self._indexes: dict[tuple[str, Path | None], Index] = {}
        self._databases: dict[str, list[Path]] = {}

    @property
    def asked_for(self) -> str | None:
        """The value of --from, with a snapshot's path turned into its label."""
        return label_of(open_archive(self._given[0]).archive) if self._given else self._request.source

    def of(self, path: Path, *, old_indexes: bool = True) -> Iterator[Version]:
        """Newest first. The same contents may come from several sources."""
        there = os.path.realpath(path)
        sources = (
            self._committed(there),
            self._in_snapshots(there),
            self._dreamed.get(there, ()),
            self._indexed(path, old_indexes=old_indexes),
        )
        return heapq.merge(*sources, key=lambda version: -version.time)

    def named(self, path: Path, label: str, *, old_indexes: bool = True) -> Version | None:
        """The version that --from names. An id may be cut short as long as it stays unambiguous."""
        kind, _, name = label.partition(":")
        if kind == "git":
            found = git.at_revision(real(path), name) if name else None
            # That a commit lacks a file says nothing if git has never tracked it.
            return _git_version(found) if found and (found.blob or self._committed(str(real(path)))) else None
        if kind == "snapshot":
            return next((_held_by(taken, str(real(path))) for taken in self.snapshots(label) if name), None)
        if label in (INDEX, INDEX_TEXT):
            copies = (copy for copy in self._indexed(path, old_indexes=old_indexes) if copy.label in (INDEX, label))
            return next((copy for copy, _ in distinct(copies, but=bytes_in(path) if old_indexes else None)), None)
        fitting = [one for one in self._dreamed.get(str(real(path)), ()) if name and one.label.startswith(label)]
        return fitting[0] if len({one.label for one in fitting}) == 1 else None

    def notes(self, agent: Agent) -> list[Path]:
        """The agent's memory files: those that are there, and those that any source remembers."""
        names = {str(path.relative_to(agent.workspace)) for path in memory_files(agent.workspace)}
        names.update(name for name in self._index(agent, None).chunks if name.startswith(f"{NOTES_FOLDER}/"))
        for name in (*ROOT_FILES, NOTES_FOLDER):
            place = os.path.realpath(agent.workspace / name)
            known = (*self._scan(self._note_places), *self._log(place), *filter(self._dreamed.get, self._dreamed))
            names.update(name + path.removeprefix(place) for path in known if within(path, place))
            names.update({name} & self._index(agent, None).chunks.keys())
        return [agent.workspace / name for name in sorted(names) if name.endswith(".md") and not is_canary(name)]

    def snapshots(self, label: str | None = None) -> Iterator[Archive]:
        """Those that can be opened, newest first: all, or the one that `label` names."""
        fitting = [archive for archive in self._archives if label_of(archive).startswith(label or "")]
        return _opened(reversed(fitting) if not label or len(set(map(label_of, fitting))) == 1 else ())

    @cached_property
    def _incidents_archives(self) -> set[Path]:
        return {real(archive) for record in readable_records() for archive in record.archives}

    @cached_property
    def _archives(self) -> list[Path]:
        """Oldest first."""
        folders = {snapshot_folder(None), snapshot_folder(self._request.backup_dir)}
        folders.update(archive.parent for archive in self._incidents_archives)
        found = {archive for folder in set(map(real, folders)) for archive in folder.glob(f"*{SUFFIX}")}
        # OpenClaw's archives take seconds to open, so only one that was asked for is a source.
        present = (archive for archive in {*filter(is_snapshot, found), *self._given} if archive.is_file())
        wanted = (archive for archive in present if str(archive) not in self._left_out)
        return sorted(wanted, key=lambda archive: (order_of(archive), archive.stat().st_mtime_ns, archive))

    @cached_property
    def _note_places(self) -> tuple[str, ...]:
        places = (workspace / name for workspace in self._install.workspaces for name in (*ROOT_FILES, NOTES_FOLDER))
        return tuple(dict.fromkeys(map(os.path.realpath, places)))

    def _place_of(self, path: str) -> str:
        return next((place for place in self._note_places if within(path, place)), path)

    def _committed(self, path: str) -> list[Version]:
        return self._log(self._place_of(path)).get(path, [])

    def _log(self, place: str) -> dict[str, list[Version]]:
        if place not in self._logs:
            self._logs[place] = defaultdict(list)
            for change in git.history(Path(place)):
                self._logs[place][str(change.path)].append(_git_version(change))
        return self._logs[place]

    def _in_snapshots(self, path: str) -> list[Version]:
        """All notes are found in one pass over the archives."""
        places = self._note_places if self._place_of(path) in self._note_places else (path,)
        return self._scan(places).get(path, [])[::-1]

    def _scan(self, places: tuple[str, ...]) -> dict[str, list[Version]]:
        if places not in self._scans:
            self._scans[places] = _changes_in(self._archives, places)
        return self._scans[places]

    @cached_property
    def _dreamed(self) -> dict[str, list[Version]]:
        return {
            os.path.realpath(workspace / "MEMORY.md"): [
                Version.holding(copy.data, f"dreaming:{hashlib.sha256(copy.data).hexdigest()[:8]}", copy.time)
                for copy in dreaming_backups(self._install, workspace)
                if copy.exact
            ]
            for workspace in self._install.workspaces
        }

    def _as_notes(self, path: Path) -> Iterator[tuple[Agent, str]]:
        for agent in self._install.agents:
            if within(path, agent.workspace) and path.suffix == ".md":
                yield agent, str(path.relative_to(agent.workspace))

    def _indexed(self, path: Path, *, old_indexes: bool) -> Iterator[Version]:
        """The index as it is, then as snapshots hold it: OpenClaw may have caught up with the damage since."""
        notes = list(self._as_notes(path))
        for agent, name in notes:
            yield from _index_version(indexed(self._index(agent, None), name))
        for agent, name in notes if old_indexes else ():
            for archive in self._with_database(agent):
                yield from _index_version(indexed(self._index(agent, archive), name))

    def _with_database(self, agent: Agent) -> list[Path]:
        """A few, newest first. Those of incidents are preferred: they were taken after a loss and before a reindex."""
        if agent.id not in self._databases:
            likely_first = sorted(self._archives, key=self._incidents_archives.__contains__)[::-1]
            holding = (taken for taken in _opened(likely_first) if taken.covers(str(real(agent.database))))
            chosen = {taken.archive for taken in islice(holding, _INDEXES_UNPACKED)}
            self._databases[agent.id] = [archive for archive in reversed(self._archives) if archive in chosen]
        return self._databases[agent.id]

    def _index(self, agent: Agent, archive: Path | None) -> Index:
        if (agent.id, archive) not in self._indexes:
            index = None if archive else read_index(self._install, agent)
            for taken in _opened([archive] if archive else []):
                with suppress(SnapshotError), unpacked_database(taken, str(real(agent.database))) as copy:
                    index = read_index(self._install, replace(agent, database=copy))
            self._indexes[agent.id, archive] = index or Index()
        return self._indexes[agent.id, archive]


def _git_version(change: git.Committed) -> Version:
    label = f"git:{change.commit[:10]}"
    if not change.blob:
        return Version.absent(label, change.time)
    return Version(label, change.time, partial(git.contents, change))


def _index_version(copy: Copy | None) -> Iterator[Version]:
    if copy:
        yield Version.holding(copy.data, INDEX if copy.exact else INDEX_TEXT, copy.time)


def _held_by(taken: Archive, path: str) -> Version | None:
    with suppress(SnapshotError):
        if entry := taken.entry(path):
            read = partial(_read, [taken.archive], 0, path, entry.sha256)
            return Version(label_of(taken.archive), entry.mtime_ns / 1e9, read, entry.sha256)
        if taken.covers(path):
            return Version.absent(label_of(taken.archive), taken.created.timestamp())
    return None


def _opened(archives: Iterable[Path]) -> Iterator[Archive]:
    for archive in archives:
        try:
            taken = open_archive(archive)
        except SnapshotError:  # a damaged archive is no source
            continue
        yield taken


def _changes_in(archives: Sequence[Path], places: Sequence[str]) -> dict[str, list[Version]]:
    """For each file, a version wherever a snapshot differs from the one before. Oldest first."""
    found: dict[str, list[Version]] = defaultdict(list)
    known: dict[str, dict[str, str]] = {place: {} for place in places}
    first_without: dict[str, Version] = {}  # the first snapshot of each place, which lacks every file that came later
    for number, archive in enumerate(archives):
        with suppress(SnapshotError):
            taken, label = open_archive(archive), label_of(archive)
            created = taken.created.timestamp()
            for place, before in known.items():
                if (hashes := taken.hashes(place)) != before:
                    for path in filter(taken.covers, before.keys() - hashes.keys()):
                        found[path].append(Version.absent(label, max(created, found[path][-1].time)))
                        del before[path]
                    for path, digest in hashes.items() - before.items():
                        if not found[path] and place in first_without:
                            found[path].append(first_without[place])
                        read = partial(_read, archives, number, path, digest)
                        found[path].append(Version(label, _since(taken, path, found[path]), read, digest))
                        before[path] = digest
                if place not in first_without and taken.covers(place):
                    first_without[place] = Version.absent(label, created)
    return found


def _since(taken: Archive, path: str, earlier: list[Version]) -> float:
    """The file's own time, unless that cannot be true: a copy or an undo may have given it an old one."""
    entry, created = taken.entry(path), taken.created.timestamp()
    floor = earlier[-1].time if earlier else 0
    return entry.mtime_ns / 1e9 if entry and floor < entry.mtime_ns / 1e9 <= created else max(created, floor)


def _read(archives: Sequence[Path], first: int, path: str, digest: str) -> bytes | None:
    """If the first snapshot with these contents is damaged, a later one may hold them too."""
    for taken in _opened(archives[first:]):
        with suppress(SnapshotError):
            if (entry := taken.entry(path)) and entry.sha256 == digest:
                return b"".join(taken.contents(path))
    return None
