"""Asks OpenClaw to search an agent's memory, and to have the agent do one small task."""

import secrets

from runbook_lib.openclaw.config import dig
from runbook_lib.openclaw.host import Output
from runbook_lib.openclaw.install import Install

_TURN_SECONDS = 180
_TASK = (
    "This is an automatic check of your memory. Search your memory for the query below. Write the whole line of "
    "the note that matches it to the file named below, in your workspace. Do nothing else.\n"
    'TASK query="{query}" out={out}'
)


def search(
    install: Install, agent: str, query: str, *, builds_index: bool = False
) -> tuple[list[tuple[str, str]] | None, Output]:
    """The path and snippet of each hit, or None if the search itself failed."""
    seconds = install.host.time_limit("memory index" if builds_index else "memory search")
    output = install.run("memory", "search", f"--query={query}", "--agent", agent, "--json", seconds=seconds)
    results = dig(output.json, "results")
    if output.code or not isinstance(results, list):
        return None, output
    return [(str(dig(hit, "path")), str(dig(hit, "snippet"))) for hit in results], output


def run_task(install: Install, agent: str, *, query: str, out: str, local: bool) -> tuple[bool, Output]:
    """Whether the model took its turn, in a session of its own. Whether it did the job, only the file can say."""
    output = install.run(
        "agent",
        *(["--local"] if local else []),
        *("--agent", agent, "--session-key", f"agent:{agent}:runbook-{secrets.token_hex(4)}"),
        *("--timeout", str(_TURN_SECONDS), "--json", "--message", _TASK.format(query=query, out=out)),
    )
    meta = dig(output.json, "meta") or dig(output.json, "result.meta")
    # 2026.7 quietly runs the turn by itself when the gateway does not answer.
    ran = not output.code and isinstance(meta, dict) and not meta.get("fallbackFrom") and not meta.get("error")
    return ran, output
