"""What has been damaged or lost: the config, the way to the workspace, the notes and the index."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from runbook_lib.diagnosis.evidence import Memory, found
from runbook_lib.files import children, last_change
from runbook_lib.gate.reasons import Finding
from runbook_lib.openclaw.agents import DATABASE_NAME
from runbook_lib.openclaw.config import BOOKKEEPING, READ_FAILED, Config, copies_of, dig
from runbook_lib.openclaw.install import Install, profile_state
from runbook_lib.openclaw.memory import hash_of, is_blank, is_canary, memory_files, read_note, read_text
from runbook_lib.openclaw.records import was_in_use, written_configs
from runbook_lib.openclaw.releases import USER_PLACEHOLDERS, USER_TEMPLATES
from runbook_lib.openclaw.search import DEFAULT_PROVIDER, built_otherwise, changed_settings

SUBJECT = "<config>"
_CODES = {
    "missing": "config_missing",
    "unparsable": "config_unparsable",
    "bad_include": "config_unparsable",
    "unreadable": "config_unreadable",
    "too_large": "config_unreadable",
}
# A note counts as overwritten when it keeps less than this share of its words, weighed by their length.
_WORDS_KEPT = 1 / 3
# An edit made during a run of the indexer may be missed by that run.
_INDEXING_SECONDS = 60
_COMMENT = re.compile(r"<!--.*?(-->|$)", re.DOTALL)


def config_fault(install: Install, accepted: bool | None, complaint: str) -> Finding | None:
    """Why OpenClaw cannot use the config. `accepted` and `complaint` are its own answer, if it was asked."""
    config = install.config
    if config.problem and accepted:
        return found("config_unreadable", SUBJECT, ["OpenClaw accepts it all the same."], paths=[config.path])
    if config.problem:
        return found(_CODES[config.problem], SUBJECT, paths=[config.path, *config.includes[-1:]])
    refused = [] if accepted else install.objections(config)
    if refused or accepted is False:
        reasons = refused or complaint.splitlines()
        return found("config_invalid", SUBJECT, [config.path, *reasons], paths=[config.path])
    if READ_FAILED in complaint:
        return found("config_unreadable", SUBJECT, complaint.splitlines(), paths=[config.path])
    return None


def usable_copies(install: Install) -> list[Config]:
    """Newest first."""
    copies = (install.read_config(path) for path in copies_of(install.config.path))
    return [copy for copy in copies if not copy.problem and not install.objections(copy)]


def history_findings(install: Install, copies: list[Config], *, on_purpose: bool) -> Iterator[Finding]:
    """What a config that works has lost. The copies that hold it follow the config in `paths`."""
    config = install.config
    settings = _settings(config.data)
    used = {path.parent for agent in install.agents for path in agent.databases}
    folders = (folder for folder in children(install.state / "agents") if folder / "agent" not in used)
    unlisted = [folder for folder in folders if os.path.isfile(folder / "agent" / DATABASE_NAME)]
    yield from (found("agent_unlisted", SUBJECT, paths=[folder]) for folder in unlisted)
    if on_purpose:
        return

    whole = next((copy for copy in copies if copy.get("gateway.mode")), None)
    if whole and not config.get("gateway.mode") and 2 * len(settings) < len(had := _settings(whole.data)):
        yield found("config_gutted", SUBJECT, paths=[config.path, whole.path], amount=len(had.keys() - settings))
        return

    digest, written = _digest(config.path), written_configs(install)
    twins = [n for n, copy in enumerate(copies) if _digest(copy.path) == digest]
    later = copies[: twins[-1]] if twins else copies
    richer = [copy.path for copy in later if any(settings.get(k) != v for k, v in _settings(copy.data).items())]
    # A running gateway keeps a .last-good copy of any config, so only that proves no step back.
    retired = digest in written or any(not copies[n].path.name.endswith(".last-good") for n in twins)
    set_aside = [path for path in richer if ".clobbered." in path.name] if twins else []
    if written[-1:] != [digest] and ((retired and (richer or unlisted)) or set_aside):
        lines = [
            *(f"Later settings are in {path}" for path in richer),
            *(f"The agent {folder.name} is no longer named" for folder in unlisted),
        ]
        yield found("config_swapped", SUBJECT, lines, paths=[config.path, *richer])
    elif set_aside:
        yield found("config_set_aside", SUBJECT, paths=set_aside)


def _digest(path: Path) -> str:
    return hash_of(read_text(path) or "")


def _settings(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Each value by its dotted key."""
    flat: dict[str, Any] = {}
    for key, value in data.items():
        if prefix + key not in BOOKKEEPING:
            flat |= _settings(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def holds_memory(workspace: Path) -> bool:
    """Whether anyone has written anything into its memory files."""
    texts = map(read_note, memory_files(workspace))
    return any(text is None or not (is_blank(text) or hash_of(text) in USER_TEMPLATES) for text in texts)


def misplaced(memory: Memory, copies: list[Config]) -> Finding | None:
    """Its one path is the folder that the config should name."""
    install, agent = memory.install, memory.agent
    sources = memory.index.sources
    indexed = {n: row.hash for n, row in sources.items() if row.hash not in USER_TEMPLATES and not is_canary(n)}
    bare = not holds_memory(agent.workspace)
    if not bare and 2 * sum(not os.path.lexists(memory.path(name)) for name in indexed) <= len(indexed):
        return None

    def has_indexed_notes(folder: Path) -> bool:
        same = sum(hash_of(read_note(folder / name) or "") == digest for name, digest in indexed.items())
        return bool(same) and 2 * same >= len(indexed)

    earlier = [other.workspace for copy in copies for other in install.agents_in(copy) if other.id == agent.id]
    usual = [folder for folder in children(install.state) if folder.name.startswith("workspace")]
    usual += [] if install.profile else [install.home / "clawd"]
    beside = children(agent.workspace.parent) + children(agent.workspace) + children(install.home)
    taken = {os.path.realpath(workspace) for workspace in install.workspaces}

    def free(folders: list[Path]) -> list[Path]:
        seen = filter(install.host.paths.to_inside, dict.fromkeys(folders))  # a container has only its mounts
        return [folder for folder in seen if os.path.realpath(folder) not in taken]

    # Notes written since may hide the mistake; then only a folder that the config once named counts.
    proven = [folder for folder in free(earlier + usual + beside if bare else earlier) if has_indexed_notes(folder)]
    likely = earlier + [folder for folder in usual if agent.number == 1 and not _has_owner(install, folder)]
    real = next(iter(proven or filter(holds_memory, free(likely) if bare else [])), None)
    if not real:
        return None
    code = "workspace_misplaced" if proven else "workspace_maybe_misplaced"
    lines = f"The config names {install.inside(agent.workspace)}", f"The memory is in {install.inside(real)}"
    return found(code, agent.workspace_role, lines, agent=agent, paths=[real])


def _has_owner(install: Install, folder: Path) -> bool:
    """`workspace-NAME` is the default for a profile or an agent of that name."""
    name = folder.name.partition("workspace-")[2]
    homes = profile_state(install.home, name), install.state / "agents" / name
    return bool(name) and any(map(os.path.isdir, homes))


def loss_findings(memory: Memory, *, on_purpose: bool) -> Iterator[Finding]:
    """Text that only the index still holds."""
    workspace = memory.agent.workspace
    losses = {name: code for name in memory.index.chunks if not is_canary(name) and (code := _loss(memory, name))}
    losses |= {name: "note_gone" for name in memory.index.oversized if not os.path.lexists(memory.path(name))}
    gone = [name for name, code in losses.items() if code == "note_gone"]
    if gone:  # a note that was renamed is not gone
        on_disk = {*memory.hashes.values(), *(hash_of(text) for text in memory.others.values() if text)}
        moved = {name for name, row in memory.index.sources.items() if row.hash in on_disk}.intersection(gone)
        losses = {name: code for name, code in losses.items() if name not in moved}

    if not any(not path.name.startswith(".") for path in children(workspace)):
        if os.path.isdir(workspace) and not os.access(workspace, os.R_OK | os.X_OK):
            yield memory.found("memory_file_skipped", ["."], [f"{workspace}: may not be read"])
        elif memory.agent.doubt:
            yield memory.found("workspace_unplaced", ["."])
        elif losses or was_in_use(memory.install, workspace):
            yield memory.found("workspace_vanished", losses, [workspace, *losses])
        else:
            yield memory.found("workspace_unused", ["."])
    elif losses and on_purpose:
        yield memory.found("index_leftovers", losses)
    elif gone and losses and _is_freshly_seeded(memory):
        yield memory.found("workspace_reseeded", losses)
    else:
        for code in dict.fromkeys(losses.values()):
            yield memory.found(code, [name for name in losses if losses[name] == code])


def _is_freshly_seeded(memory: Memory) -> bool:
    seeded = any(os.path.isfile(memory.path(name)) for name in ("BOOTSTRAP.md", "USER.md"))
    return seeded and not holds_memory(memory.agent.workspace)


def _loss(memory: Memory, name: str) -> str | None:
    row, now = memory.index.sources.get(name), memory.indexable.get(name)
    if row and (row.hash == memory.hashes.get(name) or row.hash in USER_TEMPLATES):
        return None
    was = memory.index.text(name)
    if not (body := _body(was)):
        return None
    if now is None:
        return None if os.path.lexists(memory.path(name)) or _is_hidden(memory, name) else "note_gone"
    if is_blank(now.replace("\0", "")) or not any(line.strip() for line in _body(now)):
        return "note_emptied"
    if memory.hashes[name] in USER_TEMPLATES:
        return "note_overwritten"
    if "\0" in now or body & USER_PLACEHOLDERS:
        return None  # saved in another encoding, or a template that has been filled in
    words = set(re.findall(r"\w+", " ".join(body).lower()))
    kept = words.intersection(re.findall(r"\w+", now.lower()))
    return "note_overwritten" if len("".join(kept)) < _WORDS_KEPT * len("".join(words)) else None


def _is_hidden(memory: Memory, name: str) -> bool:
    """Whether a folder that we may not enter could still hold it."""
    folder = next(parent for parent in Path(memory.path(name)).parents if os.path.exists(parent))
    return os.path.isdir(folder) and not os.access(folder, os.X_OK)


def _body(text: str) -> set[str]:
    """The lines that say something: not blank, and no heading."""
    lines = (line.strip("\ufeff \t") for line in text.splitlines())
    return {line for line in lines if line and not re.match(r"#+(\s|$)", line)}


def pause_findings(memory: Memory) -> Iterator[Finding]:
    """What stops every search until the index is rebuilt."""
    index, agent = memory.index, memory.agent
    if index.orphaned or any(name not in index.sources and not is_canary(name) for name in index.chunks):
        yield found("index_orphaned", agent.role, agent=agent, paths=[agent.database])
    if index.chunks and built_otherwise(memory.install, agent, memory.search, index.identity):
        built = f"Built with {dig(index.identity, 'provider')} {dig(index.identity, 'model')}"
        wanted = f"The config names {memory.search.provider or DEFAULT_PROVIDER} {memory.search.model}"
        yield found("index_model_changed", agent.role, [built, wanted], agent=agent, paths=[agent.database])
    elif index.chunks and (changed := list(changed_settings(memory.install, agent, memory.search, index.identity))):
        yield found("index_settings_changed", agent.role, changed, agent=agent, paths=[agent.database])


def index_findings(memory: Memory, *, strict: bool = False) -> Iterator[Finding]:
    """With `strict`, as straight after indexing: no lag is excused, and canaries count."""
    index = memory.index
    if not memory.search.enabled:
        return
    yield from pause_findings(memory)
    if "memory" not in memory.search.indexed:
        return
    states: dict[str, list[str]] = {}
    for name, text in memory.notes.items():
        if is_canary(name) and not strict:
            continue
        row = index.sources.get(name)
        if row and row.hash == memory.hashes[name]:
            code = "index_chunks_lost" if _lacks_lines(memory, name, text) else None
        elif strict or was_passed_by(memory, name):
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


def was_passed_by(memory: Memory, name: str) -> bool:
    """Whether no edit since the last indexing can explain the difference."""
    row = memory.index.sources.get(name)
    try:
        stat = os.stat(memory.path(name))
    except OSError:
        return False
    if not row:
        return last_change(memory.path(name)) + _INDEXING_SECONDS < memory.index.updated
    untouched = stat.st_mtime < row.modified + 0.001
    # OpenClaw blanks the hash of a file that it means to index again.
    return bool(row.hash) and (untouched or stat.st_mtime + _INDEXING_SECONDS < memory.index.updated)
