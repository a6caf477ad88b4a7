"""The operator's own account, in one plain file beside the report. The runbook never fills it in."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from runbook_lib.errors import RunbookError
from runbook_lib.files import write_atomically
from runbook_lib.report.document import Task
from runbook_lib.report.words import Verbatim

ACCOUNT_FILE = "notes.txt"
MAX_ACCOUNT_BYTES = 1_000_000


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
OTHER = "other"  # whatever stands above the first heading, or under a heading of the operator's own

_INTRODUCTION = (
    "(Write under the headings, save as UTF-8, then run `runbook report {}`. This is shared with the report.)"
)
_HINTS = {*map(_INTRODUCTION.format, ("ID", "FOLDER")), *(f"({topic.prompt})" for topic in TOPICS.values())}
_TITLES = {name: key for key, topic in TOPICS.items() for name in (topic.title.lower(), key.replace("_", " "))}
_HEADING = re.compile(r"\s*#+(?P<title>[^:]*)(?::.*)?")
_OWN_HEADING = re.compile(r"\s*##?\s+\S")  # a deeper one stays under the topic where it stands
# A number may be a year or an amount, so it is never taken for a list's mark unless a box follows it.
_ITEM = re.compile(r"(?:[-*+•](?:\s+|$|(?=\[))|\d+[.)]\s*(?=\[))?(?:\[ ?(?P<done>[xX]?) ?\](?!\()\s*)?(?P<text>.*)")


class _Part(NamedTuple):
    """A heading and what follows it, as they stand in the file."""

    topic: str
    lines: list[str]


def start_account(folder: Path) -> None:
    if not (folder / ACCOUNT_FILE).exists():
        _write(folder, [_INTRODUCTION.format("FOLDER"), "", *(line for key in TOPICS for line in _lines(key, ""))])


def read_account(folder: Path) -> dict[str, str]:
    """The topics that have any text."""
    prose: dict[str, list[str]] = {}
    for topic, lines in _parts(folder):
        if topic != OTHER:
            beside_the_heading = lines[0].partition(":")[2].strip()
            lines = [beside_the_heading, *lines[1:]] if beside_the_heading else lines[1:]
        prose.setdefault(topic, []).extend(_unescaped(line).rstrip() for line in lines if line.strip() not in _HINTS)
    texts = {topic: "\n".join(lines).strip("\n") for topic, lines in prose.items()}
    return {topic: text for topic, text in texts.items() if text}


def save_topic(folder: Path, topic: str, text: str, *, seen: str = "") -> None:
    """Put `text` in the place of `seen`, which is what its author began from. Every other line of the file stays."""
    start_account(folder)
    known = {line.rstrip() for line in (*seen.splitlines(), *text.splitlines())}
    added_meanwhile = [line for line in read_account(folder).get(topic, "").splitlines() if line not in known]
    parts = _parts(folder)
    place = next((place for place, part in enumerate(parts) if part.topic == topic), len(parts))
    others = [part.lines for part in parts if part.topic != topic]
    others.insert(place, _lines(topic, "\n".join([text.rstrip("\n"), *added_meanwhile])))
    _write(folder, (line for lines in others for line in lines))


def action_items(account: Mapping[str, str]) -> list[Task]:
    """One to a line. A subheading is no item, and goes before each of those under it."""
    items, group = [], ""
    for line in map(str.strip, account.get("action_items", "").splitlines()):
        if re.match(r"#+\s", line):
            group = f"{line.lstrip('#').strip().removesuffix(':')}: "
        elif (item := _ITEM.fullmatch(line)) and item["text"]:
            items.append(Task(Verbatim(group + item["text"]), done=bool(item["done"])))
    return items


def _topic_begun_by(line: str) -> str | None:
    if not (heading := _HEADING.fullmatch(line)):
        return None
    title = " ".join(heading["title"].strip("# \t").lower().split())
    return _TITLES.get(title, OTHER if _OWN_HEADING.match(line) else None)


def _parts(folder: Path) -> list[_Part]:
    parts = [_Part(OTHER, [])]
    for line in _text_of(folder / ACCOUNT_FILE).splitlines():
        if topic := _topic_begun_by(line):
            parts.append(_Part(topic, []))
        parts[-1].lines.append(line)
    return parts


def _lines(topic: str, text: str) -> list[str]:
    body = (f"\\{line}" if _is_structure(line) else line for line in text.splitlines())
    return [f"## {TOPICS[topic].title}", f"({TOPICS[topic].prompt})", *body, ""]


def _is_structure(line: str) -> bool:
    """Would this line, less its leading backslashes, be taken for one of ours? Then one more protects it."""
    bare = line.lstrip("\\")
    return bool(_topic_begun_by(bare)) or bare.strip() in _HINTS


def _unescaped(line: str) -> str:
    return line.removeprefix("\\") if _is_structure(line) else line


def _text_of(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_ACCOUNT_BYTES:
            raise _unusable(f"is larger than {MAX_ACCOUNT_BYTES:,} bytes", "Shorten it", path)
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return ""
    except (OSError, UnicodeError):
        text = None
    if text is None or "\0" in text:  # UTF-16 without its mark can pass for UTF-8
        raise _unusable("cannot be read as UTF-8 text", "Save it as UTF-8", path)
    return text


def _unusable(problem: str, remedy: str, path: Path) -> RunbookError:
    message = f"{ACCOUNT_FILE} {problem}, so the report leaves it out. The file is untouched."
    return RunbookError("notes_unusable", message, f"{remedy}, then write the report again.", detail=str(path))


def _write(folder: Path, lines: Iterable[str]) -> None:
    data = "".join(f"{line}\n" for line in lines).encode()
    if len(data) > MAX_ACCOUNT_BYTES:
        raise RunbookError("notes_too_long", f"The account exceeds {MAX_ACCOUNT_BYTES:,} bytes.", "Shorten it.")
    write_atomically(folder / ACCOUNT_FILE, data, mode=0o644)
