"""Search: whether it can run, and whether the index agrees with the Markdown."""

import os
import re
from collections.abc import Iterator

from runbook_lib.diagnosis.evidence import Memory, found
from runbook_lib.gate.reasons import Finding
from runbook_lib.openclaw.config import dig
from runbook_lib.openclaw.memory import NOTES_FOLDER, is_blank, is_canary, is_chat_copy
from runbook_lib.openclaw.search import DEFAULT_PROVIDER, built_otherwise, has_only_login, lacks_key, withholds_key

# An edit made during a run of the indexer may be missed by that run.
_INDEXING_SECONDS = 60
_COMMENT = re.compile(r"<!--.*?(-->|$)", re.DOTALL)


def search_findings(memory: Memory) -> Iterator[Finding]:
    install, agent, search = memory.install, memory.agent, memory.search
    if not search.enabled:
        yield memory.found("search_off")
    elif (keyless := lacks_key(install, agent, search)) or _login_fails(memory):
        # As onboarding leaves it, it is no fault until someone saves a note that only search can reach.
        saved = (
            n for n in memory.notes if n.startswith(f"{NOTES_FOLDER}/") and not is_canary(n) and not is_chat_copy(n)
        )
        if search.provider or (cannot_search(memory) and any(saved)):
            yield key_finding(memory, "search_key_missing")
        elif keyless:
            yield key_finding(memory, "search_without_key")


def cannot_search(memory: Memory) -> bool:
    """Whether the lack of a key leaves not even keyword search."""
    needs_key = bool(memory.search.provider) or not memory.install.dialect.keywords_by_default
    return (needs_key and lacks_key(memory.install, memory.agent, memory.search)) or _login_fails(memory)


def _login_fails(memory: Memory) -> bool:
    """OpenClaw takes a login for a key, so it does not turn to keywords. An index that OpenAI built leaves doubt."""
    embedded = memory.index.chunks and dig(memory.index.identity, "provider") == "openai"
    return not embedded and has_only_login(memory.install, memory.agent, memory.search)


def key_finding(memory: Memory, code: str) -> Finding:
    install, agent = memory.install, memory.agent
    provider = memory.search.provider or f"not set, so {DEFAULT_PROVIDER}"
    evidence = [f"{install.dialect.search_key}.provider: {provider}"]
    if withholds_key(install, memory.search):
        evidence.append("remote.baseUrl is not the provider's own address, so it needs a remote.apiKey")
    elif _login_fails(memory):
        evidence.append("The stored OAuth login does not cover embeddings")
    return found(code, agent.role, evidence, agent=agent, paths=[install.config.path])


def index_findings(memory: Memory, *, strict: bool = False) -> Iterator[Finding]:
    """With `strict`, as straight after indexing: no lag is excused, and canaries count."""
    index, agent = memory.index, memory.agent
    if not memory.search.enabled:
        return
    if index.orphaned or any(name not in index.sources and not is_canary(name) for name in index.chunks):
        yield found("index_orphaned", agent.role, agent=agent, paths=[agent.database])
    if index.chunks and built_otherwise(memory.install, agent, memory.search, index.identity):
        built = f"Built with {dig(index.identity, 'provider')} {dig(index.identity, 'model')}"
        wanted = f"The config names {memory.search.provider or DEFAULT_PROVIDER} {memory.search.model}"
        yield found("index_model_changed", agent.role, [built, wanted], agent=agent, paths=[agent.database])

    states: dict[str, list[str]] = {}
    for name, text in memory.notes.items():
        if is_canary(name) and not strict:
            continue
        row = index.sources.get(name)
        if row and row.hash == memory.hashes[name]:
            code = "index_chunks_lost" if _lacks_lines(memory, name, text) else None
        elif strict or _was_passed_by(memory, name):
            code = "index_stale"
        else:
            code = "index_lagging" if index.sources else "index_not_built"
        if code:
            states.setdefault(code, []).append(name)
    yield from (memory.found(code, names) for code, names in states.items())


def _lacks_lines(memory: Memory, name: str, text: str) -> bool:
    chunks = memory.index.chunks.get(name, [])
    if "<!--" in text:  # 2026.9 drops some comments before it counts lines
        return not chunks and not is_blank(_COMMENT.sub("", text))
    lines = text.split("\n")
    covered = {n for chunk in chunks for n in range(max(chunk.first_line, 1), min(chunk.last_line, len(lines)) + 1)}
    return any(n not in covered and not is_blank(line) for n, line in enumerate(lines, 1))


def _was_passed_by(memory: Memory, name: str) -> bool:
    """Whether no edit since the last indexing can explain the difference."""
    row = memory.index.sources.get(name)
    try:
        stat = os.stat(memory.path(name))
    except OSError:
        return False
    if not row:  # a file that is moved in keeps its old modification time
        return max(stat.st_mtime, stat.st_ctime) + _INDEXING_SECONDS < memory.index.updated
    untouched = stat.st_mtime < row.modified + 0.001
    # OpenClaw blanks the hash of a file that it means to index again.
    return bool(row.hash) and (untouched or stat.st_mtime + _INDEXING_SECONDS < memory.index.updated)
