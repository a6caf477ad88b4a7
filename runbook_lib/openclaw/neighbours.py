"""Finds the other OpenClaw installs of the same user, whose files a reset must not reach."""

import os
from pathlib import Path

from runbook_lib.openclaw.install import STATE_NAMES, Install, locate
from runbook_lib.openclaw.memory import memory_files


def neighbours_of(install: Install) -> list[Install]:
    found = []
    for home in {install.home, Path(install.selector.get("HOME", install.home))}:
        for state in (*(home / name for name in STATE_NAMES), *home.glob(f"{STATE_NAMES[0]}-*")):
            if not os.path.isdir(state) or os.path.realpath(state) == os.path.realpath(install.state):
                continue
            environ = {"HOME": str(home), "OPENCLAW_STATE_DIR": str(state)}
            if profile := state.name.partition("-")[2]:
                environ["OPENCLAW_PROFILE"] = profile
            other = locate(environ, version=install.dialect.release)
            in_use = other.config.problem != "missing" or any(map(memory_files, other.workspaces))
            if in_use and not _is_copy(other, install):
                found.append(other)
    return found


def _is_copy(other: Install, install: Install) -> bool:
    """A state folder that someone copied aside still names our workspaces, but does not use them."""
    token = install.config.get("gateway.auth.token")
    same_workspaces = set(other.workspaces) <= set(install.workspaces)
    return isinstance(token, str) and other.config.get("gateway.auth.token") == token and same_workspaces
