"""An agent's chats: rows of a database on 2026.9, files beside a list of sessions on 2026.7."""

import io
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import zstandard

from runbook_lib.files import children, is_absent
from runbook_lib.gate.phrase import Line, Phrase
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.config import dig, strings_in, text_of
from runbook_lib.openclaw.databases import UNREADABLE, json_of, read_only, tables
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.policy import agent_in

_FAILURES = (*UNREADABLE, ValueError, TypeError, OverflowError, zstandard.ZstdError)
_SPOKEN = ("message", "custom_message", "compaction", "branch_summary")
_MESSAGES_PER_WORD = 100
_RECENT_EVENTS, _RECENT_BYTES = 100, 2**18


class Entry(NamedTuple):
    """A chat in OpenClaw's list."""

    key: str
    id: str
    updated: float  # in seconds
    data: Any
    file: Path | None  # its transcript, unless that is in the database

    @property
    def transcript(self) -> str:
        return self.file.name if self.file else self.id


class Session(NamedTuple):
    key: str
    id: str
    messages: int  # in its current history: 0 straight after a reset
    updated: datetime


class Mentions(NamedTuple):
    current: list[str]  # the keys of the sessions whose current history holds the phrase
    earlier: list[str]  # transcripts that hold it, by file name or session id
    lines: list[Line]  # the first in each of them
    with_words: list[Line]  # of the latest messages that hold one of the words that were asked for


class FailedSearch(NamedTuple):
    time: float  # in seconds
    error: str


def entries_of(agent: Agent) -> list[Entry] | None:
    """The latest first; None if they cannot be read."""
    try:
        return _entries(agent)
    except _FAILURES:
        return None


def sessions_of(install: Install, agent: Agent) -> list[Session] | None:
    """The latest first; None if they cannot be read."""
    try:
        return [
            Session(entry.key, entry.id, len(_spoken(lines)), datetime.fromtimestamp(entry.updated, UTC))
            for entry, lines in _with_events(agent, _entries(agent))
        ]
    except _FAILURES:
        return None


def chat_store(install: Install, agent: Agent) -> Path:
    """The database or the folder that holds an agent's chats."""
    return agent.chat_database or agent.store.parent


def events_of(install: Install, agent: Agent, key: str) -> list[Any]:
    """One chat's transcript; nothing if it cannot be read."""
    with suppress(*_FAILURES):
        for _, lines in _with_events(agent, [entry for entry in _entries(agent) if entry.key == key]):
            return list(map(json_of, lines))
    return []


def skips_prompt_files(install: Install, agent: Agent, key: str) -> bool:
    """Whether `continuation-skip` takes this chat to have had the workspace's files."""
    for event in reversed(events_of(install, agent, key)):
        if dig(event, "type") in ("reset", "compaction"):
            break
        if dig(event, "customType") == "openclaw:bootstrap-context:full":
            return True
    return False


def failed_search(agent: Agent, entry: Entry) -> FailedSearch | None:
    """What OpenClaw answered, if the last search near the end of this chat was unavailable."""
    with suppress(*_FAILURES):
        for line in reversed(_recent(agent, entry)):
            message = dig(json_of(line), "message") if b"memory_search" in line else None
            if dig(message, "role") == "toolResult":
                result = dig(message, "details.result.details") or dig(message, "details")
                if dig(result, "results") is None:
                    continue
                error = "" if dig(result, "timedOut") else text_of(dig(result, "error"))
                return FailedSearch(dig(message, "timestamp") / 1000, error) if error else None
    return None


def mentions(agent: Agent, phrase: Phrase, words: Sequence[bytes] = ()) -> Mentions | None:
    """Where a phrase or any of these lower-case words was said; None if only unreadable chats might hold the phrase."""
    found, all_read, left = Mentions([], [], [], []), True, dict.fromkeys(words, _MESSAGES_PER_WORD)
    try:
        for name, key, text in _transcripts(agent):
            all_read, lower = all_read and text is not None, (text or b"").lower()
            wanted = [word for word in words if left[word] > 0 and word in lower]
            may_hold = phrase.may_be_in(lower, is_lower=True)
            lines = text.split(b"\n") if text and (may_hold or wanted) else []
            found.with_words.extend(_lines_with(f"chat {key or name}", lines, wanted, left) if wanted else ())
            numbered = enumerate(lines if may_hold else (), 1)
            texts = ((number, _text(json_of(line))) for number, line in numbered if phrase.may_be_in(line))
            if first := next(((number, said) for number, said in texts if phrase.is_in(said)), None):
                is_current = key and any(phrase.is_in(_text(event)) for event in _spoken(lines))
                place = f"chat {key or name}" if is_current else f"earlier in chat {key or name}"
                found.earlier.append(name)
                found.lines.append(Line(place, first[0], phrase.lines_in(place, first[1])[0].text))
                if key and is_current:
                    found.current.append(key)
    except _FAILURES:
        return None
    return found if all_read or found.earlier else None


