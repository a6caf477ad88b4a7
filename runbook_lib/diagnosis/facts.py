"""What the trail of a phrase means: for a fact that should be known, and for one that should not."""

from collections.abc import Iterator, Sequence

from runbook_lib.diagnosis.evidence import found
from runbook_lib.diagnosis.index import cannot_search, key_finding
from runbook_lib.diagnosis.trail import Trail
from runbook_lib.gate.reasons import Finding

_EVERY_AGENT = "<install>"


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
        if None in (trail.chats, trail.memory.stored_index, *trail.memory.others.values())
    ]
