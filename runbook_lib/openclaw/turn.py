"""One turn of an agent in a chat of our own: what OpenClaw gave it, and the removal of that chat afterwards."""

import json
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from runbook_lib.errors import RunbookError
from runbook_lib.files import children, write_atomically
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.chats import events_of
from runbook_lib.openclaw.config import dig, text_of
from runbook_lib.openclaw.databases import delete_rows, json_of, rows
from runbook_lib.openclaw.gateway import gateway_runs, writers
from runbook_lib.openclaw.host import CommandTimeoutError, Output
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import read_text

_TURN_SECONDS = 180
_CALL_MILLISECONDS = "120000"
_SEARCH_TOOL = "memory_search"
_OPENING = "This is an automatic check. Write no file, and save nothing to memory."
# A search answers from the index as it is, and only then brings that up to date.
_TASK = (
    f"Call {_SEARCH_TOOL} with each query below, exactly as it is written. If the results lack the query's words, the"
    " index is catching up: repeat that search, four times at most. Then reply with the lines that matched."
)


class Hit(NamedTuple):
    path: str  # from the workspace
    snippet: str  # may be only the start of the lines
    first_line: int
    last_line: int


class Search(NamedTuple):
    hits: list[Hit]
    error: str = ""  # private, and empty unless the search itself failed


class Turn(NamedTuple):
    error: str  # private, and empty if the model took its turn
    prompt: dict[str, int] | None = None  # characters given, by file name; None if OpenClaw cannot tell
    searches: Sequence[Search] | None = None  # as the transcript has them; None if another program ran the tools
    reply: str = ""


def search(install: Install, agent: str, query: str) -> Search:
    """Without a model. It builds an index that is missing, which may take long."""
    seconds = install.host.time_limit("memory index")
    output = install.run("memory", "search", f"--query={query}", "--agent", agent, "--json", seconds=seconds)
    _release_locks(install)
    if output.code or not isinstance(dig(output.json, "results"), list):
        return Search([], _complaint(output))
    return _search_result(output.json)


def take_turn(install: Install, agent: Agent, chat_prefix: str, queries: Sequence[str]) -> Turn:
    """In a new chat, which stays until `remove_chats` is called with the same prefix."""
    chat = chat_prefix + secrets.token_hex(2)
    key = _key(agent, chat)
    task = [_TASK, *(f"SEARCH {json.dumps(query, ensure_ascii=False)}" for query in queries)]
    try:
        output = install.run(
            "agent",
            *([] if gateway_runs(install) else ["--local"]),
            *("--agent", agent.id, "--session-key", key, "--session-id", chat),
            *("--timeout", str(_TURN_SECONDS), "--json"),
            *("--message", "\n".join([_OPENING, *(task if queries else ["Reply with OK."])])),
            env=_own_gateway(install),
        )
    except CommandTimeoutError as error:
        return Turn(error.message)
    finally:
        _release_locks(install)
    meta = dig(output.json, "meta") or dig(output.json, "result.meta")
    # 2026.7 quietly runs the turn by itself when the gateway does not answer.
    if output.code or not isinstance(meta, dict) or meta.get("fallbackFrom") or meta.get("error"):
        return Turn(_complaint(output))
    reply = text_of(meta.get("finalAssistantVisibleText"))
    # Codex and the command-line backends build their own prompt, and keep their own transcript.
    if dig(meta, "agentMeta.agentHarnessId") != "openclaw":
        return Turn("", reply=reply)
    files = dig(meta, "systemPromptReport.injectedWorkspaceFiles")
    return Turn("", _given(files), list(_searches(events_of(install, agent, key))), reply)


def remove_chats(install: Install, agent: Agent, chat_prefix: str) -> bool:
    """Every chat of ours, with its transcript, trajectory and archive. Returns whether none is listed any more."""
    if gateway_runs(install):  # it holds the list of chats in memory
        for key in _listed(agent, chat_prefix):
            params = json.dumps({"key": key, "deleteTranscript": True, "emitLifecycleHooks": False})
            with suppress(RunbookError):
                install.run(
                    *("gateway", "call", "sessions.delete", "--params", params),
                    *("--json", "--timeout", _CALL_MILLISECONDS),
                    env=_own_gateway(install),
                )
    else:
        _unlist(agent, chat_prefix)
    if _listed(agent, chat_prefix):
        return False
    # A gateway lists each turn as a task, with its message.
    delete_rows(install.database, {"task_runs": "owner_key GLOB :ours"}, ours=f"{_key(agent, chat_prefix)}*")
    if agent.chat_database:
        tables = "session_transcript_archives", "session_transcript_fts_rows"
        delete_rows(agent.chat_database, dict.fromkeys(tables, "session_id GLOB :ours"), ours=f"{chat_prefix}*")
    for path in children(agent.store.parent):
        if path.name.startswith(chat_prefix):
            path.unlink(missing_ok=True)
    return True


