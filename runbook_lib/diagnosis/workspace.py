"""The memory files: what has gone from them, and what is there but does not reach the agent."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from runbook_lib.diagnosis.evidence import Memory
from runbook_lib.diagnosis.placement import TEMPLATES, holds_memory
from runbook_lib.files import children
from runbook_lib.gate.reasons import Finding
from runbook_lib.openclaw.memory import NOTES_FOLDER, hash_of, is_blank, is_canary
from runbook_lib.openclaw.records import was_in_use

_LOADED_MEMORY = ("MEMORY.md", "USER.md")
# A note counts as overwritten when it keeps less than this share of its words, and has halved or lost several lines.
_WORDS_KEPT = 1 / 3
_SEVERAL_LINES = 3


def loss_findings(memory: Memory, *, on_purpose: bool) -> Iterator[Finding]:
    """Text that only the index still holds."""
    workspace = memory.agent.workspace
    losses = {name: code for name in memory.index.chunks if not is_canary(name) and (code := _loss(memory, name))}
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


def reach_findings(memory: Memory) -> Iterator[Finding]:
    """Text that is safe on disk, and that the agent is not given."""
    if skipped := dict(_skipped(memory)):
        yield memory.found("memory_file_skipped", skipped, [f"{memory.path(n)}: {why}" for n, why in skipped.items()])
    loaded = {name: memory.prompt[name] for name in _LOADED_MEMORY if name in memory.prompt}
    for name, file in loaded.items():
        if file.cut:
            lines = (memory.indexable.get(name) or memory.others.get(name) or "").rstrip().count("\n") + 1
            unseen = f"lines {file.head.count(chr(10)) + 1} to {lines - file.tail.count(chr(10))} are left out"
            evidence = f"{memory.path(name)}: {file.length:,} characters where {file.allowance:,} fit; {unseen}"
            yield memory.found("memory_over_allowance", [name], [evidence], amount=file.length - file.allowance)
    if empty := [name for name, file in loaded.items() if not file.length and name not in memory.index.chunks]:
        yield memory.found("memory_file_empty", empty)


def _is_freshly_seeded(memory: Memory) -> bool:
    seeded = "BOOTSTRAP.md" in memory.prompt or "USER.md" in memory.prompt
    return seeded and not holds_memory(memory.agent.workspace)


def _loss(memory: Memory, name: str) -> str | None:
    row, now = memory.index.sources.get(name), memory.indexable.get(name)
    if row and (row.hash == memory.hashes.get(name) or row.hash in TEMPLATES):
        return None
    was = memory.index.text(name)
    if not (body := _body(was)):
        return None
    if now is None:
        return None if os.path.lexists(memory.path(name)) or _is_hidden(memory, name) else "note_gone"
    if is_blank(now.replace("\0", "")) or not any(line.strip() for line in _body(now)):
        return "note_emptied"
    if memory.hashes[name] in TEMPLATES:
        return "note_overwritten"
    if "\0" in now or memory.install.dialect.user_placeholder in body:
        return None  # saved in another encoding, or a template that has been filled in
    words = set(re.findall(r"\w+", " ".join(body).lower()))
    kept = words.intersection(re.findall(r"\w+", now.lower()))
    much = len(body - _body(now)) >= _SEVERAL_LINES or 2 * len(now) < len(was)
    return "note_overwritten" if len(kept) < _WORDS_KEPT * len(words) and much else None


def _is_hidden(memory: Memory, name: str) -> bool:
    """Whether a folder that we may not enter could still hold it."""
    folder = next(parent for parent in Path(memory.path(name)).parents if os.path.exists(parent))
    return os.path.isdir(folder) and not os.access(folder, os.X_OK)


def _body(text: str) -> set[str]:
    """The lines that say something: not blank, and no heading."""
    lines = (line.strip("\ufeff \t\r") for line in text.split("\n"))
    return {line for line in lines if line and not re.match(r"#+(\s|$)", line)}


def _skipped(memory: Memory) -> Iterator[tuple[str, str]]:
    indexed = set(memory.hashes.values())
    for name, text in memory.others.items():
        path, loaded = Path(memory.path(name)), memory.prompt.get(name)
        if text is None:
            yield name, "cannot be read"
        elif is_blank(text) or hash_of(text) in indexed or (name == "USER.md" and not (loaded and loaded.refused)):
            continue
        elif path.resolve() != memory.agent.workspace.resolve() / name:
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
