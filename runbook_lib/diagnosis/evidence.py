"""Everything on disk about one agent's memory, read once, and the way to turn it into a finding."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from runbook_lib.diagnosis.backups import snapshot_lines
from runbook_lib.gate.findings import FINDINGS
from runbook_lib.gate.phrase import Line
from runbook_lib.gate.reasons import Finding
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.chats import Entry, entries_of
from runbook_lib.openclaw.index import Index, read_index
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import (
    NOTES_FOLDER,
    ROOT_FILES,
    hash_of,
    indexable_files,
    is_blank,
    is_oversized,
    meant_as_memory,
    read_note,
)
from runbook_lib.openclaw.policy import Chat, Obstacle, chat_of
from runbook_lib.openclaw.prompt import Loaded, Report, last_report, prompt_of, withheld_from
from runbook_lib.openclaw.search import Search, extra_paths, search_obstacles, search_of
from runbook_lib.text import at_most

_LINES_SHOWN = 8


def found(
    code: str,
    subject: str,
    lines: Iterable[object] = (),
    *,
    agent: Agent | None = None,
    paths: Iterable[Path | str] = (),
    amount: int | None = None,
) -> Finding:
    """A row of the table, with its evidence: `lines`, or else the paths."""
    named = tuple(map(str, paths))
    shown = at_most(_LINES_SHOWN, [*map(str, lines)] or named)
    row = FINDINGS[code]
    counted = len(named) if amount is None and row.unit else amount
    private = {"detail": "\n".join(shown), "agent": agent and agent.id, "paths": named}
    return row.model_copy(update={"subject": subject, "amount": counted, **private})


def quoting(finding: Finding, lines: Sequence[Line], remarks: Iterable[str] = ()) -> Finding:
    shown = [*at_most(_LINES_SHOWN, list(map(str, lines))), *remarks]
    quotes = tuple(line.text for line in lines[:_LINES_SHOWN])
    return finding.model_copy(update={"detail": "\n".join(shown) or finding.detail, "quotes": quotes})


@dataclass(frozen=True)
class Memory:
    """Files go by their path from the workspace, as in the index."""

    install: Install
    agent: Agent
    session: str | None = None  # the key of the chat in question, if that is not the main one
    backup_dir: str | Path | None = None  # where snapshots lie, beside the usual folder

    @cached_property
    def chat(self) -> Chat:
        return chat_of(self.install, self.agent, self.session)

    @cached_property
    def entries(self) -> list[Entry] | None:
        """The agent's chats, the latest first; None if they cannot be read."""
        return entries_of(self.agent)

    @cached_property
    def report(self) -> Report | None:
        return last_report(self.install, self.agent, self.chat, self.entries or [])

    @cached_property
    def withheld(self) -> dict[str, Obstacle]:
        return withheld_from(self.install, self.agent, self.chat, self.report)

    @cached_property
    def search(self) -> Search:
        return search_of(self.install, self.agent)

    @cached_property
    def stored_index(self) -> Index | None:
        """None if it cannot be read."""
        return read_index(self.install, self.agent)

    @cached_property
    def index(self) -> Index:
        """What search can find."""
        return (self.search.enabled and self.stored_index) or Index()

    @cached_property
    def prompt(self) -> dict[str, Loaded]:
        """What the chat is given. A file that may be withheld is in both this and `withheld`."""
        absent = [name for name, obstacle in self.withheld.items() if obstacle.certain]
        return prompt_of(self.install, self.agent, without=absent, report=self.report)

    @cached_property
    def search_obstacles(self) -> list[Obstacle]:
        return list(search_obstacles(self.install, self.agent, self.chat, self.search))

    @cached_property
    def _indexable_paths(self) -> list[str]:
        extra = extra_paths(self.install, self.agent, self.search)
        # The index tells which files the patterns among the extra paths have matched.
        listed = (name for name in self.index.sources if name.partition("/")[0] not in (NOTES_FOLDER, *ROOT_FILES))
        extra += (Path(self.path(name)) for name in listed if name.endswith(".md"))
        return indexable_files(self.agent.workspace, self.search.root_files, extra)

    @cached_property
    def _meant_paths(self) -> list[str]:
        return meant_as_memory(self.agent.workspace)

    @cached_property
    def indexable(self) -> dict[str, str]:
        """The text of each file that OpenClaw would index."""
        return {self._name(path): text for path in self._indexable_paths if (text := read_note(path)) is not None}

    @cached_property
    def oversized(self) -> list[str]:
        """Files that are too large to examine. They are in no other list."""
        paths = {self._name(path): path for path in (*self._indexable_paths, *self._meant_paths)}
        return [name for name, path in paths.items() if name not in self.indexable and is_oversized(path)]

    @cached_property
    def hashes(self) -> dict[str, str]:
        return {name: hash_of(text) for name, text in self.indexable.items()}

    @cached_property
    def snapshot_lines(self) -> list[tuple[str, Line]]:
        """Those of the notes that were otherwise in a snapshot than they are now."""
        return snapshot_lines(self.agent.workspace, self.backup_dir, set(self.hashes.values()))

    @cached_property
    def others(self) -> dict[str, str | None]:
        """Files that are meant as memory but not indexed. None stands for one that cannot be read."""
        paths = {self._name(path): path for path in self._meant_paths}
        known = {*self.indexable, *self.oversized}
        return {name: read_note(path) for name, path in paths.items() if name not in known}

    @property
    def notes(self) -> dict[str, str]:
        """The indexable files that hold something to index."""
        return {name: text for name, text in self.indexable.items() if not is_blank(text)}

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.agent.workspace, name))

    def found(
        self, code: str, names: Iterable[str] = (), lines: Iterable[object] = (), *, amount: int | None = None
    ) -> Finding:
        """A finding about some of this agent's files."""
        paths = [self.path(name) for name in names]
        subject = self.agent.workspace_role if FINDINGS[code].layer == "workspace" else self.agent.role
        return found(code, subject, lines, agent=self.agent, paths=paths, amount=amount)

    def hindrance(self, obstacle: Obstacle, names: Iterable[str] = ()) -> Finding:
        finding = self.found(obstacle.code, names, obstacle.evidence.splitlines())
        paths = finding.paths or (str(self.install.config.path),)
        return finding.model_copy(update={"setting": obstacle.setting, "paths": paths})

    def _name(self, path: str) -> str:
        inside = path.removeprefix(f"{self.agent.workspace}/")
        return inside if inside != path else os.path.relpath(path, self.agent.workspace)
