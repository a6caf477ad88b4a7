"""Which notes a repair is about: those that the operator names, or else those that the evidence does."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from runbook_lib.actions.versions import Archives
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.memory import NOTES_FOLDER, is_canary
from runbook_lib.paths import within


class Wanted(NamedTuple):
    agent: Agent
    name: str  # from the workspace
    required: bool = True  # otherwise it is restored only if some version has more to say

    @property
    def path(self) -> Path:
        return self.agent.workspace / self.name


def name_in(agent: Agent, path: str) -> str:
    return os.path.relpath(agent.workspace / path, agent.workspace)


def is_memory_name(name: str) -> bool:
    folder = name.split("/")[:-1]
    return name.endswith(".md") and "\0" not in name and folder[:1] in ([], [NOTES_FOLDER]) and not is_canary(name)


def stays_inside(wanted: Wanted) -> bool:
    """The note or the memory folder may be a link, as their owner's choice. No folder below that may lead out."""
    workspace = wanted.agent.workspace
    homes = map(os.path.realpath, (workspace, workspace / NOTES_FOLDER))
    return is_memory_name(wanted.name) and any(within(os.path.realpath(wanted.path.parent), home) for home in homes)


def once_there(agent: Agent, archives: Archives) -> Iterator[list[str]]:
    """The names of the workspace's Markdown in each snapshot, newest first. The first-run ritual is not wanted back."""
    top = os.path.realpath(agent.workspace) + "/"
    for taken in archives.snapshots:
        names = (
            e.path.removeprefix(top) for e in taken.entries.values() if e.kind == "file" and e.path.startswith(top)
        )
        yield [name for name in names if is_memory_name(name) and name != "BOOTSTRAP.md"]
