"""What a diagnosis examined, what it could not, and how full each agent's prompt is. For the operator only."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runbook_lib.diagnosis.evidence import Memory
from runbook_lib.openclaw.prompt import MEMORY_FILES, allowance_of


class Allowance(NamedTuple):
    agent: str
    file: str | None  # None for all the files of the prompt together
    characters: int
    allowed: int


class Summary(NamedTuple):
    examined: list[str]
    unexamined: list[str]
    allowances: list[Allowance]


def summary_of(memories: Sequence[Memory]) -> Summary:
    if not memories or memories[0].install.config.problem:
        return Summary(["the config", "the databases"], ["notes, prompts and search, until the fault is mended"], [])
    counts = {
        "database": sum(map(os.path.isfile, memories[0].install.databases)),
        "note": sum(len(memory.indexable) for memory in memories),
        "indexed note": sum(len(memory.index.sources) for memory in memories),
        "stored prompt report": sum(bool(memory.report) for memory in memories),
    }
    counted = [f"{count:,} {thing}{'' if count == 1 else 's'}" for thing, count in counts.items() if count]
    agents_by_gap: dict[str, list[str]] = {}
    for memory in memories:
        for gap in _gaps(memory):
            agents_by_gap.setdefault(gap, []).append(memory.agent.id)
    unexamined = [f"{gap} ({', '.join(agents)})" for gap, agents in agents_by_gap.items()]
    allowances = [allowance for memory in memories for allowance in _allowances(memory)]
    return Summary(["the config", "tool policy", "permissions", *counted], unexamined, allowances)


def _gaps(memory: Memory) -> Iterator[str]:
    files = [memory.agent.workspace / name for name in MEMORY_FILES if os.path.exists(memory.path(name))]
    if not (memory.report and all(map(memory.report.knows, files))):
        yield "a real prompt, as no turn is on record since the config or a memory file changed"
    if memory.entries is None:
        yield "the chats, which cannot be read"
    if memory.stored_index is None:
        yield "the index, which cannot be read"
    elif not memory.search.enabled:
        yield "search, which is switched off or replaced"
    elif memory.search.provider != "none":
        yield "whether the embedding provider answers, which `runbook run` asks"
    if memory.oversized:
        yield "files over 16 MiB"


def _allowances(memory: Memory) -> Iterator[Allowance]:
    agent, files = memory.agent.id, memory.prompt
    used = sum(min(file.length, file.allowance) for file in files.values() if not file.refused)
    yield Allowance(agent, None, used, allowance_of(memory.install, memory.agent))
    for name in MEMORY_FILES:
        if name in files and not files[name].refused:
            yield Allowance(agent, name, files[name].length, files[name].allowance)
