"""Why healthy files do not reach the agent: what it is not given, cannot search or cannot save."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from runbook_lib.diagnosis.evidence import Memory, found
from runbook_lib.gate.reasons import Finding
from runbook_lib.openclaw.config import dig
from runbook_lib.openclaw.indexing import embedding_errors
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import NOTES_FOLDER, hash_of, is_blank, is_canary, is_chat_copy
from runbook_lib.openclaw.search import DEFAULT_PROVIDER, has_only_login, lacks_key, search_of, withholds_key

_LOADED_MEMORY = ("MEMORY.md", "USER.md")
_REFUSAL = re.compile(r"(?<![\w.:])40[13]\b|unauthori[sz]ed|api[ _]?key", re.IGNORECASE)


def reach_findings(memory: Memory) -> Iterator[Finding]:
    """Text that is safe on disk, and that the agent is not given."""
    if skipped := dict(_skipped(memory)):
        yield memory.found("memory_file_skipped", skipped, [f"{memory.path(n)}: {why}" for n, why in skipped.items()])
    if memory.oversized:
        yield memory.found("memory_file_too_large", memory.oversized)
    loaded = {name: memory.prompt[name] for name in _LOADED_MEMORY if name in memory.prompt}
    for name, file in loaded.items():
        if file.cut:
            lines = (memory.indexable.get(name) or memory.others.get(name) or "").rstrip().count("\n") + 1
            unseen = f"lines {file.head.count(chr(10)) + 1} to {lines - file.tail.count(chr(10))} are left out"
            evidence = f"{memory.path(name)}: {file.length:,} characters where {file.allowance:,} fit; {unseen}"
            yield memory.found("memory_over_allowance", [name], [evidence], amount=file.length - file.allowance)
    if empty := [name for name, file in loaded.items() if not file.length and name not in memory.index.chunks]:
        yield memory.found("memory_file_empty", empty)


def _skipped(memory: Memory) -> Iterator[tuple[str, str]]:
    indexed = set(memory.hashes.values())
    for name, text in memory.others.items():
        path, loaded = Path(memory.path(name)), memory.prompt.get(name)
        if text is None:
            yield name, "cannot be read"
        elif is_blank(text) or hash_of(text) in indexed or (name == "USER.md" and not (loaded and loaded.refused)):
            continue
        elif os.path.realpath(path) != os.path.join(os.path.realpath(memory.agent.workspace), name):
            yield name, "reached through a link, which OpenClaw does not follow"
        elif not (loaded and loaded.refused):
            yield name, "not a name that OpenClaw reads"
    for name, text in (memory.indexable | memory.others).items():
        if text and "\0" in text[:100] and text.strip("\0"):
            yield name, "not UTF-8 text"
    for name in _LOADED_MEMORY:
        if name in memory.prompt and memory.prompt[name].refused:
            yield name, "a symbolic or hard link, which OpenClaw does not load"
    notes = memory.path(NOTES_FOLDER)
    if os.path.lexists(notes) and not (os.path.isdir(notes) and os.access(notes, os.R_OK | os.X_OK)):
        yield NOTES_FOLDER, "not a folder that can be read"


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
    search = memory.search
    return (search.needs_provider and lacks_key(memory.install, memory.agent, search)) or _login_fails(memory)


def _login_fails(memory: Memory) -> bool:
    """OpenClaw takes a login for a key, so it does not turn to keywords. An index that OpenAI built leaves doubt."""
    embedded = memory.index.chunks and dig(memory.index.identity, "provider") == "openai"
    return not embedded and has_only_login(memory.install, memory.agent, memory.search)


def key_finding(memory: Memory, code: str) -> Finding:
    install, agent = memory.install, memory.agent
    provider = memory.search.provider or f"not set, so {DEFAULT_PROVIDER}"
    evidence = [f"{memory.search.section}.provider: {provider}"]
    if withholds_key(install, memory.search):
        evidence.append("remote.baseUrl is not the provider's own address, so it needs a remote.apiKey")
    elif _login_fails(memory):
        evidence.append("The stored OAuth login does not cover embeddings")
    return found(code, agent.role, evidence, agent=agent, paths=[install.config.path])


def provider_findings(install: Install) -> list[Finding]:
    """Have OpenClaw embed one word for each agent that has a provider and a key; for no other is it started.

    It may write to the databases, so the opening snapshot comes first.
    """
    findings = []
    for agent in install.agents:
        search = search_of(install, agent)
        if not search.enabled or search.provider == "none" or lacks_key(install, agent, search):
            continue
        for error in embedding_errors(install, agent.id):
            code = "search_key_rejected" if _REFUSAL.search(error) else "search_provider_silent"
            findings.append(found(code, agent.role, [error], agent=agent, paths=[install.config.path]))
    return findings
