"""A blank slate for one agent: its notes, dreams, index and chats go, and all that makes it this agent stays."""

import os
from collections.abc import Iterator
from pathlib import Path

from runbook_lib import snapshot
from runbook_lib.actions.forget import (
    CONFIG_FIRST,
    ELSEWHERE,
    IN_OUR_COPIES,
    STILL_RECALLED,
    UNDO_REACH,
    UNKNOWN_TABLES,
    Database,
    layer_of,
    query_from,
    really_search,
)
from runbook_lib.actions.operations import Job, Operation, Outcome, make_folders
from runbook_lib.actions.proposal import Proposal, Situation, blocked
from runbook_lib.files import bytes_in, children
from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.git import ask_git
from runbook_lib.incident.record import Target
from runbook_lib.openclaw import erasing
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.chats import entries_of
from runbook_lib.openclaw.index import read_index
from runbook_lib.openclaw.install import Install, neighbours_of
from runbook_lib.openclaw.memory import NOTES_FOLDER, hash_of, memory_files, read_text
from runbook_lib.openclaw.releases import USER_TEMPLATES
from runbook_lib.openclaw.search import extra_paths, search_of
from runbook_lib.openclaw.traces import MEMORY_NAMES, TRAJECTORY_EXPORTS
from runbook_lib.paths import anchor, owners, real

SHARED_WORKSPACE = reason(
    "workspace_shared",
    "Another agent uses this workspace or its notes, and would lose its memory too.",
    "Give the agent a workspace of its own in the config, then open a new incident.",
    unit="agents",
)
SHARED_CHATS = reason(
    "chat_store_shared",
    "Another agent keeps its chats in the same place, and would lose them too.",
    "Put {agentId} into `session.store` in the config, then open a new incident.",
    unit="agents",
)
WORKSPACE_UNSURE = reason(
    "workspace_unsure",
    "This agent's workspace is missing, or the config does not say for certain where it is.",
    "`runbook check` says more. Mend that first.",
)
NOTES_GO = reason("notes_wiped", "Its notes and dreams go, and what it knows about you in USER.md.", unit="files")
CHATS_GO = reason("chats_wiped", "Its chats go, with their archives and trajectories.", unit="chats")
INDEX_GOES = reason("index_wiped", "Its index goes, and its standing intents.")
ROWS_GO = reason(
    "shared_rows_wiped", "Its tasks, undelivered messages and dreaming's backups go from these tables.", unit="tables"
)
REST_STAYS = reason("persona_stays", "Its persona files, projects, keys, channels and jobs stay, and the other agents.")
LINKED_STAY = reason("linked_notes_stay", "Only the links to these go. What they lead to stays.", unit="links")
STILL_SEARCHED = reason(
    "extra_paths_stay",
    "These are your own files, and the agent's search will still find them.",
    "Take them out of `extraPaths` in the config.",
    unit="paths",
)
IN_GIT = reason(
    "notes_stay_in_git",
    "Git history holds its notes, and so may any remote or clone.",
    "Remove them with `git filter-repo --invert-paths`, then force-push.",
)
NOT_WIPED = reason(
    "wipe_incomplete", "Notes, chats or an index from before the wipe are left.", "Wipe again.", unit="places"
)


class Wipe(Operation):
    kind = "wipe"
    words = "Delete an agent's notes and chats, and empty its tables"

    agent: str
    number: int
    notes: tuple[str, ...]  # every file, so that a note written after the approval needs a new one
    tops: tuple[str, ...]  # the outermost names of those
    folder: str  # stays, though empty: OpenClaw takes a workspace with no sign of use for one that has vanished
    chats: tuple[str, ...]
    databases: tuple[Database, ...]
    query: str  # for a search that would have found a note

    def targets(self) -> list[Target]:
        def going(what: str, layer: Layer, paths: tuple[str, ...]) -> Iterator[Target]:
            for count, path in enumerate(paths, 1):
                yield Target(role=f"<{what} {count} of agent {self.number}>", layer=layer, path=path, effect="delete")

        role = f"<notes folder of agent {self.number}>"
        made = Target(role=role, layer=Layer.WORKSPACE, path=self.folder, effect="create")
        return [
            *going("notes", Layer.WORKSPACE, self.tops),
            *([] if self.folder in self.tops else [made]),
            *going("chats", Layer.SESSION, self.chats),
            *(Target(**database.model_dump(), effect="modify") for database in self.databases),
        ]

    def apply(self, job: Job) -> Outcome:
        install = job.install
        for database in self.databases:
            if database.layer is Layer.STATE:
                erasing.delete_shared_rows(install, install.agent(self.agent))
            else:
                erasing.empty_agent_database(database.path)
            erasing.compact(database.path)
        # The folders stay, so the workspace never looks unused, and a link to the chats' folder still leads there.
        doomed = snapshot.scan([*self.tops, *self.chats]).entries
        stays = {path for path in (self.folder, *self.chats) if path in doomed and doomed[path].kind == "dir"}
        snapshot.remove(doomed.keys() - stays)
        make_folders(Path(self.folder))
        return Outcome(remarks=job.record.planned.survivors)

    def leaves(self, staged: Path) -> dict[Path, bytes | None]:
        return dict.fromkeys(memory_files(Path(self.folder).parent))

    def exposed(self, job: Job) -> list[Reason]:
        """By age, since the agent may be in use again by now."""
        agent, start = job.install.agent(self.agent), job.execution.started_at.timestamp()
        files = snapshot.scan([*_note_tops(agent), *_chat_tops(agent)]).entries.values()
        left = [entry.path for entry in files if entry.kind != "dir" and entry.mtime_ns / 1e9 < start]
        chats, index = entries_of(agent), read_index(job.install, agent)
        left += [entry.key for entry in chats or () if entry.updated < start]
        indexed = (row for name, row in (index.sources if index else {}).items() if _was_note(agent, name, self.notes))
        if chats is None or index is None or any(row.modified < start for row in indexed):
            left.append(str(agent.database))
        return [NOT_WIPED.listing(left, agent.role)] if left else []

    def unmet(self, job: Job) -> list[Reason]:
        agent = job.install.agent(self.agent)
        hits, failures = really_search(job, self.agent, self.query)
        gone = [hit for hit in hits if _was_note(agent, hit.path, self.notes)]
        is_recalled = any(not (agent.workspace / hit.path).exists() for hit in gone)
        return [STILL_RECALLED.about(agent.role)] if is_recalled else failures


