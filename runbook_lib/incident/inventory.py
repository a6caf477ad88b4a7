"""Takes stock of durable memory before an action, and compares it afterwards."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from runbook_lib.incident.record import AgentMemory, MemoryFile
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.memory import memory_files


def fingerprint(data: bytes) -> MemoryFile:
    return MemoryFile(size=len(data), sha256=hashlib.sha256(data).hexdigest())


def take_inventory(agents: Iterable[Agent]) -> tuple[AgentMemory, ...]:
    return tuple(
        AgentMemory(
            agent=agent.id,
            number=agent.number,
            workspace=str(agent.workspace),
            files={
                str(path.relative_to(agent.workspace)): fingerprint(path.read_bytes())
                for path in memory_files(agent.workspace)
                if os.access(path, os.R_OK)
            },
        )
        for agent in agents
    )


def differing_files(memory: AgentMemory) -> list[str]:
    """Files that no longer hold the bytes they had. An agent that is running may append to one."""
    return [name for name, was in memory.files.items() if not starts_as(Path(memory.workspace, name), was)]


def starts_as(path: Path, was: MemoryFile) -> bool:
    try:
        with path.open("rb") as stream:
            return fingerprint(stream.read(was.size)) == was
    except OSError:
        return False
