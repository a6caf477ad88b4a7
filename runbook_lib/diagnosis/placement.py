"""Whether the config points at the folder that holds an agent's memory."""

import os
from pathlib import Path

from runbook_lib.diagnosis.evidence import Memory, found
from runbook_lib.files import children
from runbook_lib.gate.reasons import Finding
from runbook_lib.openclaw.config import Config
from runbook_lib.openclaw.install import Install, profile_state
from runbook_lib.openclaw.memory import hash_of, is_blank, is_canary, memory_files, read_text
from runbook_lib.openclaw.releases import DIALECTS

TEMPLATES = frozenset(dialect.user_template for dialect in DIALECTS)


def holds_memory(workspace: Path) -> bool:
    """Whether anyone has written anything into its memory files."""
    texts = map(read_text, memory_files(workspace))
    return any(text is None or not (is_blank(text) or hash_of(text) in TEMPLATES) for text in texts)


def misplaced(memory: Memory, copies: list[Config]) -> Finding | None:
    """Its one path is the folder that the config should name."""
    install, agent = memory.install, memory.agent
    sources = memory.index.sources
    indexed = {n: row.hash for n, row in sources.items() if row.hash not in TEMPLATES and not is_canary(n)}
    bare = not holds_memory(agent.workspace)
    if not bare and 2 * sum(not os.path.lexists(memory.path(name)) for name in indexed) <= len(indexed):
        return None

    def has_indexed_notes(folder: Path) -> bool:
        same = sum(hash_of(read_text(folder / name) or "") == digest for name, digest in indexed.items())
        return bool(same) and 2 * same >= len(indexed)

    earlier = [other.workspace for copy in copies for other in install.agents_in(copy) if other.id == agent.id]
    usual = [folder for folder in children(install.state) if folder.name.startswith("workspace")]
    usual += [] if install.profile else [install.home / "clawd"]
    beside = children(agent.workspace.parent) + children(agent.workspace) + children(install.home)
    taken = {os.path.realpath(workspace) for workspace in install.workspaces}

    def free(folders: list[Path]) -> list[Path]:
        return [folder for folder in dict.fromkeys(folders) if os.path.realpath(folder) not in taken]

    # Notes written since may hide the mistake; then only a folder that the config once named counts.
    proven = [folder for folder in free(earlier + usual + beside if bare else earlier) if has_indexed_notes(folder)]
    likely = earlier + [folder for folder in usual if agent.number == 1 and not _has_owner(install, folder)]
    real = next(iter(proven or filter(holds_memory, free(likely) if bare else [])), None)
    if not real:
        return None
    code = "workspace_misplaced" if proven else "workspace_maybe_misplaced"
    lines = f"The config names {agent.workspace}", f"The memory is in {real}"
    return found(code, agent.workspace_role, lines, agent=agent, paths=[real])


def _has_owner(install: Install, folder: Path) -> bool:
    """`workspace-NAME` is the default for a profile or an agent of that name."""
    name = folder.name.partition("workspace-")[2]
    homes = profile_state(install.home, name), install.state / "agents" / name
    return bool(name) and any(map(os.path.isdir, homes))
