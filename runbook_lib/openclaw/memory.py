"""Which files of a workspace are its durable memory, which of them OpenClaw indexes, and which it skips."""

import hashlib
import os
import re
from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from runbook_lib.files import children

ROOT_FILES = ("MEMORY.md", "memory.md", "USER.md")
NOTES_FOLDER = "memory"
# Our own short-lived files. They are never memory, even while the index still lists one.
CANARY_PREFIX = "runbook-canary-"
# A diagnosis holds the notes in memory, so it leaves out a file that is larger than this, and says so.
MAX_NOTE_BYTES = 16 * 2**20

# What OpenClaw puts into a workspace by itself when an agent takes a turn.
SEEDED = (
    *("AGENTS.md", "SOUL.md", "TOOLS.md", "IDENTITY.md", "USER.md", "HEARTBEAT.md", "BOOTSTRAP.md"),
    *(".git", ".openclaw", "openclaw-workspace-state.json", f"{NOTES_FOLDER}/.dreams"),
)

_TEMPLATE_FOLDERS = ("docs/reference/templates", "src/agents/templates")
_SET_ASIDE = re.compile(r"\.openclaw-repair$")
_HIDDEN = re.compile(r"\.")  # such folders hold the working files of OpenClaw and of editors
_MEANT_AS_NOTE = re.compile(r".*\.(md|markdown|mdown|txt)|\d{4}-\d\d-\d\d", re.IGNORECASE)
_ENDINGS = re.compile(r"(\.(md|markdown|mdown|txt))+$", re.IGNORECASE)
_MEANT_AS_ROOT_FILE = re.compile(r"(memory|user|\d{4}-\d\d-\d\d)(\.(md|markdown|txt)){1,2}", re.IGNORECASE)


def is_canary(path: str | Path) -> bool:
    return os.path.basename(path).startswith(CANARY_PREFIX)


def is_memory_file(name: str) -> bool:
    """By its path from the workspace."""
    return name in ROOT_FILES or (name.startswith(f"{NOTES_FOLDER}/") and name.endswith(".md"))


def is_chat_copy(path: str | Path) -> bool:
    """Whether a note is named as those that OpenClaw's hook writes when a chat is reset."""
    return bool(re.fullmatch(r"\d{4}-\d\d-\d\d-\d{4}(-\d+)?\.md", os.path.basename(path)))


def memory_files(workspace: Path) -> list[Path]:
    """USER.md, MEMORY.md and the Markdown under memory/, links included."""
    present = [path.name for path in children(workspace)]
    found = [workspace / name for name in ROOT_FILES if name in present]
    for folder, names in walk(workspace / NOTES_FOLDER):
        found += [Path(folder, name) for name in names if name.endswith(".md") and not is_canary(name)]
    return [path for path in found if os.path.isfile(path)]


def read_text(path: str | Path) -> str | None:
    """A regular file as OpenClaw decodes it, BOM and line ends kept; None if it cannot be read."""
    try:
        if not os.path.isfile(path):
            return None
        with open(path, "rb", buffering=0) as stream:
            return stream.read().decode(errors="replace")
    except OSError:
        return None


def is_oversized(path: str | Path) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > MAX_NOTE_BYTES


def read_note(path: str | Path) -> str | None:
    """As `read_text`, and None for a file that is too large to examine."""
    return None if is_oversized(path) else read_text(path)


def hash_of(text: str) -> str:
    """The hash under which the index lists a file."""
    return hashlib.sha256(text.encode()).hexdigest()


def is_blank(text: str) -> bool:
    return not text.lstrip("\ufeff").strip()


def template_lines(program: Path, name: str) -> set[str]:
    """The lines of a workspace file that nobody wrote, stripped; none if the package has no such template."""
    texts = (read_text(program.resolve().parent / folder / name) or "" for folder in _TEMPLATE_FOLDERS)
    return {line.strip() for text in texts for line in text.splitlines()}


def indexable_files(workspace: Path, names: Collection[str], extra: Iterable[Path]) -> list[str]:
    """The files that OpenClaw indexes, our canaries included. It follows no link."""
    roots = [path for path in children(workspace) if path.name in names and not os.path.isdir(path)]
    found: dict[tuple[object, str], str] = {}
    for root in (*roots, workspace / NOTES_FOLDER, *extra):
        if os.path.islink(root):
            continue
        below = walk(root, skip=_SET_ASIDE) if os.path.isdir(root) else [(str(root.parent), [root.name])]
        for folder, names_there in below:
            real = _identity(folder)
            for name in names_there:
                path = os.path.join(folder, name)
                if name.endswith(".md") and not os.path.islink(path) and os.path.isfile(path):
                    found.setdefault((real, name), path)
    legacy = str(workspace / "memory.md")
    return [path for path in found.values() if path != legacy]


def proper_name(workspace: Path, name: str, taken: Container[Path] = ()) -> str | None:
    """A free name under which OpenClaw would read a misnamed note. None if a new name would not help."""
    path, (top, *below) = workspace / name, Path(name).parts or ("",)
    is_plain = path.is_file() and os.path.realpath(path) == os.path.join(os.path.realpath(workspace), name)
    if not is_plain or name in ("MEMORY.md", "USER.md") or (top == NOTES_FOLDER and name.endswith(".md")):
        return None
    stem = _ENDINGS.sub("", "/".join(below) or top)
    root = [f"{stem.upper()}.md"] if not below and stem.upper() in ("MEMORY", "USER") else []
    names = chain(root, [f"{NOTES_FOLDER}/{stem}.md"], (f"{NOTES_FOLDER}/{stem}-{number}.md" for number in count(2)))

    def is_free(new: Path) -> bool:
        """Where the disk ignores case, the file itself may stand under its new name."""
        return new not in taken and (
            not os.path.lexists(new) or (new.exists() and new.samefile(path) and not new.is_symlink())
        )

    return next(new for new in names if is_free(workspace / new))


def meant_as_memory(workspace: Path) -> list[str]:
    """The files that their owner would take for memory, by name and place, whether or not OpenClaw does."""
    top = children(workspace)
    found = [str(path) for path in top if _MEANT_AS_ROOT_FILE.fullmatch(path.name)]
    roots = [path for path in top if path.name.lower() in (NOTES_FOLDER, "memories")]
    for folder, names in walk(*roots, skip=_HIDDEN, follow_links=True):
        found += [f"{folder}/{name}" for name in names if _MEANT_AS_NOTE.fullmatch(name) and not _HIDDEN.match(name)]
    return [path for path in found if not is_canary(path)]


def walk(
    *roots: Path, skip: re.Pattern[str] | None = None, follow_links: bool = False
) -> Iterator[tuple[str, list[str]]]:
    """Each folder once, with the names of its files. Unlike `os.walk`, it copes with any depth and with loops."""
    pending, seen = [str(root) for root in reversed(roots)], set()
    while pending:
        folder = pending.pop()
        if (identity := _identity(folder)) in seen:
            continue
        seen.add(identity)
        names, below = [], []
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                if not is_folder:
                    names.append(entry.name)
                elif (follow_links or not entry.is_symlink()) and not (skip and skip.match(entry.name)):
                    below.append(entry.path)
        pending += reversed(below)
        yield folder, names


def _identity(folder: str) -> tuple[int, int] | None:
    try:
        stat = os.stat(folder)
    except (OSError, ValueError):
        return None
    return stat.st_dev, stat.st_ino
