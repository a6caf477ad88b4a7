"""Makes OpenClaw show what an agent gets, with a canary: a random token that only working memory can bring back.

One turn usually shows everything: that the config is accepted, what the prompt holds, and that a search indexes and
finds. The other commands run only where no turn can, or to tell why one fell short.
"""

import contextlib
import os
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from runbook_lib import snapshot
from runbook_lib.diagnosis import index_faults
from runbook_lib.diagnosis.damage import pause_findings
from runbook_lib.diagnosis.evidence import Memory
from runbook_lib.diagnosis.trail import Trail
from runbook_lib.files import children
from runbook_lib.gate.phrase import Phrase
from runbook_lib.gate.reasons import Finding
from runbook_lib.incident.record import AgentMemory, Canary
from runbook_lib.openclaw.indexing import rebuild_index
from runbook_lib.openclaw.memory import CANARY_PREFIX, NOTES_FOLDER, read_text
from runbook_lib.openclaw.policy import search_tool_obstacles
from runbook_lib.openclaw.search import may_settle_for_keywords
from runbook_lib.openclaw.turn import Hit, Search, Turn, search, take_turn
from runbook_lib.paths import anchor

_LOOKUP_WORDS = 8
_ALWAYS_LOADED = ("AGENTS.md", "SOUL.md", "IDENTITY.md", "USER.md", "MEMORY.md")
# An agent's search is given 15 to 30 seconds, so more text than this is indexed beforehand.
_CHARACTERS_BY_KEYWORD, _CHARACTERS_TO_EMBED = 2_000_000, 100_000


def choose_canary(memory: AgentMemory, phrase: str | None) -> Canary | None:
    """The operator's own, or else one to plant. None if there is no folder that it could be written to."""
    if phrase and (own := own_canary(memory, phrase)):
        return own
    folder = Path(memory.workspace, NOTES_FOLDER)
    place = folder if os.path.lexists(folder) else folder.parent
    if not (os.path.isdir(place) and os.access(place, os.W_OK)):
        return None
    return Canary(
        agent=memory.agent,
        lookup=f"lookup{secrets.token_hex(6)}",
        token=f"CANARY-{secrets.token_hex(8)}",
        note=str(folder / f"{CANARY_PREFIX}{secrets.token_hex(4)}.md"),
        ours=True,
        made_folder=not folder.exists(),
    )


def own_canary(memory: AgentMemory, phrase: str) -> Canary | None:
    """The rest of the phrase's line is what the agent is told to look up."""
    # Daily notes first, since not every release indexes every root file.
    for name in sorted(memory.files, key=lambda name: not name.startswith(f"{NOTES_FOLDER}/")):
        path = Path(memory.workspace, name)
        for line in (read_text(path) or "").splitlines():
            if phrase in line:
                words = re.findall(r"\w+", line.replace(phrase, " "))[:_LOOKUP_WORDS] or [phrase]
                return Canary(agent=memory.agent, lookup=" ".join(words), token=phrase, note=str(path), ours=False)
    return None


def plant(canaries: Sequence[Canary]) -> None:
    for canary in canaries:
        if canary.ours:
            note = Path(canary.note)
            with _keeping_times(note.parent.parent, note.parent):
                note.parent.mkdir(exist_ok=True)
                note.write_text(f"Runbook check {canary.lookup} has the token {canary.token}\n")


def planted(canaries: Sequence[Canary]) -> list[str]:
    """What is on disk of them. A folder that was made for one is ours only while nothing else is in it."""
    notes = {anchor(canary.note) for canary in canaries if canary.ours and os.path.lexists(canary.note)}
    made = {Path(anchor(os.path.dirname(canary.note))) for canary in canaries if canary.made_folder}
    folders = (folder for folder in made if folder.is_dir() and not folder.is_symlink())
    return sorted(notes | {str(folder) for folder in folders if notes.issuperset(map(str, children(folder)))})


def uproot(canaries: Sequence[Canary]) -> None:
    ours = planted(canaries)
    with _keeping_times(*(Path(path).parent for path in ours)):
        snapshot.remove(ours)


@contextlib.contextmanager
def _keeping_times(*folders: Path) -> Iterator[None]:
    before = {folder: folder.stat() for folder in folders if folder.is_dir()}
    yield
    for folder, was in before.items():
        with contextlib.suppress(OSError):
            os.utime(folder, ns=(was.st_atime_ns, was.st_mtime_ns))


