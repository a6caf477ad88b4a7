"""What has become of the notes over time: which there are, how each stood at a moment, and how it changed."""

import os
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from runbook_lib.diffs import unified
from runbook_lib.errors import UsageError
from runbook_lib.files import is_readable
from runbook_lib.incident.request import Request
from runbook_lib.incident.versions import INDEX_TEXT, Version, Versions
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import NOTES_FOLDER, is_canary
from runbook_lib.paths import real, within
from runbook_lib.text import text_to_compare

NOW = "now"  # the label of the file as it is


class Note(NamedTuple):
    agent: Agent
    name: str  # from the workspace

    @classmethod
    def at(cls, agent: Agent, path: str | Path) -> "Note":
        return cls(agent, os.path.relpath(agent.workspace / path, agent.workspace))

    @property
    def path(self) -> Path:
        return self.agent.workspace / self.name


class Change(NamedTuple):
    note: Note
    version: Version
    before: Version | None  # None: this is the earliest that is known
    diff: list[str]

    @property
    def added(self) -> list[str]:
        return [line[1:] for line in self.diff if line.startswith("+")]

    @property
    def removed(self) -> list[str]:
        return [line[1:] for line in self.diff if line.startswith("-")]

    @property
    def summary(self) -> str:
        """With the labels that --from takes, and no word of the note."""
        if not self.before:
            return f"earliest known version: {self.version.label}"
        what = "changed" if self.before.exists else "created"
        what = what if self.version.exists else "deleted"
        return f"{what}, +{len(self.added):,} -{len(self.removed):,}: {self.before.label} to {self.version.label}"


def is_memory_name(name: str) -> bool:
    folder = name.split("/")[:-1]
    return name.endswith(".md") and "\0" not in name and folder[:1] in ([], [NOTES_FOLDER]) and not is_canary(name)


def named_notes(agents: Iterable[Agent], given: str) -> list[Note]:
    """What a typed name would be in each workspace, if it is a memory file there.

    The note or the memory folder may be a link, as their owner's choice. No folder below that may lead out.
    """
    notes = (Note.at(agent, os.path.expanduser(given)) for agent in agents)
    return [note for note in notes if is_memory_name(note.name) and _stays_inside(note)]


def _stays_inside(note: Note) -> bool:
    homes = (note.agent.workspace, note.agent.workspace / NOTES_FOLDER)
    return any(within(real(note.path.parent), real(home)) for home in homes)


def notes_of(versions: Versions, agents: Iterable[Agent]) -> list[Note]:
    """Present and past. One that agents share is listed once."""
    found: dict[Path, Note] = {}
    for agent in agents:
        for path in versions.notes(agent):
            if is_memory_name((note := Note.at(agent, path)).name) and _stays_inside(note):
                found.setdefault(real(path), note)
    return list(found.values())


def as_of(versions: Versions, path: Path, moment: datetime) -> Version | None:
    """The last version that is known from that moment or before."""
    return next((version for version in _timeline(versions, path) if version.time <= moment.timestamp()), None)


def history_of(install: Install, request: Request, *, since: datetime | None = None) -> Iterator[Change]:
    """The changes to the request's files, or to all notes, newest first. A version is read when its turn comes."""
    versions, agents = Versions(install, request), [install.agent(request.agent)] if request.agent else install.agents
    named = {real(note.path): note for given in request.files for note in named_notes(agents, given)}
    notes = list(named.values()) if request.files else notes_of(versions, agents)
    timelines = [(note, _timeline(versions, note.path)) for note in notes]
    if request.files and not any(version.exists for _, timeline in timelines for version in timeline):
        raise UsageError(
            "unknown_note",
            "No memory file of that name is there, and none is known to have been.",
            "Name a Markdown file from the top of the workspace, such as MEMORY.md or memory/2026-03-04.md.",
            detail="\n".join(request.files),
        )
    steps = [(note, timeline, number) for note, timeline in timelines for number in range(len(timeline))]
    for note, timeline, number in sorted(steps, key=lambda step: -step[1][step[2]].time):
        if since and timeline[number].time < since.timestamp():
            return
        if change := _change(note, timeline, number):
            yield change


def _change(note: Note, timeline: list[Version], number: int) -> Change | None:
    """None if the version before has the same contents, and so gets the credit for them."""
    version, older = timeline[number], (timeline[n] for n in range(number + 1, len(timeline)))
    for before in older:
        if version.sha256 and version.sha256 == before.sha256:
            return None
        if (old := before.read()) is None:
            continue
        new = version.read()
        if new is None or (old, before.exists) == (new, version.exists):
            return None
        return Change(note, version, before, unified(text_to_compare(old), text_to_compare(new)))
    return Change(note, version, None, []) if version.exists else None


def _timeline(versions: Versions, path: Path) -> list[Version]:
    """The file as it is, then its exact earlier versions."""
    earlier = [version for version in versions.of(path, old_indexes=False) if version.label != INDEX_TEXT]
    if not is_readable(path):
        return earlier if os.path.exists(path) else [Version.absent(NOW, time.time()), *earlier]
    status = path.stat()
    present = Version.holding(path.read_bytes(), NOW, status.st_mtime)
    # A copy or an undo may have given it an old time.
    others = [version.time for version in earlier if version.sha256 not in (None, present.sha256)]
    since = max(status.st_ctime, *others) if others and max(others) >= status.st_mtime else status.st_mtime
    return [Version(NOW, min(since, time.time()), path.read_bytes, present.sha256), *earlier]