def _lines_with(place: str, lines: list[bytes], words: list[bytes], left: dict[bytes, int]) -> Iterator[Line]:
    """`left` counts down the messages that each word may still bring."""
    for number, line in enumerate(lines, 1):
        if held := [word for word in words if left[word] > 0 and word in line.lower()]:
            left |= {word: left[word] - 1 for word in held}
            if dig(event := json_of(line), "message.role") in ("user", "assistant"):
                yield from (Line(place, number, said) for said in _text(event).splitlines())


def _text(event: Any) -> str:
    content = dig(event, "message.content") or dig(event, "summary") or event
    parts = content if isinstance(content, list) else [content]
    return "\n".join(text for part in parts for text in strings_in(dig(part, "text") or part))


def _spoken(lines: list[bytes]) -> list[Any]:
    """What the model is still sent: a reset or a compaction drops all before it but the tail that it names."""
    events = [event for event in map(json_of, lines) if isinstance(event, dict)]
    start = 0
    for position, event in enumerate(events):
        if event.get("type") in ("reset", "compaction"):
            kept = event.get("firstKeptEntryId")
            start = next((n for n in range(start, position) if kept and events[n].get("id") == kept), position)
    return [event for event in events[start:] if event.get("type") in _SPOKEN]


def _entries(agent: Agent) -> list[Entry]:
    entries = _entries_in_database(agent)
    if entries is None:
        listed = {} if is_absent(agent.store) else json_of(_contents(agent.store))
        if not isinstance(listed, dict):
            raise ValueError("The list of sessions is damaged.")
        entries = []
        for key, data in listed.items():
            name = text_of(dig(data, "sessionId"))
            file = agent.store.with_name(os.path.basename(text_of(dig(data, "sessionFile"))) or f"{name}.jsonl")
            entries.append(Entry(key, name, (dig(data, "updatedAt") or 0) / 1000, data, file))
    # Several agents can share a store.
    own = (entry for entry in entries if agent_in(entry.key) in (None, agent.id))
    return sorted(own, key=lambda entry: -entry.updated)


def _entries_in_database(agent: Agent) -> list[Entry] | None:
    if not agent.chat_database or is_absent(agent.chat_database):
        return None
    with read_only(agent.chat_database) as connection:
        if "session_nodes" not in tables(connection):
            return None
        found = connection.execute("SELECT session_key, current_session_id, updated_at, entry_json FROM session_nodes")
        return [Entry(str(key), str(name), (time or 0) / 1000, json_of(data), None) for key, name, time, data in found]


def _with_events(agent: Agent, entries: Sequence[Entry]) -> Iterator[tuple[Entry, list[bytes]]]:
    if agent.chat_database and not all(entry.file for entry in entries):
        with read_only(agent.chat_database) as connection:
            yield from ((entry, _events(connection, entry.id)) for entry in entries)
        return
    for entry in entries:
        yield entry, _contents(entry.file).split(b"\n") if entry.file and os.path.lexists(entry.file) else []


def _recent(agent: Agent, entry: Entry) -> list[bytes]:
    if entry.file and entry.file.is_file():
        with entry.file.open("rb") as stream:
            stream.seek(max(0, entry.file.stat().st_size - _RECENT_BYTES))
            return stream.read().split(b"\n")
    if not agent.chat_database:
        return []
    with read_only(agent.chat_database) as connection:
        return _events(connection, entry.id, _RECENT_EVENTS)


def _events(connection: sqlite3.Connection, session: str, last: int = -1) -> list[bytes]:
    query = "SELECT CAST(event_json AS BLOB), event_zstd FROM transcript_events WHERE session_id = ?"
    found = connection.execute(f"{query} ORDER BY seq DESC LIMIT ?", (session, last)).fetchall()
    return [plain or _unpack(packed) for plain, packed in reversed(found)]


def _transcripts(agent: Agent) -> Iterator[tuple[str, str | None, bytes | None]]:
    """Every kept chat, one at a time: its name, its key if it is still listed, and its text if that can be read."""
    entries = _entries(agent)
    for entry, lines in _with_events(agent, entries):
        yield entry.transcript, entry.key, b"\n".join(lines)
    listed = {entry.transcript for entry in entries}
    if agent.chat_database and not is_absent(agent.chat_database):
        with read_only(agent.chat_database) as connection:
            query = "SELECT DISTINCT session_id FROM transcript_events"
            for (name,) in connection.execute(query).fetchall() if "transcript_events" in tables(connection) else ():
                if str(name) not in listed:
                    yield str(name), None, b"\n".join(_events(connection, name))
    for path in _transcript_files(agent.store.parent):
        if path.name not in listed:
            text = None
            with suppress(OSError, zstandard.ZstdError):
                text = _unpack(path.read_bytes()) if path.suffix == ".zst" else path.read_bytes()
            yield path.name, None, text


def _transcript_files(folder: Path) -> Iterable[Path]:
    """Trajectories are debugging records that quote the prompt."""
    paths = (*children(folder), *children(folder / "cold"))
    return (path for path in paths if ".jsonl" in path.name and ".trajectory" not in path.name and path.is_file())


def _contents(path: Path) -> bytes:
    if not path.is_file():
        raise OSError(f"Not a file: {path}")
    return path.read_bytes()


def _unpack(data: bytes) -> bytes:
    return zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data), read_across_frames=True).read()
