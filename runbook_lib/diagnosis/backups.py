"""The copies of an agent's notes that lie outside OpenClaw: snapshots and git commits."""

import os
import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from runbook_lib.errors import RunbookError
from runbook_lib.files import children
from runbook_lib.gate.phrase import Line
from runbook_lib.git import ask_git
from runbook_lib.openclaw.memory import MAX_NOTE_BYTES, NOTES_FOLDER, ROOT_FILES, is_canary
from runbook_lib.places import local_path, runbook_home

if TYPE_CHECKING:
    from runbook_lib.snapshot import Lookup

_NOTES = (*ROOT_FILES, NOTES_FOLDER)
_SNAPSHOTS_READ = 30
_PATCHES = ("--no-textconv", "--no-ext-diff", "--no-renames", "--no-show-signature", "--no-color", "--relative", "-U0")
_PATCH_LINE = re.compile(
    r"^(?:commit (?P<commit>\w+)|\+\+\+ (?P<name>.*)|@@ \S+ \+(?P<start>\d+).*|\+(?P<text>.*))$", re.M
)


class Backup(NamedTuple):
    time: float  # in seconds
    kind: str


def newest_backup(workspace: Path, backup_dir: str | Path | None) -> Backup | None:
    found = [Backup(taken.created.timestamp(), "snapshot") for taken in islice(_snapshots(workspace, backup_dir), 1)]
    if committed := _log(workspace, "-1", "--no-show-signature", "--format=%ct").strip():
        found.append(Backup(int(committed), "git commit"))
    return max(found, default=None)


def snapshot_lines(workspace: Path, backup_dir: str | Path | None, present: Container[str]) -> list[tuple[str, Line]]:
    """Each line of the latest snapshots' notes, with the file's name. `present` are hashes that need no reading."""
    lines: list[tuple[str, Line]] = []
    places, seen = {os.path.realpath(workspace / name): name for name in _NOTES}, set()
    for taken in islice(_snapshots(workspace, backup_dir), _SNAPSHOTS_READ):
        with suppress(RunbookError):  # a damaged archive is no source
            for place, top in places.items():
                for path, digest in taken.hashes(place).items():
                    if digest in present or digest in seen or not path.endswith(".md") or is_canary(path):
                        continue
                    if (entry := taken.entry(path)) and entry.size <= MAX_NOTE_BYTES:
                        name, text = top + path.removeprefix(place), b"".join(taken.contents(path))
                        where = f"the snapshot of {taken.created.astimezone():%Y-%m-%d}, {name}"
                        numbered = enumerate(text.decode(errors="replace").split("\n"), 1)
                        lines += ((name, Line(where, *pair)) for pair in numbered)
                    seen.add(digest)
    return lines


def committed_lines(workspace: Path, commits: Sequence[str]) -> Iterator[tuple[str, Line]]:
    """Each line that these commits added to a memory file, with the file's name."""
    commit, name, number = "", "", 0
    for match in _PATCH_LINE.finditer(_log(workspace, "--format=commit %h", "--no-prefix", *_PATCHES, *commits)):
        commit, name = match["commit"] or commit, (match["name"] or name).rstrip("\t")
        number = int(match["start"] or number)
        if match["text"] is not None and not is_canary(name):
            yield name, Line(f"git {commit}, {name}", number, match["text"])
            number += 1


def _log(workspace: Path, *options: str) -> str:
    log = ("-c", "core.quotePath=false", "log", *options, "--", *_NOTES)
    return ask_git(workspace, *log).decode(errors="replace") if os.path.isdir(workspace) else ""


def _snapshots(workspace: Path, backup_dir: str | Path | None) -> Iterator["Lookup"]:
    """Those that cover the workspace's notes, newest first. No folder is made for them."""
    folders = {runbook_home() / "snapshots", *([local_path(backup_dir)] if backup_dir else [])}
    if not (paths := [path for folder in folders for path in children(folder)]):
        return
    from runbook_lib.snapshot import Lookup, order_of  # it would slow a check that has no snapshot to read
    from runbook_lib.snapshot.model import SUFFIX

    archives = (path for path in paths if path.name.endswith(SUFFIX) and path.is_file())
    for archive in sorted(archives, key=order_of, reverse=True):
        with suppress(RunbookError):
            if (taken := Lookup(archive)).covers(os.path.realpath(workspace / NOTES_FOLDER)):
                yield taken
