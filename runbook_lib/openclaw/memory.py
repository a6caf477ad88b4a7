"""Which files of a workspace are its durable memory."""

import os
from pathlib import Path

ROOT_FILES = ("MEMORY.md", "memory.md", "USER.md")
NOTES_FOLDER = "memory"
# Our own short-lived files. They are never memory, even while the index still lists one.
CANARY_PREFIX = "runbook-canary-"


def is_canary(path: str | Path) -> bool:
    return os.path.basename(path).startswith(CANARY_PREFIX)


def memory_files(workspace: Path) -> list[Path]:
    """USER.md, MEMORY.md and the Markdown under memory/, links included."""
    present = os.listdir(workspace) if os.access(workspace, os.R_OK) and workspace.is_dir() else []
    found = [workspace / name for name in ROOT_FILES if name in present]
    for folder, _, names in os.walk(workspace / NOTES_FOLDER):
        found += [Path(folder, name) for name in sorted(names) if name.endswith(".md") and not is_canary(name)]
    return [path for path in found if os.path.isfile(path)]
