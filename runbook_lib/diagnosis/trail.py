"""Follows a phrase through notes, index, prompt and chats, and says what that means for a right or a wrong fact."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

from runbook_lib.diagnosis.backups import committed_lines
from runbook_lib.diagnosis.damage import pause_findings, was_passed_by
from runbook_lib.diagnosis.evidence import Memory, found, quoting
from runbook_lib.diagnosis.reach import save_findings, script_findings, search_stoppers, withheld_findings
from runbook_lib.files import children
from runbook_lib.gate.findings import as_cause
from runbook_lib.gate.phrase import UNSPACED, Line, Phrase, plain
from runbook_lib.gate.reasons import Finding, Option
from runbook_lib.openclaw.chats import Mentions, mentions
from runbook_lib.openclaw.copies import dreaming_backups
from runbook_lib.openclaw.index import indexed_chats
from runbook_lib.openclaw.memory import is_canary, memory_files, read_note
from runbook_lib.openclaw.policy import chat_of, history_limits, stray_folders
from runbook_lib.openclaw.prompt import KINDS, binding_limit, withheld_from
from runbook_lib.openclaw.records import other_workspaces
from runbook_lib.openclaw.search import ranking_limits, search_obstacles

INSTALL = "<install>"
# Files that are meant for some chats only, and who sees each.
_KEPT_APART = {
    r"users/[^/]+/USER\.md": "Only that person's chats load it, up to 4,000 characters; search does not cover it",
    r"(?i)dreams\.md": "It is dreaming's diary, for people to read; no chat loads or searches it",
}
# Search is how such a chat is meant to get at the file.
_BY_DESIGN = ("session_gets_no_file", "prompt_left_to_runtime")
_EXAMPLE_KEYS = {"private": "direct:x", "group": "group:x", "job": "cron:x", "subagent": "subagent:x"}
_ASK_TO_SEARCH = "Ask the agent to search its memory."
_COMMITS_READ = 200


@dataclass(frozen=True)
class Trail:
    """Each step lists the files that hold the phrase, by their path from the workspace."""

    memory: Memory
    phrase: Phrase

    @cached_property
    def texts(self) -> dict[str, str]:
        """Every file of the workspace in which a fact may have been saved."""
        memory, workspace = self.memory, self.memory.agent.workspace
        beside = [path for path in children(workspace) if path.name.endswith(".md")]
        beside += (folder / "USER.md" for folder in children(workspace / "users"))
        texts = {str(path.relative_to(workspace)): read_note(path) for path in beside}
        everything = texts | memory.others | memory.indexable
        return {name: text for name, text in everything.items() if text and not is_canary(name)}

    @cached_property
    def saved(self) -> list[str]:
        return [name for name, text in self.texts.items() if self.phrase.is_in(text)]

    @cached_property
    def indexed(self) -> list[str]:
        # A long line is cut into chunks at any point, even within a word.
        index, joined = self.memory.index, self.phrase.text.replace(" ", "")
        names = (name for name in index.chunks if not is_canary(name))
        texts = {name: index.text(name) for name in names}
        return [
            name
            for name, text in texts.items()
            if self.phrase.is_in(text) or (name in self.saved and joined in plain(text).replace(" ", ""))
        ]

    @cached_property
    def loaded(self) -> list[str]:
        return [name for name in self._within_allowance if name not in self.memory.withheld]

    @cached_property
    def _within_allowance(self) -> list[str]:
        prompt = self.memory.prompt
        return [name for name, file in prompt.items() if self.phrase.is_in(file.head) or self.phrase.is_in(file.tail)]

    @property
    def cut_off(self) -> list[str]:
        cut = (name for name, file in self.memory.prompt.items() if file.cut)
        return [name for name in cut if name in self.saved and name not in self._within_allowance]

    @property
    def due(self) -> list[str]:
        """Those that search is meant to cover."""
        return [name for name in self.saved if name in self.memory.indexable]

    @cached_property
    def stoppers(self) -> list[Finding]:
        """What keeps search from finding it, or may."""
        findings = search_stoppers(self.memory) or list(pause_findings(self.memory))
        if not findings and re.search(f"[{UNSPACED}]", self.phrase.text):
            words = {word for name in self.due for word in re.findall(r"\w+", plain(self.texts[name]))}
            if words.isdisjoint(self.phrase.words):
                findings += script_findings(self.memory)
        return [as_cause(finding) for finding in findings]

    @cached_property
    def searchable(self) -> list[str]:
        if not self.due or self.memory.stored_index is None or self.stoppers:
            return []
        return [name for name in self.due if name in self.indexed or self._will_be_indexed(name)]

    def _will_be_indexed(self, name: str) -> bool:
        """By the search itself, before it answers."""
        index, row = self.memory.index, self.memory.index.sources.get(name)
        is_pending = not (row and row.hash == self.memory.hashes[name]) and not was_passed_by(self.memory, name)
        return is_pending and (not index.chunks or self.memory.search.waits_for_index)

    @property
    def reaches(self) -> bool:
        """A file that should be loaded and is withheld does not reach the agent, even if search finds it."""
        withheld = (self.memory.withheld[name] for name in self.saved if name in self.memory.withheld)
        is_meant = all(obstacle.code in _BY_DESIGN or not obstacle.certain for obstacle in withheld)
        return bool(self.loaded or (self.searchable and is_meant))

    @cached_property
    def chats(self) -> Mentions | None:
        if self.saved:
            return mentions(self.memory.agent, self.phrase)
        from runbook_lib.diagnosis.near import stems

        # The chats are most of what is read, so one pass also picks the messages that may come near.
        return mentions(self.memory.agent, self.phrase, stems(self.phrase))

    @cached_property
    def indexed_chats(self) -> list[Line]:
        return indexed_chats(self.memory.agent, self.phrase) if self.memory.search.enabled else []

    @cached_property
    def earlier(self) -> dict[str, Line]:
        """By file, where an earlier version of it held the phrase: the index's, dreaming's, git's or a snapshot's."""
        pattern = "[^[:alnum:]]+".join(self.phrase.words)
        lines = self._earlier_lines("-i", f"-G{pattern}") if pattern else ()
        held = {name: line for name, line in reversed(list(lines)) if self.phrase.is_in(line.text)}
        return {
            name: self.phrase.lines_in(line.place, line.text)[0]._replace(number=line.number)
            for name, line in held.items()
        }

    def lines(self, names: Sequence[str]) -> list[Line]:
        return [line for name in names for line in self.phrase.lines_in(name, self.texts.get(name, ""))]

    def candidates(self) -> Iterator[Line]:
        """Every line of the notes, and then of their earlier versions."""
        prefix = f"{self.memory.agent.id}: " if len(self.memory.install.agents) > 1 else ""
        for name, text in self.texts.items():
            if name in self.memory.indexable or name in self.memory.others:
                yield from (Line(prefix + name, number, line) for number, line in enumerate(text.split("\n"), 1))
        for _, line in self._earlier_lines(f"--max-count={_COMMITS_READ}"):
            yield line._replace(place=prefix + line.place)

    def _earlier_lines(self, *commits: str) -> Iterator[tuple[str, Line]]:
        memory = self.memory
        for name, chunks in memory.index.chunks.items():
            row = memory.index.sources.get(name)
            if not is_canary(name) and not (row and row.hash == memory.hashes.get(name)):
                lines = (pair for chunk in chunks for pair in enumerate(chunk.text.split("\n"), chunk.first_line))
                yield from ((name, Line(f"the index's copy of {name}", *pair)) for pair in lines)
        for copy in dreaming_backups(memory.install, memory.agent.workspace):
            place, text = f"before dreaming on {date.fromtimestamp(copy.time)}, MEMORY.md", copy.data.decode()
            yield from (("MEMORY.md", Line(place, *pair)) for pair in enumerate(text.split("\n"), 1))
        yield from committed_lines(memory.agent.workspace, commits)
        yield from memory.snapshot_lines


def fact_findings(trails: Sequence[Trail], others: Sequence[Trail], *, on_purpose: bool) -> list[Finding]:
    """`trails` are those of the agents in question. The first step that finds the phrase with any of them decides."""
    if saved := [trail for trail in trails if trail.saved]:
        return [finding for trail in saved for finding in _fate(trail)]
    if not on_purpose and (lost := [trail for trail in trails if trail.indexed or trail.earlier]):
        return [quoting(t.memory.found("fact_lost", t.indexed or t.earlier), [*t.earlier.values()]) for t in lost]

    findings = [quoting(t.memory.found("fact_with_other_agent", t.saved), t.lines(t.saved)) for t in others if t.saved]
    findings += _outside(trails)
    is_written = bool(findings)
    told = [trail for trail in trails if trail.chats and trail.chats.earlier]
    findings += (finding for trail in told for finding in _only_said(trail))
    near = [] if is_written else _near("fact", trails, with_chats=not told)
    if told or not near:  # otherwise it may well be saved, in other words
        findings += (as_cause(finding) for trail in told or trails for finding in save_findings(trail.memory))
    is_placed = is_written or told
    return findings + near + ([] if is_placed else _untraceable(trails) or _absent("fact_never_saved", near))


def wrong_fact_findings(trails: Sequence[Trail]) -> list[Finding]:
    if faults := [finding for trail in trails for finding in _wrong_fact_faults(trail)]:
        return faults
    near = _near("wrong_fact", trails, with_chats=False)
    return near + (_untraceable(trails) or _absent("wrong_fact_absent", near))


def _fate(trail: Trail) -> Iterator[Finding]:
    """Of a fact that is saved."""
    memory = trail.memory
    if trail.loaded:
        yield quoting(memory.found("fact_loaded", trail.loaded), trail.lines(trail.loaded), _other_sessions(trail))
    if trail.searchable:
        remarks = [] if trail.loaded else [*ranking_limits(memory.install, memory.agent), *_other_sessions(trail)]
        finding = quoting(memory.found("fact_searchable", trail.searchable), trail.lines(trail.searchable), remarks)
        is_kept_out = "MEMORY.md" in (*memory.withheld, *trail.saved)  # so saving it there would change nothing
        yield finding.but(next=_ASK_TO_SEARCH) if is_kept_out else finding
    if trail.loaded:
        return

    withheld = list(withheld_findings(memory, trail.saved))
    yield from (each if trail.searchable and each.code in _BY_DESIGN else as_cause(each) for each in withheld)
    if trail.cut_off:
        cut = trail.cut_off
        limits = {binding_limit(memory.install, memory.agent, name, memory.prompt[name].allowance) for name in cut}
        yield quoting(memory.found("fact_cut_off", cut), trail.lines(cut), sorted(limits))
    if trail.searchable:
        return

    lines = trail.lines(trail.saved)
    if trail.due and trail.stoppers:
        yield from trail.stoppers
        if all(finding.layer != "none" for finding in (*trail.stoppers, *withheld)):
            yield quoting(memory.found("fact_search_off", trail.due), lines)
    elif trail.due and memory.stored_index is None:
        yield memory.found("fact_untraceable", trail.due)
    elif trail.cut_off or any(finding.code not in _BY_DESIGN for finding in withheld):
        return  # a reindex would not bring it into the prompt
    elif trail.due:
        yield quoting(memory.found("fact_not_indexed", trail.due), lines)
    elif apart := [who for form, who in _KEPT_APART.items() if any(re.fullmatch(form, name) for name in trail.saved)]:
        yield quoting(memory.found("fact_kept_apart", trail.saved), lines, apart)
    elif not withheld:
        yield quoting(memory.found("fact_in_skipped_file", trail.saved), lines)


def _other_sessions(trail: Trail) -> Iterator[str]:
    """The kinds that fare worse than the main chat, when no session was asked about."""
    memory, install, agent = trail.memory, trail.memory.install, trail.memory.agent
    for key in () if memory.session else _EXAMPLE_KEYS.values():
        chat = chat_of(install, agent, key)
        unseen = {name for name, obstacle in withheld_from(install, agent, chat).items() if obstacle.certain}
        is_loaded = not unseen.issuperset(trail.loaded)
        is_found = trail.searchable and not any(
            one.certain for one in search_obstacles(install, agent, chat, memory.search)
        )
        kind = "Another private chat" if chat.kind == "private" else KINDS[chat.kind].capitalize()
        if not is_loaded and not is_found:
            yield f"{kind} is not given it, and cannot search for it"
        elif not is_loaded and trail.loaded:
            yield f"{kind} is not given it, and must search for it"


def _outside(trails: Sequence[Trail]) -> Iterator[Finding]:
    install = trails[0].memory.install
    unused = "That is another install's workspace, or one that no agent uses"
    places: dict[Path, tuple[Memory | None, str]] = dict.fromkeys(other_workspaces(install), (None, unused))
    places |= {
        folder: (trail.memory, why) for trail in trails for folder, why in stray_folders(install, trail.memory.agent)
    }
    phrase = trails[0].phrase
    for folder, (memory, why) in places.items():
        texts = {str(path): text for path in memory_files(folder) if phrase.is_in(text := read_note(path) or "")}
        if lines := [line for path, text in texts.items() for line in phrase.lines_in(path, text)]:
            code, agent = ("fact_saved_elsewhere", memory.agent) if memory else ("fact_kept_apart", None)
            yield quoting(found(code, agent.role if agent else INSTALL, agent=agent, paths=texts), lines, [why])
    for memory in (trail.memory for trail in trails):
        folders = (path for path in children(memory.agent.workspace) if not path.name.startswith("."))
        papers = (path for folder in folders for path in children(folder) if path.suffix == ".md")
        held = {
            str(path): text for path in papers if not is_canary(path) and phrase.is_in(text := read_note(path) or "")
        }
        if lines := [line for path, text in held.items() for line in phrase.lines_in(path, text)]:
            why = f"Search covers that folder only if {memory.search.section}.extraPaths names it"
            yield quoting(memory.found("fact_kept_apart", held), lines, [why])


def _only_said(trail: Trail) -> Iterator[Finding]:
    lines = trail.chats.lines if trail.chats else []
    if trail.chats and not trail.chats.current:
        yield quoting(trail.memory.found("fact_left_chat"), lines, history_limits(trail.memory.install))
    said = quoting(trail.memory.found("fact_only_in_chat"), lines)
    request = {"agent": trail.memory.agent.id, "action": "save_fact"}
    yield said.but(
        options=tuple(Option(label=f"Save: {text}", request=request | {"decisions": text}) for text in said.quotes)
    )


def _near(option: str, trails: Sequence[Trail], *, with_chats: bool) -> list[Finding]:
    from runbook_lib.diagnosis.near import nearest  # loading the ranking would slow every check

    phrase = trails[0].phrase
    lines = [line for trail in trails for line in trail.candidates()]
    if with_chats:
        lines += (line for trail in trails if trail.chats for line in trail.chats.with_words)
    best = nearest(phrase, (line for line in lines if not phrase.is_in(line.text)))
    options = tuple(Option.model_construct(label=f"I mean: {line.text}", request={option: line.text}) for line in best)
    return [quoting(found(f"{option}_near_match", INSTALL), best).but(options=options)] if best else []


def _absent(code: str, near: list[Finding]) -> list[Finding]:
    return [] if near else [found(code, INSTALL)]


def _wrong_fact_faults(trail: Trail) -> Iterator[Finding]:
    memory, agent, chats = trail.memory, trail.memory.agent, trail.chats
    if trail.saved:
        yield quoting(memory.found("wrong_fact_saved", trail.saved), trail.lines(trail.saved))
    elif trail.indexed:
        lines = [line for name, line in trail.earlier.items() if name in trail.indexed]
        yield quoting(memory.found("wrong_fact_indexed", trail.indexed), lines)
    if chats and chats.current:
        yield quoting(found("wrong_fact_in_chat", agent.role, agent=agent, paths=chats.current), chats.lines)
    elif chats and (lines := trail.indexed_chats):
        paths = [line.place for line in lines]
        if not chats.earlier:  # the chat itself is gone, so rebuilding the index drops it
            yield quoting(found("wrong_fact_indexed", agent.role, agent=agent, paths=paths), lines)
        elif "sessions" in memory.search.searched or any(".deleted." in name for name in (*paths, *chats.earlier)):
            yield quoting(found("wrong_fact_in_indexed_chat", agent.role, agent=agent, paths=paths), lines)


def _untraceable(trails: Sequence[Trail]) -> list[Finding]:
    return [
        trail.memory.found("fact_untraceable", trail.memory.oversized)
        for trail in trails
        if trail.memory.oversized or None in (trail.chats, trail.memory.stored_index, *trail.memory.others.values())
    ]
