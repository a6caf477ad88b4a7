"""What goes into a snapshot of a whole install, into one of its memory, and into the one that opens an incident."""

import os
from collections.abc import Iterator
from pathlib import Path

from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import NOTES_FOLDER, memory_files
from runbook_lib.openclaw.reset import config_layer
from runbook_lib.paths import real, route
from runbook_lib.snapshot import Summary

# The labels of the snapshots that are taken outside an incident.
WHOLE_INSTALL, MEMORY_ONLY = "whole", "memory"
# Large parts of the state folder that no migration touches. Anything not named here is taken.
_BULKY = ("backups", "browser", "cache", "dev", "extensions", "git", "media", "npm", "sandboxes", "tmp", "tools")


def whole_install(install: Install) -> list[str]:
    """Everything that makes it up, links followed."""
    paths = [*install.roots, *config_layer(install), install.database, install.state / "agents"]
    for agent in install.agents:
        linked = [path for path in memory_files(agent.workspace) if path.is_symlink()]
        paths += [agent.database, agent.sessions, agent.workspace / NOTES_FOLDER, *linked]
    return _with_links(paths)


def memory_only(install: Install) -> list[str]:
    """The config, and each workspace's notes and other Markdown files at its top, such as the persona's."""
    paths = [real(install.config.path), install.config.path, *install.config.includes]
    for workspace in install.workspaces:
        linked = [path for path in memory_files(workspace) if path.is_symlink()]
        paths += [*sorted(workspace.glob("*.md")), workspace / NOTES_FOLDER, *linked]
    return _with_links(paths)


def series_of(summary: Summary) -> tuple[str, ...] | None:
    """The same for all snapshots of one kind and one install. None for an incident's."""
    if summary.label == MEMORY_ONLY:
        return (summary.label, *summary.roots[:1])
    if summary.label == WHOLE_INSTALL:
        # Not the first root: that may be a link on the way to the home, which all its profiles share.
        return (summary.label, *(root for root in summary.roots if os.path.basename(root) == "agents"))
    return None


def _with_links(paths: list[Path]) -> list[str]:
    return list(dict.fromkeys(step for path in paths for step in route(path)))


def writes_when_asked(install: Install) -> bool:
    """Whether even a dry run may migrate the state folder."""
    return install.dialect.every_command_writes


def rewritable_paths(install: Install) -> list[Path]:
    """What OpenClaw may rewrite by itself, whatever it is asked."""
    state = real(install.state)
    skipped = {*(state / name for name in _BULKY), *(real(path) for path in install.workspaces)}
    agent_folders = [real(agent.directory) for agent in install.agents]
    paths = [*_all_but(state, skipped), *install.config_files, install.credentials, *agent_folders]
    for workspace in install.workspaces:
        paths += [*workspace.glob("*.md"), *workspace.glob("openclaw-*.json"), workspace / NOTES_FOLDER]
        paths += [path for path in memory_files(workspace) if path.is_symlink()]
    return [*paths, *(real(path) for path in paths if path.is_symlink() and _is_ours(path))]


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
