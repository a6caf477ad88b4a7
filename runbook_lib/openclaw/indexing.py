"""OpenClaw's ways to rebuild an index, none of which touches chats or keys, and its probe of the embedding provider."""

import re

from runbook_lib.openclaw.config import dig
from runbook_lib.openclaw.install import Install

# Narrowest first. `reset` exists only where the dialect says so.
REBUILDS = {
    "update": (("index",),),
    "force": (("index", "--force"),),
    "reset": (("reset", "--yes"), ("index", "--force")),
}


def rebuild_index(install: Install, way: str, agent: str | None = None) -> str:
    """By default for every agent. Returns what it said; on 2026.7 only the index itself shows whether it worked."""
    outputs = [install.run("memory", *command, *(["--agent", agent] if agent else [])) for command in REBUILDS[way]]
    return outputs[-1].complaint


def embedding_errors(install: Install, agent: str) -> list[str]:
    """Have it embed one word."""
    output = install.run("memory", "status", "--deep", "--agent", agent, "--json")
    if isinstance(statuses := output.json, list):
        probes = (dig(status, "embeddingProbe") for status in statuses)
        return [str(dig(probe, "error")) for probe in probes if dig(probe, "ok") is False]
    # It fails as a whole when it cannot set the provider up, but also for a fault in the index.
    return re.findall(r"Reason: (.*embedding (?:provider|credentials).*)", output.stderr)
