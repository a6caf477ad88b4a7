"""Finds what is wrong with an install from its files and databases alone. It starts no OpenClaw and writes nothing."""

import os
from collections.abc import Iterator
from pathlib import Path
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
from runbook_lib.diagnosis.reach import reach_findings, save_findings, search_findings
from runbook_lib.diagnosis.trail import INSTALL, Trail, fact_findings, wrong_fact_findings
from runbook_lib.errors import UsageError
from runbook_lib.files import is_absent
from runbook_lib.gate.phrase import Phrase
from runbook_lib.gate.reasons import Finding
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.config import Config
from runbook_lib.openclaw.container import UnknownHost
from runbook_lib.openclaw.databases import holdings, is_damaged
from runbook_lib.openclaw.install import SHARED_DATABASE, Install
from runbook_lib.openclaw.mounts import is_unmounted
from runbook_lib.openclaw.policy import agent_in
from runbook_lib.openclaw.records import release_mismatch


class Diagnosis(NamedTuple):
    findings: list[Finding]  # faults first, from the deepest layer up
    fact: list[Trail]
    wrong_fact: list[Trail]
    memories: list[Memory]


def diagnose(
    install: Install,
    *,
    agent: str | None = None,
    session: str | None = None,
    fact: str | None = None,
    wrong_fact: str | None = None,
    removed_on_purpose: bool = False,
    backup_dir: str | Path | None = None,
    config_accepted: bool | None = None,
    config_complaint: str = "",
) -> Diagnosis:
    """Every agent is examined; `agent` and `session` narrow the trace. The last two are `config validate`'s answer."""
    asked, others = _memories(install, agent, session, backup_dir)
    memories = sorted(asked + others, key=lambda memory: memory.agent.number)
    if isinstance(install.host, UnknownHost):
        return Diagnosis([found("container_unknown", INSTALL, install.host.evidence)], [], [], [])
    if is_unmounted(install.state):
        return Diagnosis([found("memory_unmounted", INSTALL, [install.inside(install.state)])], [], [], [])
    if mismatch := release_mismatch(install):  # the files would be judged by rules that do not apply to them
        code = "upgrade_unfinished" if mismatch.program_is_newer else "release_too_old"
        return Diagnosis([found(code, INSTALL, mismatch.evidence, paths=[install.config.path])], [], [], [])
    findings = list(_install_findings(install, memories, removed_on_purpose, config_accepted, config_complaint))
    right, wrong = _trails(asked, fact), _trails(asked, wrong_fact)
    # What cannot be read from here may hold the fact, or the wrong one.
    if any(map(is_unmounted, (memory.agent.workspace for memory in asked))):
        right, wrong = [trail for trail in right if trail.saved], [trail for trail in wrong if trail.saved]
    if right:
        findings += fact_findings(right, _trails(others, fact), on_purpose=removed_on_purpose)
    if wrong:
        findings += wrong_fact_findings(wrong)
    return Diagnosis(_one_answer(findings), right, wrong, memories)


def fact_failures(
    install: Install, *, agent: str | None, fact: str | None, wrong_fact: str | None, session: str | None = None
) -> list[Finding]:
    """Empty only if `fact` is saved and reaches the agent, and `wrong_fact` is in no note, index or current chat."""
    asked, others = _memories(install, agent, session)
    right, failures = _trails(asked, fact), []
    if right and not any(trail.reaches for trail in right):
        traced = fact_findings(right, _trails(others, fact), on_purpose=False)
        failures = [finding for finding in _one_answer(traced) if finding.code != "fact_searchable"]
    if wrong := _trails(asked, wrong_fact):
        failures += (finding for finding in wrong_fact_findings(wrong) if finding.severity == "fault")
    return failures


def index_faults(install: Install, agent: Agent) -> list[Finding]:
    """Empty only if every note, canaries included, is indexed as it stands now."""
    memory = Memory(install, agent)
    fault = _agent_database_fault(memory)
    return [fault] if fault else list(index_findings(memory, strict=True))


def _memories(
    install: Install, agent: str | None, session: str | None, backup_dir: str | Path | None = None
) -> tuple[list[Memory], list[Memory]]:
    """Those of the agents in question, and those of the rest."""
    named = agent_in(session) if session else None
    if session is not None and (not session.strip(": ") or (named and agent and named != agent.strip().lower())):
        raise UsageError(
            "bad_session",
            "The value of `session` is empty, or names another agent than `agent`.",
            "Give a key as `openclaw sessions` lists them, such as agent:main:cron:digest.",
        )
    chosen = [install.agent(name)] if (name := named or agent) else install.agents
    return (
        [Memory(install, each, session, backup_dir) for each in chosen],
        [Memory(install, each, None, backup_dir) for each in install.agents if each not in chosen],
    )


def _trails(memories: list[Memory], text: str | None) -> list[Trail]:
    return [Trail(memory, Phrase(text)) for memory in memories if text is not None]


def _one_answer(findings: list[Finding]) -> list[Finding]:
    """In order, each once. A limit that proved to be the cause is no longer a notice as well."""
    findings = sorted(findings, key=lambda finding: (finding.severity, -list(Layer).index(finding.layer)))
    at_fault = {path for finding in findings if finding.severity == "fault" for path in finding.paths}
    first: dict[object, Finding] = {}
    for finding in findings:
        # "Nothing to do" must not stand beside a fault in the same file.
        if finding.code != "index_lagging" or at_fault.isdisjoint(finding.paths):
            first.setdefault((finding.code, finding.agent, finding.setting or (finding.detail, finding.paths)), finding)
    return list(first.values())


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
    agent, install = memory.agent, memory.install
    if lost := [install.inside(path) for path in (agent.workspace, *agent.databases) if is_unmounted(path)]:
        yield found("memory_unmounted", agent.workspace_role, lost, agent=agent)
    # A path that only the gateway can resolve may be right, although it leads nowhere from here.
    may_be_right = on_purpose if os.path.isdir(memory.agent.workspace) else memory.agent.doubt
    if not may_be_right and (elsewhere := misplaced(memory, copies)):
        yield elsewhere
        return
    if lost:
        return
    losses = list(loss_findings(memory, on_purpose=on_purpose))
    yield from losses
    yield from reach_findings(memory)
    yield from search_findings(memory)
    yield from save_findings(memory)
    # While the index holds the last copy of anything, nothing may suggest rebuilding it.
    if index_readable and not any(loss.action == "repair_memory" for loss in losses):
        yield from index_findings(memory)
