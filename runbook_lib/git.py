"""Reads a user's repository. Nothing is written, fetched or run on its behalf."""

import os
import re
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

_SECONDS = 20
_GIT = ("git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=")
_SETTINGS = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_TERMINAL_PROMPT": "0"}
_LOG = ("log", "--no-show-signature", "--no-color", "--format=%H %ct")
_EVERY_CHANGE = ("--raw", "-z", "--root", "-m", "--first-parent", "--relative", "--no-abbrev", "--no-renames")
_LOG_FIELD = re.compile(rb"(?P<id>\w+) (?P<time>\d+)\0|:\d+ (?P<mode>\d+) \w+ (?P<blob>\w+) \w\0(?P<name>[^\0]+)\0")
_DELETED, _REGULAR = b"000", b"100"


class Committed(NamedTuple):
    """What a commit made of a file."""

    path: Path
    commit: str
    time: int
    blob: str | None  # None: the commit has no such file


def ask_git(folder: Path, *args: str) -> bytes:
    """What git prints, or nothing if it cannot answer."""
    return _answer(folder, *args) or b""


def history(place: Path) -> list[Committed]:
    """Each committed change to a regular file at or below a real path, newest first."""
    folder = _nearest_folder(place)
    log = ask_git(folder, *_LOG, *_EVERY_CHANGE, "--", str(place.relative_to(folder)))
    found, commit, time = [], "", 0
    for field in _LOG_FIELD.finditer(log):
        if field["id"]:
            commit, time = field["id"].decode(), int(field["time"])
        elif field["mode"].startswith((_REGULAR, _DELETED)):
            blob = field["blob"].decode() if field["mode"].startswith(_REGULAR) else None
            found.append(Committed(folder / os.fsdecode(field["name"]), commit, time, blob))
    return found


def at_revision(path: Path, revision: str) -> Committed | None:
    """The file in a commit, named in any way that git takes. None if that name is unknown or ambiguous."""
    folder = _nearest_folder(path)
    named = ask_git(folder, *_LOG, "-1", "--end-of-options", f"{revision}^{{commit}}", "--").decode()
    if not named:
        return None
    commit, time = named.split()
    listed = ask_git(folder, "ls-tree", commit, "--", str(path.relative_to(folder)))
    return Committed(path, commit, int(time), listed.split()[2].decode() if listed.startswith(_REGULAR) else None)


def contents(file: Committed) -> bytes | None:
    """None if the repository has lost them."""
    return _answer(_nearest_folder(file.path.parent), "cat-file", "blob", str(file.blob))


def _nearest_folder(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if os.path.isdir(place))


def _answer(folder: Path, *args: str) -> bytes | None:
    real = Path(os.path.realpath(folder))
    top = next((place for place in (real, *real.parents) if os.path.exists(place / ".git")), None)
    if not top:
        return None
    environ = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | _SETTINGS
    identity: dict[str, Any] = {}
    try:
        # Git refuses another user's repository, whose config could make it run anything.
        if os.geteuid() == 0 and (owner := top.stat()).st_uid:
            identity = {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []}
            environ["GIT_CONFIG_GLOBAL"] = os.devnull
        printed: bytes = subprocess.check_output(
            [*_GIT, *args], cwd=real, env=environ, stderr=subprocess.DEVNULL, timeout=_SECONDS, **identity
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return printed
