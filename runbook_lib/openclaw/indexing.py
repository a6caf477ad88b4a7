"""OpenClaw's ways to rebuild one agent's index. None of them touches its chats or keys."""

from runbook_lib.openclaw.cli import OpenClaw

# Narrowest first. `reset` exists only where the dialect says so.
REBUILDS = {
    "update": (("index",),),
    "force": (("index", "--force"),),
    "reset": (("reset", "--yes"), ("index", "--force")),
}


def rebuild_index(openclaw: OpenClaw, agent: str, way: str) -> None:
    """Its exit code proves nothing on 2026.7, so the caller reads the index afterwards."""
    for command in REBUILDS[way]:
        openclaw.run("memory", *command, "--agent", agent)
