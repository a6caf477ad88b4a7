"""Reads a user's repository. Nothing is written, fetched or run on its behalf."""

import os
import subprocess
from pathlib import Path

_SECONDS = 20
_GIT = ("git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=")
_SETTINGS = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_TERMINAL_PROMPT": "0"}


def ask_git(folder: Path, *args: str) -> bytes:
    """What git prints, or nothing if it cannot answer."""
    environ = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | _SETTINGS
    try:
        return subprocess.check_output(
            [*_GIT, *args], cwd=folder, env=environ, stderr=subprocess.DEVNULL, timeout=_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return b""
