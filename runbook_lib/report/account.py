"""The operator's own words, in one plain file beside the report. The runbook never fills them in."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from runbook_lib.errors import RunbookError
from runbook_lib.files import write_atomically
from runbook_lib.report.document import Task
from runbook_lib.report.words import Verbatim

NOTES_FILE = "notes.txt"
MAX_NOTES_BYTES = 1_000_000


class Topic(NamedTuple):
    title: str
    prompt: str


TOPICS = {
    "trigger": Topic("Trigger", "What set it off, and how did you notice?"),
    "cause": Topic("Cause", "Why could that break this layer? Leave it empty if you do not know."),
    "went_well": Topic("What went well", "What would you do the same way again?"),
    "went_badly": Topic("What went badly", "What was slow, confusing or wrong?"),
    "lucky": Topic("Where we were lucky", "What could have made it much worse?"),
    "action_items": Topic("Action items", "One to a line. Start a line with [x] once it is done."),
}
OTHER = "other"  # whatever stands above the first heading

_INTRODUCTION = "Write under the headings, save as UTF-8, then run `runbook report ID`. This is shared with the report."
_HINTS = {f"({text})" for text in (_INTRODUCTION, *(topic.prompt for topic in TOPICS.values()))}
_HEADINGS = {name: key for key, topic in TOPICS.items() for name in (topic.title.lower(), key.replace("_", " "))}
_NAMES = "|".join(_HEADINGS).replace(" ", "[ \N{NO-BREAK SPACE}]+")
_HEADING = re.compile(rf"\s*#+\s*((?a:{_NAMES}))\b[\s:#]*(.*)", re.IGNORECASE)
_ITEM = re.compile(r"(?:(?:[-*+•]|\d+[.)])(?:\s+|$|(?=\[)))?(?:\[ ?([xX]?) ?\](?!\()\s*)?(.*)")


def start_notes(folder: Path) -> None:
    if not (folder / NOTES_FILE).exists():
        _write(folder, {})


def read_notes(folder: Path) -> dict[str, str]:
    """The topics that have any text."""
    lines: dict[str, list[str]] = {}
    topic = OTHER
    for line in _text_of(folder / NOTES_FILE).splitlines():
        if heading := _HEADING.fullmatch(line):
            topic = _HEADINGS[" ".join(heading[1].lower().split())]
            lines.setdefault(topic, []).extend(filter(None, [heading[2]]))
        elif line.strip() not in _HINTS:
            lines.setdefault(topic, []).append(line[1:] if _is_structure(line) and line[0] == "\\" else line)
    texts = {topic: "\n".join(map(str.rstrip, body)).strip("\n") for topic, body in lines.items()}
    return {topic: text for topic, text in texts.items() if text}


def save_notes(folder: Path, changes: Mapping[str, str]) -> None:
    """Replace the topics given. A blank one changes nothing, so an empty form cannot erase anything."""
    _write(folder, read_notes(folder) | {topic: text for topic, text in changes.items() if text.strip()})


def action_items(text: str) -> list[Task]:
    found = (_ITEM.fullmatch(line.strip()) for line in text.splitlines())
    return [Task(Verbatim(item[2]), done=bool(item[1])) for item in found if item and item[2]]


def _is_structure(line: str) -> bool:
    """Would this line, less its leading backslashes, be taken for one of ours? Then one more protects it."""
    bare = line.lstrip("\\")
    return bool(_HEADING.fullmatch(bare)) or bare.strip() in _HINTS


def _text_of(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_NOTES_BYTES:
            raise _unusable(f"is larger than {MAX_NOTES_BYTES:,} bytes", "Shorten it", path)
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return ""
    except (OSError, UnicodeError):
        raise _unusable("cannot be read as UTF-8 text", "Save it as UTF-8", path) from None


def _unusable(problem: str, remedy: str, path: Path) -> RunbookError:
    message = f"{NOTES_FILE} {problem}, so the report leaves it out. The file is untouched."
    return RunbookError("notes_unusable", message, f"{remedy}, then write the report again.", detail=str(path))


def _write(folder: Path, notes: Mapping[str, str]) -> None:
    def body(topic: str) -> str:
        return "".join(
            f"\\{line}\n" if _is_structure(line) else f"{line}\n" for line in notes.get(topic, "").splitlines()
        )

    parts = [f"({_INTRODUCTION})\n{body(OTHER)}"]
    parts += [f"## {topic.title}\n({topic.prompt})\n{body(key)}" for key, topic in TOPICS.items()]
    data = "\n".join(parts).encode()
    if len(data) > MAX_NOTES_BYTES:
        raise RunbookError("notes_too_long", f"The notes exceed {MAX_NOTES_BYTES:,} bytes.", "Shorten them.")
    write_atomically(folder / NOTES_FILE, data, mode=0o644)
