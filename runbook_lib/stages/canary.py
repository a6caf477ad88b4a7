"""The canary: a meaningless token in a note of ours, which only working memory can bring back."""

import contextlib
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

from runbook_lib import snapshot
from runbook_lib.files import children
from runbook_lib.incident.case import Case
from runbook_lib.incident.record import AgentMemory, Canary, Record
from runbook_lib.openclaw.memory import CANARY_PREFIX, NOTES_FOLDER, is_canary
from runbook_lib.paths import anchor

_LOOKUP_WORDS = 8


def plant(case: Case, memories: Sequence[AgentMemory]) -> None:
    """One for each agent that has a workspace. The record comes first, so that a crash leaves no stray note."""
    remove(case)
    phrase = case.read().request.canary
    canaries = [find_own(memory, phrase) or _invent(memory) for memory in memories if _has_room(memory)]
    case.write(canaries=tuple(canaries))
    for canary in canaries:
        if canary.ours:
            note = Path(canary.note)
            with _keeping_times(note.parent.parent, note.parent):
                note.parent.mkdir(exist_ok=True)
                note.write_text(f"Runbook check {canary.lookup} has the token {canary.token}\n")


def ready_for_checks(case: Case) -> None:
    plant(case, case.read().executed.memory)


def planted_paths(canaries: Sequence[Canary]) -> tuple[str, ...]:
    notes = [anchor(canary.note) for canary in canaries if canary.ours]
    return (*notes, *(anchor(os.path.dirname(canary.note)) for canary in canaries if canary.made_folder))


def on_disk(record: Record) -> list[str]:
    """Our files. A folder that was made for a canary is ours only while nothing else is in it."""
    results = (anchor(canary.result) for canary in record.canaries)
    ours = {path for path in (*planted_paths(record.canaries), *results) if os.path.lexists(path)}
    return sorted(path for path in ours if is_canary(path) or _holds_only(Path(path), ours))


def remove(case: Case) -> None:
    ours = on_disk(record := case.read())
    with _keeping_times(*(Path(path).parent for path in ours)):
        snapshot.remove(ours)
    if record.canaries:
        case.write(canaries=())


def _holds_only(folder: Path, ours: set[str]) -> bool:
    return folder.is_dir() and not folder.is_symlink() and ours.issuperset(map(str, children(folder)))


def _has_room(memory: AgentMemory) -> bool:
    folder = Path(memory.workspace, NOTES_FOLDER)
    place = folder if os.path.lexists(folder) else folder.parent
    return os.path.isdir(place) and os.access(place, os.W_OK)


def _invent(memory: AgentMemory) -> Canary:
    name, folder = secrets.token_hex(4), Path(memory.workspace, NOTES_FOLDER)
    return Canary(
        agent=memory.agent,
        lookup=f"lookup{secrets.token_hex(6)}",
        token=f"CANARY-{secrets.token_hex(8)}",
        note=str(folder / f"{CANARY_PREFIX}{name}.md"),
        result=_result_file(memory),
        ours=True,
        made_folder=not folder.exists(),
    )


def find_own(memory: AgentMemory, phrase: str | None) -> Canary | None:
    """The operator's own canary. The rest of its line is what the agent is told to look up."""
    # Daily notes first: MEMORY.md is in every prompt, so the agent would need no search for it.
    for name in sorted(memory.files, key=lambda name: not name.startswith(NOTES_FOLDER + "/")) if phrase else ():
        path = Path(memory.workspace, name)
        lines = path.read_text(errors="replace").splitlines() if path.is_file() else []
        if phrase and (line := next((line for line in lines if phrase in line), None)):
            words = re.findall(r"\w+", line.replace(phrase, " "))[:_LOOKUP_WORDS] or [path.stem]
            result = _result_file(memory)
            return Canary(
                agent=memory.agent, lookup=" ".join(words), token=phrase, note=str(path), result=result, ours=False
            )
    return None


def _result_file(memory: AgentMemory) -> str:
    return os.path.join(memory.workspace, f"{CANARY_PREFIX}{secrets.token_hex(4)}.txt")


@contextlib.contextmanager
def _keeping_times(*folders: Path) -> Iterator[None]:
    before = {folder: folder.stat() for folder in folders if folder.is_dir()}
    yield
    for folder, was in before.items():
        with contextlib.suppress(OSError):
            os.utime(folder, ns=(was.st_atime_ns, was.st_mtime_ns))
