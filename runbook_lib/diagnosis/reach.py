"""Why healthy files do not reach the agent: what it is not given, cannot search or cannot save."""

import os
import pwd
import re
import shlex
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from runbook_lib.diagnosis.damage import pause_findings
from runbook_lib.diagnosis.evidence import Memory
from runbook_lib.gate.phrase import UNSPACED
from runbook_lib.gate.reasons import Finding
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.chats import failed_search
from runbook_lib.openclaw.config import dig
from runbook_lib.openclaw.indexing import embedding_errors
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import NOTES_FOLDER, hash_of, is_blank, is_canary, is_chat_copy, proper_name, walk
from runbook_lib.openclaw.policy import Obstacle, save_obstacles
from runbook_lib.openclaw.prompt import MEMORY_FILES, binding_limit, config_changed, guards_trust
from runbook_lib.openclaw.search import (
    DEFAULT_PROVIDER,
    has_only_login,
    lacks_key,
    missing_runtime,
    search_of,
    search_setting,
    withholds_key,
)
from runbook_lib.openclaw.trust import provenance_of

_RENAMES = "`runbook run` gives them names that OpenClaw reads, where the name is all that is wrong."
_QUOTA = re.compile(r"quota|credit balance", re.IGNORECASE)
_UNSPACED_RUN = re.compile(f"[{UNSPACED}]{{4}}")
_REFUSAL = re.compile(r"(?<![\w.:])40[13]\b|unauthori[sz]ed|api[ _]?key", re.IGNORECASE)


def reach_findings(memory: Memory) -> Iterator[Finding]:
    """Text that is safe on disk, and that the agent is not given."""
    if skipped := dict(_skipped(memory)):
        finding = memory.found(
            "memory_file_skipped", skipped, [f"{memory.path(n)}: {why}" for n, why in skipped.items()]
        )
        misnamed = any(proper_name(memory.agent.workspace, name) for name in skipped)
        yield finding.but(action="rename_note", next=_RENAMES) if misnamed else finding
    if memory.oversized:
        yield memory.found("memory_file_too_large", memory.oversized)
    loaded = {name: memory.prompt[name] for name in MEMORY_FILES if name in memory.prompt}
    for name, file in loaded.items():
        if file.cut:
            lines = (memory.indexable.get(name) or memory.others.get(name) or "").rstrip().count("\n") + 1
            unseen = f"lines {file.head.count(chr(10)) + 1} to {lines - file.tail.count(chr(10))} are left out"
            evidence = f"{memory.path(name)}: {file.length:,} characters where {file.allowance:,} fit; {unseen}"
            limit = binding_limit(memory.install, memory.agent, name, file.allowance)
            yield memory.found("memory_over_allowance", [name], [evidence, limit], amount=file.length - file.allowance)
    if empty := [name for name, file in loaded.items() if not file.length and name not in memory.index.chunks]:
        yield memory.found("memory_file_empty", empty)
    yield from withheld_findings(memory, MEMORY_FILES)
    yield from _trust_findings(memory)


def withheld_findings(memory: Memory, names: Iterable[str]) -> Iterator[Finding]:
    """One for each reason that applies to any of these files."""
    for obstacle in dict.fromkeys(memory.withheld[name] for name in names if name in memory.withheld):
        yield memory.hindrance(obstacle, (name for name, reason in memory.withheld.items() if reason == obstacle))


def _trust_findings(memory: Memory) -> Iterator[Finding]:
    files = {memory.agent.workspace / name for name in MEMORY_FILES if os.path.isfile(memory.path(name))}
    records = provenance_of(memory.install) if guards_trust(memory.install) else []
    if edited := [one.path.name for one in records if one.path in files and one.trusted and one.edited_outside]:
        yield memory.found("memory_trust_at_risk", edited)


def save_findings(memory: Memory) -> Iterator[Finding]:
    """Why the agent cannot save."""
    yield from map(memory.hindrance, save_obstacles(memory.install, memory.agent, memory.chat))
    agent = memory.agent
    notes = [memory.path(name) for name in (".", *MEMORY_FILES, NOTES_FOLDER, *memory.indexable)]
    inside = [path for path in dict.fromkeys(notes) if f"{path}/".startswith(f"{agent.workspace}/")]
    own = [*inside, *map(str, (memory.install.database, agent.database, agent.database.parent, *agent.chat_files))]
    with suppress(OSError):
        user = memory.install.state.stat().st_uid  # whom OpenClaw runs as
        barred = [path for path in own if os.path.exists(path) and not _may_write(user, path)]
        if foreign := [path for path in barred if os.stat(path).st_uid != user]:
            tops = dict.fromkeys(str(agent.workspace) if path in inside else path for path in foreign)
            yield memory.found("workspace_not_owned", foreign, [f"chown -R {user} {shlex.join(tops)}", *foreign])
        elif needed := [path for path in barred if path in notes[:4]]:
            yield memory.found("memory_read_only", needed)