def propose(situation: Situation) -> Proposal:
    install = situation.install
    if install.config.problem or situation.config_accepted is False:
        return blocked(CONFIG_FIRST)
    agent = install.agent(situation.request.agent or "")
    if agent.doubt or not agent.workspace.is_dir():
        return blocked(WORKSPACE_UNSURE.about(agent.workspace_role, agent.workspace))
    tops, chats = _note_tops(agent), _chat_tops(agent)
    if sharers := list(_sharers(install, agent, tops)):
        return blocked(*sharers)

    entries = snapshot.scan(tops).entries
    notes = sorted(path for path, entry in entries.items() if entry.kind != "dir")
    own = [path for path in dict.fromkeys([agent.database, agent.chat_database]) if path and path.exists()]
    shared = erasing.shared_tables_with(install, agent)
    unknown = [one for one in (*own, install.database) if one.exists() and not erasing.is_known(install, str(one))]
    databases = [
        Database(path=(path := str(real(one))), role=install.databases[one], layer=layer_of(install, path))
        for one in (*own, *([install.database] if shared else []))
    ]
    wipe = Wipe(
        agent=agent.id,
        number=agent.number,
        notes=tuple(notes),
        tops=tuple(tops),
        folder=anchor(agent.workspace / NOTES_FOLDER),
        chats=tuple(chats),
        databases=tuple(databases),
        query=_query(install, agent),
    )
    keys = [entry.key for entry in entries_of(agent) or ()]
    losses = {NOTES_GO: notes, CHATS_GO: keys, ROWS_GO: shared}
    survivors = {
        LINKED_STAY: [f"{path} -> {entry.link}" for path, entry in entries.items() if entry.kind == "symlink"],
        STILL_SEARCHED: [str(path) for path in extra_paths(install, agent, search_of(install, agent))],
    }
    in_git = ask_git(agent.workspace, "log", "--all", "-1", "--format=%H", "--", *MEMORY_NAMES)
    return Proposal(
        operations=[wipe],
        blockers=[UNKNOWN_TABLES.about(install.databases[one], one) for one in unknown],
        losses=[*(why.listing(lost, agent.role) for why, lost in losses.items() if lost), INDEX_GOES.about(agent.role)],
        survivors=[
            REST_STAYS,
            *(why.listing(paths) for why, paths in survivors.items() if paths),
            *([IN_GIT.about(agent.workspace_role, agent.workspace)] if in_git else []),
            IN_OUR_COPIES,
            *ELSEWHERE,
        ],
        remarks=[UNDO_REACH],
    )


def _query(install: Install, agent: Agent) -> str:
    """Keywords need the words of a note. A search by meaning does not, and would send them to its provider."""
    if search_of(install, agent).provider != "none":
        return "What do you remember?"
    lines = (line for path in memory_files(agent.workspace) for line in bytes_in(path).splitlines())
    return query_from(next((line for line in lines if line.strip() and not line.startswith(b"#")), b""))


def _was_note(agent: Agent, name: str, notes: tuple[str, ...]) -> bool:
    return anchor(agent.workspace / name) in notes


def _note_tops(agent: Agent) -> list[str]:
    """A USER.md that nobody has filled in is no memory, and OpenClaw would only write it again."""
    named = [path for path in children(agent.workspace) if path.name in MEMORY_NAMES and path.name != "users"]
    paths = [*named, *sorted(agent.workspace.glob("users/*/USER.md")), agent.workspace / TRAJECTORY_EXPORTS]
    return [
        anchor(one) for one in paths if os.path.lexists(one) and hash_of(read_text(one) or "") not in USER_TEMPLATES
    ]


def _chat_tops(agent: Agent) -> list[str]:
    """A store that was moved may share its folder with anything."""
    moved = [] if agent.chat_database or agent.store.parent == agent.sessions else agent.chat_files
    if agent.chat_database and agent.store.parent != agent.sessions:
        folders = agent.store.parent, agent.store.parent / "cold"
        moved = [path for folder in folders for path in children(folder) if ".jsonl" in path.name]
    return [str(real(path)) for path in (agent.sessions, *moved) if path.exists()]


def _sharers(install: Install, agent: Agent, tops: list[str]) -> Iterator[Reason]:
    others = {other.id: other for other in install.agents if other.id != agent.id}
    others |= {f"{other.id} of {near.state}": other for near in neighbours_of(install) for other in near.agents}

    def reads_our_notes(other: Agent) -> bool:
        theirs = [other.workspace, other.workspace / NOTES_FOLDER, *memory_files(other.workspace)]
        return real(other.workspace) == real(agent.workspace) or bool(owners(map(os.path.realpath, theirs), tops))

    if names := [f"{name}: {other.workspace}" for name, other in others.items() if reads_our_notes(other)]:
        yield SHARED_WORKSPACE.listing(names, agent.workspace_role)
    folder = real(agent.store.parent)
    if names := [f"{name}: {other.store}" for name, other in others.items() if real(other.store.parent) == folder]:
        yield SHARED_CHATS.listing(names, agent.role)