def remove_queries(install: Install, queries: Collection[str], since: datetime) -> None:
    """From the log of recalls, in which 2026.9 notes every search."""
    ours = (
        "plugin_id = 'memory-core' AND namespace = 'memory-host.events' AND created_at >= :since"
        " AND json_extract(value_json, '$.event.query') IN (SELECT trim(value) FROM json_each(:queries))"
    )
    milliseconds = int(since.timestamp() * 1000)
    delete_rows(install.database, {"plugin_state_entries": ours}, since=milliseconds, queries=json.dumps([*queries]))
    _release_locks(install)


def _key(agent: Agent, chat: str) -> str:
    return f"agent:{agent.id}:{chat}"


def _own_gateway(install: Install) -> dict[str, str]:
    """The port that it really has. A blank address, unlike none, is not filled in from a .env file."""
    environ = {"OPENCLAW_GATEWAY_URL": ""}
    if port := next((one.port for one in writers(install) if one.is_gateway), None):
        environ["OPENCLAW_GATEWAY_PORT"] = str(port)
    return environ


def _release_locks(install: Install) -> None:
    """2026.9 may exit while it notes a recall. The lock that it then leaves would stop all indexing for a minute."""
    locks = "plugin_id = 'memory-core' AND namespace = 'short-term-locks'"
    owner = "json_extract(value_json, '$.owner')"
    for holder in rows(install.database, f"SELECT {owner} FROM plugin_state_entries WHERE {locks}"):
        pid = str(holder).partition(":")[0]
        if pid.isdecimal() and not install.host.has_process(int(pid)):
            delete_rows(install.database, {"plugin_state_entries": f"{locks} AND {owner} = :holder"}, holder=holder)


def _complaint(output: Output) -> str:
    return output.complaint or f"Exit code {output.code}"


def _given(files: Any) -> dict[str, int] | None:
    if not isinstance(files, list):
        return None
    given: dict[str, int] = {}
    for file in files:
        if not dig(file, "missing"):  # the workspace's own files come first
            given.setdefault(text_of(dig(file, "name")), dig(file, "injectedChars") or 0)
    return given


def _searches(events: list[Any]) -> Iterator[Search]:
    """2026.9 stores a tool that was reached through its dispatcher as a message of its own kind."""
    for message in (dig(event, "message") for event in events):
        if dig(message, "role") == "toolResult" and dig(message, "toolName") == _SEARCH_TOOL:
            result = message
        elif dig(message, "role") == "custom" and dig(message, "details.toolName") == _SEARCH_TOOL:
            result = dig(message, "details.result")
        else:
            continue
        text = "".join(text_of(dig(part, "text")) for part in dig(result, "content") or ())
        yield _search_result(json_of(text) or dig(result, "details") or {"error": text})


def _search_result(answer: Any) -> Search:
    hits = [
        Hit(str(dig(hit, "path")), str(dig(hit, "snippet")), dig(hit, "startLine") or 0, dig(hit, "endLine") or 0)
        for hit in dig(answer, "results") or ()
    ]
    return Search(hits, text_of(dig(answer, "error")))


def _listed(agent: Agent, chat_prefix: str) -> list[str]:
    if agent.chat_database:
        keys = rows(agent.chat_database, "SELECT session_key FROM session_nodes")
    else:
        keys = json_of(read_text(agent.store)) or []
    return [key for key in keys if str(key).startswith(_key(agent, chat_prefix))]


def _unlist(agent: Agent, chat_prefix: str) -> None:
    """OpenClaw's own command for this needs a gateway."""
    ours = _listed(agent, chat_prefix)
    if ours and agent.chat_database:
        pattern = f"{_key(agent, chat_prefix)}*"
        delete_rows(agent.chat_database, {"session_nodes": "session_key GLOB :ours"}, ours=pattern)
    elif ours:
        others = {key: entry for key, entry in json.loads(agent.store.read_bytes()).items() if key not in ours}
        write_atomically(agent.store, json.dumps(others, indent=2).encode())
