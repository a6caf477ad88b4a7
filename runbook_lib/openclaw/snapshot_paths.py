"""What goes into a snapshot of a whole install, and into the small one that opens an incident."""

import os
from collections.abc import Iterator
from pathlib import Path

from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import NOTES_FOLDER, memory_files
from runbook_lib.openclaw.reset import config_layer
from runbook_lib.paths import route

WHOLE_INSTALL = "whole"  # the label of such a snapshot
# Large parts of the state folder that no migration touches. Anything not named here is taken.
_BULKY = ("backups", "browser", "cache", "dev", "extensions", "git", "media", "npm", "sandboxes", "tmp", "tools")


def whole_install(install: Install) -> list[str]:
    """Everything that makes it up, links followed."""
    paths = [*install.roots, *config_layer(install), install.database, install.state / "agents"]
    for agent in install.agents:
        linked = [path for path in memory_files(agent.workspace) if path.is_symlink()]
        paths += [agent.database, agent.sessions, agent.workspace / NOTES_FOLDER, *linked]
    return list(dict.fromkeys(step for path in paths for step in route(path)))


def rewritable_paths(install: Install) -> list[Path]:
    """What OpenClaw may rewrite by itself, whatever it is asked."""
    state = install.state.resolve()
    skipped = {*(state / name for name in _BULKY), *(Path(os.path.realpath(path)) for path in install.workspaces)}
    agent_folders = [agent.directory.resolve() for agent in install.agents]
    paths = [*_all_but(state, skipped), *install.config_files, install.credentials, *agent_folders]
    for workspace in install.workspaces:
        paths += [*workspace.glob("*.md"), *workspace.glob("openclaw-*.json"), workspace / NOTES_FOLDER]
        paths += [path for path in memory_files(workspace) if path.is_symlink()]
    return [*paths, *(Path(os.path.realpath(path)) for path in paths if path.is_symlink() and _is_ours(path))]


def _is_ours(link: Path) -> bool:
    """A link to a file or to a notes folder. Other links may lead to anything, of any size."""
    return os.path.isfile(link) or link.name in (NOTES_FOLDER, "credentials", "state")


def _all_but(folder: Path, skipped: set[Path]) -> Iterator[Path]:
    for path in folder.iterdir() if os.access(folder, os.R_OK) and folder.is_dir() else ():
        if path in skipped or (folder.name == "sessions" and ".jsonl" in path.name):
            continue
        holds_transcripts = any(map(path.match, ("agents", "agents/*", "agents/*/sessions")))
        divided = holds_transcripts or any(other.is_relative_to(path) for other in skipped)
        if divided and path.is_dir() and not path.is_symlink():
            yield from _all_but(path, skipped)
        else:
            yield path
