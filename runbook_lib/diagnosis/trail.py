"""Follows a phrase through one agent's Markdown, index, prompt and chats."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from runbook_lib.diagnosis.evidence import Memory, found
from runbook_lib.diagnosis.reach import cannot_search, key_finding
from runbook_lib.files import children
from runbook_lib.gate.phrase import Phrase, plain
from runbook_lib.gate.reasons import Finding
from runbook_lib.git import ask_git
from runbook_lib.openclaw.chats import Mentions, mentions
from runbook_lib.openclaw.memory import NOTES_FOLDER, ROOT_FILES, is_canary, read_note

_EVERY_AGENT = "<install>"


@dataclass(frozen=True)
class Trail:
    """Each step lists the files that hold the phrase, by their path from the workspace."""

    memory: Memory
    phrase: Phrase

    @cached_property
    def saved(self) -> list[str]:
        memory = self.memory
        beside = (path for path in children(memory.agent.workspace) if path.name.endswith(".md"))
        texts = {path.name: read_note(path) for path in beside} | memory.others | memory.indexable
        return [name for name, text in texts.items() if text and not is_canary(name) and self.phrase.is_in(text)]

    @cached_property
    def indexed(self) -> list[str]:
        # A long line is cut into chunks at any point, even within a word.
        index, joined = self.memory.index, self.phrase.text.replace(" ", "")
        names = (name for name in index.chunks if not is_canary(name))
        texts = {name: plain(index.text(name)) for name in names}
        return [
            name
            for name, text in texts.items()
            if self.phrase.is_in(text) or (name in self.saved and joined in text.replace(" ", ""))
        ]

    @cached_property
    def loaded(self) -> list[str]:
        prompt = self.memory.prompt
        return [name for name, file in prompt.items() if self.phrase.is_in(file.head) or self.phrase.is_in(file.tail)]

    @property
    def cut_off(self) -> list[str]:
        prompt = self.memory.prompt
        return [name for name in self.saved if name in prompt and prompt[name].cut and name not in self.loaded]

    @property
    def searchable(self) -> list[str]:
        return [name for name in self.saved if name in self.indexed]

    @cached_property
    def chats(self) -> Mentions | None:
        return mentions(self.memory.install, self.memory.agent, self.phrase.is_in, self.phrase.may_be_in)

    @cached_property
    def committed(self) -> list[str]:
        """Memory files that held it on one line at some point in the workspace's git history."""
        workspace = self.memory.agent.workspace
        if not os.path.exists(workspace / ".git") or not self.phrase.words:
            return []
        pattern = "[^[:alnum:]]+".join(self.phrase.words)
        options = ["--no-textconv", "--no-ext-diff", "--no-renames", "--no-show-signature", "--format=", "--name-only"]
        log = ask_git(workspace, "log", *options, "-z", "-i", f"-G{pattern}", "--", *ROOT_FILES, NOTES_FOLDER)
        names = (os.fsdecode(name.strip(b"\n")) for name in log.split(b"\0"))
        return [name for name in dict.fromkeys(names) if name and not is_canary(name)]


def fact_findings(trails: Sequence[Trail], others: Sequence[Trail], *, on_purpose: bool) -> list[Finding]:
    """`trails` are those of the agents in question. The first step that finds the phrase with any of them decides."""
    if saved := [trail for trail in trails if trail.saved]:
        return [_fate(trail) for trail in saved]
    if not on_purpose and (lost := [trail for trail in trails if trail.indexed or trail.committed]):
        return [trail.memory.found("fact_lost", trail.indexed or trail.committed) for trail in lost]
    elsewhere = [trail.memory.found("fact_with_other_agent", trail.saved) for trail in others if trail.saved]
    said = [
        trail.memory.found("fact_only_in_chat", lines=trail.chats.current or trail.chats.earlier)
        for trail in trails
        if trail.chats and any(trail.chats)
    ]
    return elsewhere + said or _untraceable(trails) or [found("fact_never_saved", _EVERY_AGENT)]


def wrong_fact_findings(trails: Sequence[Trail]) -> list[Finding]:
    faults = [finding for trail in trails for finding in _wrong_fact_faults(trail)]
    return faults or _untraceable(trails) or [found("wrong_fact_absent", _EVERY_AGENT)]


def _fate(trail: Trail) -> Finding:
    memory = trail.memory
    due = [name for name in trail.saved if name in memory.indexable]
    # An index that was never built is no fault while the prompt carries the fact.
    unindexed = due and not trail.searchable
    if trail.loaded and not (unindexed and memory.index.sources):
        return memory.found("fact_loaded", trail.loaded)
    if trail.cut_off and not (unindexed and memory.index.sources):
        return memory.found("fact_cut_off", trail.cut_off)
    if not due:
        return memory.found("fact_in_skipped_file", trail.saved)
    if not memory.search.enabled:
        return memory.found("fact_search_off", due)
    if memory.stored_index is None:
        return memory.found("fact_untraceable", due)
    if cannot_search(memory):
        return key_finding(memory, "search_key_missing")
    return memory.found("fact_not_indexed", due) if unindexed else memory.found("fact_searchable", trail.searchable)


def _wrong_fact_faults(trail: Trail) -> Iterator[Finding]:
    memory, agent = trail.memory, trail.memory.agent
    if trail.saved:
        yield memory.found("wrong_fact_saved", trail.saved)
    elif trail.indexed:
        yield memory.found("wrong_fact_indexed", trail.indexed)
    if trail.chats and trail.chats.current:
        yield found("wrong_fact_in_chat", agent.role, agent=agent, paths=trail.chats.current)


def _untraceable(trails: Sequence[Trail]) -> list[Finding]:
    return [
        trail.memory.found("fact_untraceable")
        for trail in trails
        if trail.memory.oversized or None in (trail.chats, trail.memory.stored_index, *trail.memory.others.values())
    ]