def _may_write(user: int, path: str) -> bool:
    if user in (0, os.geteuid()):
        return user != os.geteuid() or os.access(path, os.W_OK)
    status, groups = os.stat(path), []
    with suppress(KeyError):
        groups = os.getgrouplist((account := pwd.getpwuid(user)).pw_name, account.pw_gid)
    right = stat.S_IWUSR if status.st_uid == user else stat.S_IWGRP if status.st_gid in groups else stat.S_IWOTH
    return bool(status.st_mode & right)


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
    for name in MEMORY_FILES:
        if name in memory.prompt and memory.prompt[name].refused:
            yield name, "a symbolic or hard link, which OpenClaw does not load"
    notes = memory.path(NOTES_FOLDER)
    if os.path.lexists(notes) and not (os.path.isdir(notes) and os.access(notes, os.R_OK | os.X_OK)):
        yield NOTES_FOLDER, "not a folder that can be read"
    for folder, names in walk(Path(notes)):
        if not names and folder != notes and os.path.isdir(folder) and not os.access(folder, os.R_OK | os.X_OK):
            yield folder, "a folder that cannot be read, which stops all indexing"


def search_findings(memory: Memory) -> Iterator[Finding]:
    install, agent, search = memory.install, memory.agent, memory.search
    yield from map(memory.hindrance, _search_obstacles(memory))
    if not search.enabled:
        return
    if any(not text.isascii() and _UNSPACED_RUN.search(text) for text in memory.notes.values()):
        yield from script_findings(memory)
    if (keyless := lacks_key(install, agent, search)) or _login_fails(memory):
        # As onboarding leaves it, it is no fault until someone saves a note that only search can reach.
        saved = (
            n for n in memory.notes if n.startswith(f"{NOTES_FOLDER}/") and not is_canary(n) and not is_chat_copy(n)
        )
        if search.provider or (cannot_search(memory) and any(saved)):
            yield key_finding(memory, "search_key_missing")
        elif keyless:
            yield key_finding(memory, "search_without_key")


def search_stoppers(memory: Memory) -> list[Finding]:
    """What keeps this chat from searching at all, or may. The index is judged apart."""
    findings = [memory.hindrance(obstacle) for obstacle in _search_obstacles(memory)]
    if memory.search.enabled and cannot_search(memory):
        findings.append(key_finding(memory, "search_key_missing"))
    return findings


def _search_obstacles(memory: Memory) -> list[Obstacle]:
    if not memory.search.enabled:
        return memory.search_obstacles
    failure = missing_runtime(memory.install, memory.agent, memory.search) or _last_failure(memory)
    return [*memory.search_obstacles, failure] if failure else memory.search_obstacles


def _last_failure(memory: Memory) -> Obstacle | None:
    """As the latest chat recorded it, unless the config or the index has changed since."""
    failure = failed_search(memory.agent, memory.entries[0]) if memory.entries else None
    if not failure or failure.time < max(config_changed(memory.install), memory.index.updated):
        return None
    if _QUOTA.search(failure.error):
        return _use_keywords(memory.install, memory.agent, "search_quota_spent", failure.error)
    is_explained = cannot_search(memory) or any(pause_findings(memory))
    return None if is_explained else Obstacle("search_failed", failure.error, certain=False)


def _use_keywords(install: Install, agent: Agent, code: str, evidence: str) -> Obstacle:
    return Obstacle(code, evidence, search_setting(install, agent, "provider").to("none"))


def script_findings(memory: Memory) -> Iterator[Finding]:
    """For notes in a script that the default tokenizer cannot split. Embeddings need no tokenizer."""
    install, agent, search = memory.install, memory.agent, memory.search
    if search.tokenizer != "trigram" and (search.provider == "none" or lacks_key(install, agent, search)):
        tokenizer = search_setting(install, agent, "store.fts.tokenizer")
        evidence = f"{tokenizer.key}: {search.tokenizer}"
        yield memory.hindrance(Obstacle("search_misses_script", evidence, tokenizer.to("trigram")))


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
    return memory.hindrance(_use_keywords(install, agent, code, "\n".join(evidence)))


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
            code = "search_quota_spent" if _QUOTA.search(error) else code
            is_refused = code != "search_provider_silent"
            obstacle = _use_keywords(install, agent, code, error) if is_refused else Obstacle(code, error)
            findings.append(Memory(install, agent).hindrance(obstacle))
    return findings
