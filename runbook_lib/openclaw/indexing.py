"""OpenClaw's ways to rebuild an index, none of which touches chats or keys, and its probe of the embedding provider."""

import re
from collections.abc import Iterable
from contextlib import suppress

from runbook_lib.errors import RunbookError
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.config import dig
from runbook_lib.openclaw.databases import delete_rows, rows
from runbook_lib.openclaw.install import Install

# Narrowest first. `reset` exists only where the dialect says so.
REBUILDS = {
    "update": (("index",),),
    "force": (("index", "--force"),),
    "reset": (("reset", "--yes"), ("index", "--force")),
}


def can_empty_index(install: Install) -> bool:
    return install.dialect.has_index_reset


def rebuild_index(install: Install, way: str, agent: str | None = None) -> str:
    """By default for every agent. Returns what it said; on 2026.7 only the index itself shows whether it worked."""
    outputs = [install.run("memory", *command, *(["--agent", agent] if agent else [])) for command in REBUILDS[way]]
    return outputs[-1].complaint


def drop_from_index(install: Install, agent: Agent, prefixes: Iterable[str]) -> None:
    """Notes and chats that are gone, by the start of their names. It spares starting OpenClaw to find that out."""
    patterns = {f"pattern{number}": f"*/{prefix}*" for number, prefix in enumerate(prefixes)}
    gone = " OR ".join(f"path GLOB :{name}" for name in patterns)
    cached = f"hash IN (SELECT hash FROM memory_index_chunks WHERE {gone})"
    delete_rows(agent.database, {"memory_embedding_cache": cached}, **patterns)
    # Only OpenClaw has the SQLite extension that can change the table of vectors.
    has_vectors = rows(agent.database, "SELECT 1 FROM sqlite_master WHERE name = 'memory_index_chunks_vec'")
    if has_vectors and rows(agent.database, f"SELECT 1 FROM memory_index_chunks WHERE {gone}", **patterns):
        with suppress(RunbookError):
            rebuild_index(install, "update", agent.id)
    tables = "memory_index_chunks", "memory_index_chunks_fts", "memory_index_sources"
    delete_rows(agent.database, dict.fromkeys(tables, gone), **patterns)


def embedding_errors(install: Install, agent: str) -> list[str]:
    """Have it embed one word."""
    output = install.run("memory", "status", "--deep", "--agent", agent, "--json")
    if isinstance(statuses := output.json, list):
        probes = (dig(status, "embeddingProbe") for status in statuses)
        return [str(dig(probe, "error")) for probe in probes if dig(probe, "ok") is False]
    # It fails as a whole when it cannot set the provider up, but also for a fault in the index.
    return re.findall(r"Reason: (.*embedding (?:provider|credentials).*)", output.stderr)
