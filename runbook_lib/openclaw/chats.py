"""An agent's chats: rows of its database on 2026.9, files in its sessions folder on 2026.7."""

import io
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import zstandard

from runbook_lib.files import children, is_absent
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.config import dig, strings_in, text_of
from runbook_lib.openclaw.databases import UNREADABLE, json_of, read_only, tables
from runbook_lib.openclaw.install import Install

_FAILURES = (*UNREADABLE, ValueError, TypeError, OverflowError, zstandard.ZstdError)
_SPOKEN = ("message", "custom_message", "compaction", "branch_summary")


class Session(NamedTuple):
    key: str
    id: str
    messages: int  # in its current history: 0 straight after a reset
    updated: datetime


class Mentions(NamedTuple):
    current: list[str]  # the keys of the sessions whose current history holds the phrase
    earlier: list[str]  # transcripts that hold it, by file name or session id


class _Stored(NamedTuple):
    key: str
    id: str
    updated: Any  # in milliseconds
    transcript: str  # its name, as in Mentions.earlier
    events: list[bytes]  # JSON


def sessions_of(install: Install, agent: Agent) -> list[Session] | None:
    """The latest first; None if they cannot be read."""
    try:
        found = [
            Session(key, name, len(_current(events)), datetime.fromtimestamp((updated or 0) / 1000, UTC))
            for key, name, updated, _, events in _stored(install, agent)
        ]
    except _FAILURES:
        return None
    return sorted(found, key=lambda session: session.updated, reverse=True)


def chat_store(install: Install, agent: Agent) -> Path:
    """The database or the folder that holds an agent's chats."""
    return agent.chat_database or agent.store.parent


def events_of(install: Install, agent: Agent, key: str) -> list[Any]:
    """One chat's transcript; nothing if it cannot be read."""
    with suppress(*_FAILURES):
        return [json_of(line) for chat in _stored(install, agent, key) for line in chat.events]
    return []


def mentions(
    install: Install, agent: Agent, holds: Callable[[str], bool], may_hold: Callable[[bytes], bool]
) -> Mentions | None:
    """Where a phrase was said; None if only chats that cannot be read might hold it.

    `may_hold` spares parsing most of the JSON.
    """

    def said(events: Iterable[Any]) -> bool:
        return any(holds(" ".join(strings_in(dig(event, "message.content") or event))) for event in events)

    def ever_said(lines: list[bytes]) -> bool:
        return said(map(json_of, filter(may_hold, lines)))

    found, read, all_read = Mentions([], []), set(), True
    try:
        for session in _stored(install, agent):
            read.add(session.transcript)
            if may_hold(b"".join(session.events)) and ever_said(session.events):
                found.earlier.append(session.transcript)
                if said(_current(session.events)):
                    found.current.append(session.key)
        for name, text in _other_transcripts(install, agent, read):
            if text is None:
                all_read = False
            elif may_hold(text) and ever_said(text.split(b"\n")):
                found.earlier.append(name)
    except _FAILURES:
        return None
    return found if all_read or found.earlier else None


def _current(lines: list[bytes]) -> list[Any]:
    """What the model is still sent: a reset or a compaction drops all before it but the tail that it names."""
    events = [event for event in map(json_of, lines) if isinstance(event, dict)]
    start = 0
    for position, event in enumerate(events):
        if event.get("type") in ("reset", "compaction"):
            kept = event.get("firstKeptEntryId")
            start = next((n for n in range(start, position) if kept and events[n].get("id") == kept), position)
    return [event for event in events[start:] if event.get("type") in _SPOKEN]


def _stored(install: Install, agent: Agent, only: str | None = None) -> Iterator[_Stored]:
    if agent.chat_database and not is_absent(agent.chat_database):
        with read_only(agent.chat_database) as connection:
            if "session_nodes" in tables(connection):
                query = "SELECT session_key, current_session_id, updated_at FROM session_nodes"
                for key, name, updated in connection.execute(query).fetchall():
                    if only in (None, key):
                        yield _Stored(str(key), str(name), updated, str(name), _events(connection, name))
                return
    store = agent.store
    entries = {} if is_absent(store) else json_of(_contents(store))
    if not isinstance(entries, dict):
        raise ValueError("The list of sessions is damaged.")
    for key, entry in entries.items():
        if only not in (None, key):
            continue
        name = text_of(dig(entry, "sessionId"))
        transcript = store.with_name(os.path.basename(text_of(dig(entry, "sessionFile"))) or f"{name}.jsonl")
        lines = _contents(transcript).split(b"\n") if os.path.lexists(transcript) else []
        yield _Stored(key, name, dig(entry, "updatedAt"), transcript.name, lines)


def _events(connection: sqlite3.Connection, session: str) -> list[bytes]:
    query = "SELECT CAST(event_json AS BLOB), event_zstd FROM transcript_events WHERE session_id = ? ORDER BY seq"
    return [plain or _unpack(packed) for plain, packed in connection.execute(query, (session,))]


def _other_transcripts(install: Install, agent: Agent, read: set[str]) -> Iterator[tuple[str, bytes | None]]:
    """Every kept chat but those already `read`. Trajectories are debugging records that quote the prompt."""
    if agent.chat_database and not is_absent(agent.chat_database):
        with read_only(agent.chat_database) as connection:
            if "transcript_events" in tables(connection):
                for (name,) in connection.execute("SELECT DISTINCT session_id FROM transcript_events").fetchall():
                    if str(name) not in read:
                        yield str(name), b"\n".join(_events(connection, name))
    folder = agent.store.parent
    for path in (*children(folder), *children(folder / "cold")):
        if ".jsonl" in path.name and ".trajectory" not in path.name and path.name not in read and path.is_file():
            text = None
            with suppress(OSError, zstandard.ZstdError):
                text = _unpack(path.read_bytes()) if path.suffix == ".zst" else path.read_bytes()
            yield path.name, text


def _contents(path: Path) -> bytes:
    if not path.is_file():
        raise OSError(f"Not a file: {path}")
    return path.read_bytes()


def _unpack(data: bytes) -> bytes:
    return zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data), read_across_frames=True).read()
