"""What a diagnosis examined, what it could not, and how full each prompt is and how old each backup. It is private."""

import os
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runbook_lib.diagnosis.backups import newest_backup
from runbook_lib.diagnosis.evidence import Memory
from runbook_lib.files import last_change
from runbook_lib.openclaw.memory import is_memory_file
from runbook_lib.openclaw.prompt import MEMORY_FILES, allowance_of
from runbook_lib.text import counted


class Allowance(NamedTuple):
    agent: str
    file: str | None  # None for all the files of the prompt together
    characters: int
    allowed: int


class Copy(NamedTuple):
    """The newest copy of an agent's notes."""

    agent: str
    kind: str | None  # None if there is none
    seconds_old: int | None = None
    notes_changed: int | None = None  # since then


class Summary(NamedTuple):
    examined: list[str]
    unexamined: list[str]
    allowances: list[Allowance]
    copies: list[Copy]


def summary_of(memories: Sequence[Memory]) -> Summary:
    if not memories or memories[0].install.config.problem:
        return Summary(
            ["the config", "the databases"], ["notes, prompts and search, until the fault is mended"], [], []
        )
    counts = {
        "database": sum(map(os.path.isfile, memories[0].install.databases)),
        "note": sum(len(memory.indexable) for memory in memories),
        "indexed note": sum(len(memory.index.sources) for memory in memories),
        "stored prompt report": sum(bool(memory.report) for memory in memories),
    }
    read = [counted(count, thing) for thing, count in counts.items() if count]
    agents_by_gap: dict[str, list[str]] = {}
    for memory in memories:
        for gap in _gaps(memory):
            agents_by_gap.setdefault(gap, []).append(memory.agent.id)
    unexamined = [f"{gap} ({', '.join(agents)})" for gap, agents in agents_by_gap.items()]
    allowances = [allowance for memory in memories for allowance in _allowances(memory)]
    return Summary(["the config", "tool policy", "permissions", *read], unexamined, allowances, [*map(_copy, memories)])


def _copy(memory: Memory) -> Copy:
    if not (backup := newest_backup(memory.agent.workspace, memory.backup_dir)):
        return Copy(memory.agent.id, None)
    # A copy's time is in whole seconds.
    changed = sum(last_change(memory.path(name)) >= backup.time + 1 for name in memory.notes if is_memory_file(name))
    return Copy(memory.agent.id, backup.kind, max(0, int(time.time() - backup.time)), changed)


def _gaps(memory: Memory) -> Iterator[str]:
    files = [memory.agent.workspace / name for name in MEMORY_FILES if os.path.exists(memory.path(name))]
    if not (memory.report and all(map(memory.report.knows, files))):
        yield "a real prompt, as no chat has had a turn since the last edit"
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
    used = sum(file.used for file in files.values())
    yield Allowance(agent, None, used, allowance_of(memory.install, memory.agent))
    for name in MEMORY_FILES:
        if name in files and not files[name].refused:
            yield Allowance(agent, name, files[name].length, files[name].allowance)