class Lookup(NamedTuple):
    """A search, and what it must return."""

    query: str
    phrase: Phrase
    notes: Sequence[str]  # by their real paths; a hit in any other, such as a chat that quotes the query, is none

    def is_answered(self, searches: Sequence[Search], workspace: Path) -> bool:
        return any(self._is_in(hit, workspace) for result in searches for hit in result.hits)

    def _is_in(self, hit: Hit, workspace: Path) -> bool:
        if (note := os.path.realpath(workspace / hit.path)) not in self.notes:
            return False
        # Search also returns near misses. Of a long passage it shows the start, and the agent reads on.
        passage = (read_text(note) or "").split("\n")[hit.first_line - 1 : hit.last_line]
        return self.phrase.is_in(hit.snippet) or self.phrase.is_in("\n".join(passage))


@dataclass
class Probe:
    """What one agent must find, and what OpenClaw has shown of it so far."""

    memory: Memory
    can_search: bool  # it is offered the search tool
    files: Sequence[str]  # that its prompt must hold
    canary: Lookup | None = None
    trail: Trail | None = None  # of the operator's fact, if this agent's notes hold it
    fact: Lookup | None = None  # only if its prompt will not hold that
    turn: Turn | None = None
    searches: list[Search] = field(default_factory=list)  # those that we ran without the agent
    index_faults: list[Finding] = field(default_factory=list)
    indexer_said: str | None = None  # None unless we ran it

    @property
    def lookups(self) -> list[Lookup]:
        return [lookup for lookup in (self.canary, self.fact) if lookup]

    @property
    def agents_searches(self) -> Sequence[Search]:
        return (self.turn and self.turn.searches) or ()

    def found(self, lookup: Lookup) -> bool:
        return lookup.is_answered([*self.agents_searches, *self.searches], self.memory.agent.workspace)

    def agent_found(self, lookup: Lookup) -> bool:
        return lookup.is_answered(self.agents_searches, self.memory.agent.workspace)

    def ask_agent(self, chat_prefix: str) -> None:
        lookups = self.lookups if self.can_search else []

        def ask() -> bool:
            queries = [lookup.query for lookup in lookups]
            self.turn = take_turn(self.memory.install, self.memory.agent, chat_prefix, queries)
            return not self.agents_searches or all(map(self.agent_found, lookups))

        if lookups:
            self._index_ahead()
        if not ask():
            self._catch_up(ask)

    def ask_search(self) -> None:
        """For whatever the agent has not found. Afterwards the index is as good as OpenClaw can make it."""

        def ask() -> bool:
            install, agent = self.memory.install, self.memory.agent
            self.searches += [search(install, agent.id, one.query) for one in self.lookups if not self.found(one)]
            return all(map(self.found, self.lookups))

        if self.memory.search.enabled:
            self._index_ahead()
            if ask():
                self._mend_index()
            else:
                self._catch_up(ask)

    def _catch_up(self, ask: Callable[[], bool]) -> None:
        """The first search may have met a busy lock, or an index that was behind."""
        self._mend_index()
        if not self.index_faults:
            ask()

    def _index_ahead(self) -> None:
        """Where it cannot be left to a search, which may be paused, time out, or hide a failing provider."""
        if self.indexer_said is not None or self.agents_searches:
            return
        memory, indexed = self.memory, self.memory.index.sources
        due = [name for name in memory.notes if name not in indexed or indexed[name].hash != memory.hashes[name]]
        limit = _CHARACTERS_BY_KEYWORD if memory.search.provider == "none" else _CHARACTERS_TO_EMBED
        too_much = sum(len(memory.indexable[name]) for name in due) > limit
        unbuilt = not (memory.index.chunks and memory.index.identity)
        if (
            too_much
            or any(pause_findings(memory))
            or (unbuilt and may_settle_for_keywords(memory.install, memory.agent))
        ):
            self._mend_index()

    def _mend_index(self) -> None:
        install, agent = self.memory.install, self.memory.agent
        self.index_faults = index_faults(install, agent)
        for way in ("update", "force") if self.indexer_said is None else ():
            if self.index_faults:
                self.indexer_said = rebuild_index(install, way, agent.id)
                self.index_faults = index_faults(install, agent)


def prepare(memory: Memory, canary: Canary | None, fact: str | None) -> Probe:
    """What is expected is fixed here, from the files, before OpenClaw is asked anything."""
    obstacles = search_tool_obstacles(memory.install, memory.agent, memory.chat)
    can_search = memory.search.enabled and not any(obstacle.certain for obstacle in obstacles)
    given = {name for name, file in memory.prompt.items() if file.head and name not in memory.withheld}
    probe = Probe(memory, can_search, [name for name in _ALWAYS_LOADED if name in given])
    if canary:
        probe.canary = Lookup(canary.lookup, Phrase(canary.token), [os.path.realpath(canary.note)])
    if fact and (trail := Trail(memory, Phrase(fact))).saved:
        probe.trail = trail
        if can_search and not trail.loaded:
            probe.fact = Lookup(fact, trail.phrase, [os.path.realpath(memory.path(name)) for name in trail.saved])
    return probe
