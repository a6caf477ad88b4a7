"""Finds what is wrong with an install from its files and databases alone. It starts no OpenClaw and writes nothing."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from runbook_lib.diagnosis.damage import (
    config_fault,
    history_findings,
    index_findings,
    loss_findings,
    misplaced,
    usable_copies,
)
from runbook_lib.diagnosis.evidence import Memory, found
from runbook_lib.diagnosis.reach import reach_findings, search_findings
from runbook_lib.diagnosis.trail import Trail, fact_findings, wrong_fact_findings
from runbook_lib.files import is_absent
from runbook_lib.gate.phrase import Phrase
from runbook_lib.gate.reasons import Finding
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.config import Config
from runbook_lib.openclaw.databases import holdings, is_damaged
from runbook_lib.openclaw.install import SHARED_DATABASE, Install


class Diagnosis(NamedTuple):
    findings: list[Finding]  # faults first, from the deepest layer up
    fact: list[Trail]
    wrong_fact: list[Trail]


def diagnose(
    install: Install,
    *,
    agent: str | None = None,
    fact: str | None = None,
    wrong_fact: str | None = None,
    removed_on_purpose: bool = False,
    config_accepted: bool | None = None,
    config_complaint: str = "",
) -> Diagnosis:
    """Every agent is examined; `agent` only narrows the trace. The last two are `config validate`'s answer."""
    memories = [Memory(install, each) for each in install.agents]
    (right, others), (wrong, _) = _trails(memories, agent, fact), _trails(memories, agent, wrong_fact)
    findings = list(_install_findings(install, memories, removed_on_purpose, config_accepted, config_complaint))
    traced = fact_findings(right, others, on_purpose=removed_on_purpose) if right else []
    for finding in (*traced, *(wrong_fact_findings(wrong) if wrong else ())):
        findings += [] if finding in findings else [finding]
    findings.sort(key=lambda finding: (finding.severity, -list(Layer).index(finding.layer)))
    return Diagnosis(findings, right, wrong)


def fact_failures(install: Install, *, agent: str | None, fact: str | None, wrong_fact: str | None) -> list[Finding]:
    """Empty only if `fact` is saved and reaches the agent, and `wrong_fact` is in no note, index or current chat."""
    memories = [Memory(install, each) for each in install.agents]
    (right, others), (wrong, _) = _trails(memories, agent, fact), _trails(memories, agent, wrong_fact)
    reaches = not right or any(trail.loaded or trail.searchable for trail in right)
    failures = [] if reaches else fact_findings(right, others, on_purpose=False)
    return failures + [finding for finding in wrong_fact_findings(wrong) if finding.severity == "fault"]


def index_faults(install: Install, agent: Agent) -> list[Finding]:
    """Empty only if every note, canaries included, is indexed as it stands now."""
    memory = Memory(install, agent)
    fault = _agent_database_fault(memory)
    return [fault] if fault else list(index_findings(memory, strict=True))


def _trails(memories: list[Memory], agent: str | None, text: str | None) -> tuple[list[Trail], list[Trail]]:
    """Those of the agents in question, and those of the rest."""
    chosen = memories[0].install.agent(agent) if agent else None
    trails = [Trail(memory, Phrase(text)) for memory in memories if text is not None]
    others = [trail for trail in trails if chosen and trail.memory.agent is not chosen]
    return [trail for trail in trails if trail not in others], others


def _install_findings(
    install: Install, memories: list[Memory], on_purpose: bool, accepted: bool | None, complaint: str
) -> Iterator[Finding]:
    if is_damaged(install.database):
        yield found("shared_database_damaged", SHARED_DATABASE, paths=[install.database])
        accepted, complaint = accepted or None, ""  # 2026.9 blames the config for it
    elif not is_absent(install.database) and holdings(install.database) is None:
        yield found("database_unknown", SHARED_DATABASE, paths=[install.database])
    faults = [_agent_database_fault(memory) for memory in memories]
    yield from filter(None, faults)
    if fault := config_fault(install, accepted, complaint):
        yield fault
    if install.config.problem:
        return  # the agents and their settings are only guesses
    copies = usable_copies(install)
    yield from history_findings(install, copies, on_purpose=on_purpose)
    for memory, fault in zip(memories, faults, strict=True):
        yield from _memory_findings(memory, copies, on_purpose=on_purpose, index_readable=not fault)


def _agent_database_fault(memory: Memory) -> Finding | None:
    agent = memory.agent
    if damaged := list(filter(is_damaged, agent.databases)):
        return found("agent_database_damaged", agent.role, agent=agent, paths=damaged)
    if memory.stored_index is None:
        return found("database_unknown", agent.role, agent=agent, paths=[agent.database])
    return None


def _memory_findings(
    memory: Memory, copies: list[Config], *, on_purpose: bool, index_readable: bool
) -> Iterator[Finding]:
    # A path that only the gateway can resolve may be right, although it leads nowhere from here.
    may_be_right = on_purpose if os.path.isdir(memory.agent.workspace) else memory.agent.doubt
    if not may_be_right and (elsewhere := misplaced(memory, copies)):
        yield elsewhere
        return
    losses = list(loss_findings(memory, on_purpose=on_purpose))
    yield from losses
    yield from reach_findings(memory)
    yield from search_findings(memory)
    # While the index holds the last copy of anything, nothing may suggest rebuilding it.
    if index_readable and not any(loss.action == "repair_memory" for loss in losses):
        yield from index_findings(memory)
