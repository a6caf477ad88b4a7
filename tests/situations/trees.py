"""A situation is a tree written as a table, and an independent way to look at it again."""

import hashlib
import io
import json
import os
import sqlite3
import stat
import tarfile
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

ROOT = "/ROOT"  # stands for the throwaway folder in texts, variables and recordings
UNDONE = "undone"
MIDDLE = "config+creds+sessions"
LAYER_FOR_SCOPE = {"config": "config", MIDDLE: "credentials", "full": "state"}
_LONG_AGO_NS = 1_767_225_600_123_456_789


@dataclass(frozen=True)
class Situation:
    about: str
    tree: dict  # by relative path: text, bytes, None for any text of its own, or a function that makes the entry
    ends: str | tuple[str, str] = UNDONE  # or the reason that closes the gate; a pair is (2026.9, 2026.7)
    scope: str = "full"
    home: str = "."
    cwd: str = "."
    env: dict = field(default_factory=dict)
    profile: str | None = None
    modes: dict = field(default_factory=dict)
    kept: tuple[str, ...] = ()  # must still be there after the reset, like every MEMORY.md
    program: str | None = None  # a link to the CLI is made here, and used
    linux_only: bool = False

    def ending(self, version):
        return self.ends if isinstance(self.ends, str) else self.ends[version.startswith("2026.7")]

    def build(self, root):
        for name, node in self.tree.items():
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if callable(node):
                node(path, root)
            elif isinstance(node, bytes):
                path.write_bytes(node)
            else:
                text = json.dumps({"file": name}) + "\n" if node is None else node.replace(ROOT, str(root))
                path.write_bytes(text.encode())
        (root / self.cwd).mkdir(parents=True, exist_ok=True)
        for number, path in enumerate(root.rglob("*")):
            os.utime(path, ns=(_LONG_AGO_NS + number * 10**9,) * 2, follow_symlinks=False)
        for name, mode in self.modes.items():
            (root / name).chmod(mode)


def link(target):
    return lambda path, root: path.symlink_to(root / target)


def hard_link(target):
    return lambda path, root: path.hardlink_to(root / target)


def node(mode):
    return lambda path, _: os.mknod(path, mode)


def archive(path, _):
    with tarfile.open(path, "w:gz") as tar:
        member = tarfile.TarInfo("workspace/MEMORY.md")
        member.size = 4
        tar.addfile(member, io.BytesIO(b"old\n"))


def crashed_database(path, _):
    """Its only row is in the WAL."""
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        for statement in ("PRAGMA journal_mode=WAL", "CREATE TABLE notes(text)", "INSERT INTO notes VALUES ('x')"):
            database.execute(statement)
        at_the_crash = {part: part.read_bytes() for part in (path, Path(f"{path}-wal"))}
    for part, data in at_the_crash.items():
        part.write_bytes(data)


class Seen(NamedTuple):
    mode: str  # as `ls -l` shows it
    content: str  # a file's SHA-256, or where a link points
    first_name: str  # of a hard-linked file
    mtime_ns: int


def picture(root):
    """All that undo must give back, by relative path. It shares no code with the product."""
    seen, inodes = {}, {}
    for folder, folders, files in os.walk(root):
        folders.sort()
        for path in (Path(folder, name) for name in sorted(folders + files)):
            status, name, content, first = path.lstat(), str(path.relative_to(root)), "", ""
            if stat.S_ISLNK(status.st_mode):
                content = os.readlink(path)
            elif stat.S_ISREG(status.st_mode):
                content, first = _hash(path, status.st_mode), inodes.setdefault(status.st_ino, name)
            seen[name] = Seen(stat.filemode(status.st_mode), content, first, status.st_mtime_ns)
    return seen


def differences(before, after):
    return sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))


def _hash(path, mode):
    if os.access(path, os.R_OK):
        return hashlib.sha256(path.read_bytes()).hexdigest()
    path.chmod(0o400)
    try:
        return _hash(path, mode)
    finally:
        path.chmod(stat.S_IMODE(mode))
