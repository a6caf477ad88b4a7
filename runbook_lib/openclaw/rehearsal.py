"""The restore drill: unpack a snapshot, and have the real OpenClaw use the copy."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from runbook_lib import snapshot
from runbook_lib.errors import UsageError
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.indexing import rebuild_index
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import memory_files
from runbook_lib.openclaw.redirect import redirected, search_by_keywords
from runbook_lib.openclaw.turn import search
from runbook_lib.paths import route
from runbook_lib.progress import progress_bar


class Result(NamedTuple):
    check: str
    passed: bool
    detail: str = ""


def rehearse(archive: Path, live: Install, folder: Path) -> list[Result]:
    """Restore into `folder`, then validate the copy's config and search each of its agents' memory."""
    if route(live.config.path)[-1] not in snapshot.read_index(archive).entries:
        raise UsageError(
            "not_this_install",
            "This snapshot does not hold the selected install's config, so OpenClaw cannot be run on it.",
            "Choose its install with --profile, or rehearse one from `runbook snapshot create`.",
        )
    with progress_bar("Restore") as progress:
        restored = snapshot.restore(archive, folder, progress=progress)
    links = [path for path, entry in restored.entries.items() if entry.kind == "symlink"]
    with progress_bar("Rehearsal"):
        return list(_checks(redirected(live, folder, links)))


def _checks(copy: Install) -> Iterator[Result]:
    accepted, complaint = copy.validate()
    yield Result("config_valid", bool(accepted), complaint)
    if accepted:
        search_by_keywords(copy)
        said = rebuild_index(copy, "force")
        for agent in copy.agents:
            yield _search(copy, agent, said)


def _search(copy: Install, agent: Agent, complaint: str) -> Result:
    check = f"memory_searchable ({agent.id})"
    # Every release indexes these, unless they are links.
    notes = [path for path in memory_files(agent.workspace) if path.name != "USER.md" and not path.is_symlink()]
    words = next(filter(None, (re.findall(r"\b\w{3,30}\b", path.read_text(errors="replace")) for path in notes)), [])
    if not words:
        return Result(check, False, "The snapshot holds no memory of this agent.")
    word = max(words, key=len)
    hits, output = search(copy, agent.id, word)
    found_it = any(
        word.lower() in snippet.lower() and (agent.workspace / path).is_file() for path, snippet in hits or ()
    )
    return Result(check, found_it, "" if found_it else output.complaint if hits is None else complaint)
