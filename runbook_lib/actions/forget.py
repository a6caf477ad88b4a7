"""Removes one phrase from wherever an agent could recall it, and names the places that it cannot reach."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from runbook_lib.actions.operations import Job, Operation, Outcome, replace_file
from runbook_lib.actions.proposal import NOT_A_FILE, Proposal, Situation, blocked, last_copies
from runbook_lib.diffs import diff_of
from runbook_lib.files import bytes_in
from runbook_lib.gate.needle import FORGOTTEN, Needle
from runbook_lib.gate.reasons import Model, Reason, reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.record import Target
from runbook_lib.openclaw import erasing
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.indexing import rebuild_index
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import memory_files, template_lines
from runbook_lib.openclaw.search import search_of
from runbook_lib.openclaw.traces import Trace, remaining, repositories_with, traces_in, unpacked
from runbook_lib.openclaw.turn import Hit, remove_queries, search
from runbook_lib.paths import real, within
from runbook_lib.progress import progress_bar

ROTATE = reason(
    "rotate_the_secret",
    "This looks like a key or a password. Rotate it first: the model's provider and the channel have seen it.",
    "Revoke it where it was issued.",
)
NOT_FOUND = reason(
    "phrase_not_found",
    "No note, index or chat holds this phrase.",
    "Check its spelling, or give a shorter part. `runbook purge {id}` looks for it in the runbook's own copies.",
)
TOO_COMMON = reason(
    "phrase_too_common",
    "This phrase is so common that removing it would gut memory.",
    "Give more of its words. For a blank slate, use `runbook wipe --agent ID`.",
)
NAMES_SOMETHING = reason(
    "phrase_names_something",
    "The phrase is part of a path, a chat's key or another name that OpenClaw works by. Removing it would break that.",
    "Give more of its words. If a note is named after it, rename the note, then `runbook resume {id}`.",
    unit="files",
)
UNKNOWN_TABLES = reason(
    "database_not_editable",
    "This database is damaged, unreadable or of an untested release, so its tables cannot be edited safely.",
    "`runbook check` says which. Mend that first.",
)
CONFIG_FIRST = reason(
    "config_blocks_erasure",
    "Without a usable config it is not known where the agents keep their memory.",
    "Mend that first: `runbook run --layer config`.",
)
FROM_NOTES = reason("phrase_leaves_notes", "The phrase is cut from these notes. The rest stays.", unit="files")
FROM_FILES = reason(
    "phrase_leaves_files", "It is blotted out in these chats, archives, trajectories, dreams and logs.", unit="files"
)
FROM_ROWS = reason(
    "phrase_leaves_rows",
    "It is blotted out in these tables. The full-text indexes, free pages and WAL are cleared of it.",
    unit="rows",
)
FROM_PAGES = reason("phrase_leaves_pages", "No row holds it, but free pages, a full-text index or the WAL still do.")
INSIDE_WORDS = reason("phrase_inside_words", "In some notes it is part of a longer word, which loses that part.")
REINDEXED = reason("index_rebuilt_without", "OpenClaw rebuilds this agent's index. An embedding provider may charge.")
UNDO_REACH = reason(
    "undo_reaches_later_chats",
    "An undo returns these databases and chats to how they are now, without what came later.",
)
IN_GIT = reason(
    "phrase_stays_in_git",
    "Git history holds it, and so may any remote or clone.",
    "Rewrite the history with `git filter-repo --replace-text`, then force-push.",
    unit="workspaces",
)
IN_SETTINGS = reason(
    "phrase_stays_in_settings",
    "The config, a stored key or a scheduled job holds it, and might stop working without it.",
    "Change it there with OpenClaw's own commands.",
    unit="places",
)
IN_OTHER_FILES = reason(
    "phrase_stays_in_files",
    "Your own files, a log, a backup or a plugin's data hold it. An agent with file tools may read them.",
    "Edit or delete them.",
    unit="files",
)
NOT_SEARCHED = reason(
    "files_not_searched", "These could not be read to the end, and may hold it.", "Look at them yourself.", unit="files"
)
IN_OUR_COPIES = reason(
    "runbook_keeps_copies",
    "The runbook's snapshots and records keep it, so that an undo works.",
    "`runbook purge {id}` previews removing it from the runbook's own copies.",
)
ELSEWHERE = (
    reason(
        "backups_elsewhere",
        "Other backups, and logs outside the install, are not searched.",
        "Replace the backups, and clear OpenClaw's folder in /tmp and the service's journal.",
    ),
    reason("channel_keeps_messages", "The channel keeps its messages.", "Delete them in that app."),
    reason(
        "provider_keeps_requests",
        "The model's and the embedding provider may keep what they were sent.",
        "Ask them to delete it.",
    ),
)
STILL_THERE = reason(
    "phrase_remains",
    "The phrase is still here, or has been said again. No agent takes a turn while it is.",
    "Run `runbook forget` again.",
    unit="files",
)
STILL_RECALLED = reason("search_still_recalls", "A real search returns what should be gone.", "Open a new incident.")
NOT_ASKED = reason(
    "search_failed", "The memory search itself failed.", "Mend the search provider, then `runbook resume {id}`."
)
VECTORS_STAY = reason(
    "embeddings_remain",
    "The index still has embeddings that were made from the phrase.",
    "See what `openclaw memory index --force` says, then `runbook resume {id}`.",
)

# Up to the first it is never too common, and from the second always. Between them, its share of the lines decides.
_FEW_LINES, _MANY_LINES, _LARGEST_SHARE = 3, 100, 0.25
_QUERY_WORDS = 8


class Database(Model):
    path: str
    role: str
    layer: Layer


class Erase(Operation):
    """Chats grow between plan and action, so an approval is bound to the places, and not to their bytes."""

    kind = "erase"
    words = "Blot the phrase out of chats and tables, rebuild the index and compact the databases"

    phrase: str
    files: tuple[str, ...]
    databases: tuple[Database, ...]
    queries: dict[str, str]  # by agent whose index is rebuilt: words that stood beside the phrase in a note

    def targets(self) -> list[Target]:
        files = (
            Target(role=f"<copy {number}>", layer=Layer.SESSION, path=path, effect="modify")
            for number, path in enumerate(self.files, 1)
        )
        return [*files, *(Target(**database.model_dump(), effect="modify") for database in self.databases)]

    def apply(self, job: Job) -> Outcome:
        needle, install = Needle(self.phrase), job.install
        with progress_bar("Forgetting"):
            for path in filter(Path.is_file, map(Path, self.files)):
                if (new := erasing.blotted(old := path.read_bytes(), needle)) != old:
                    replace_file(path, new)
            for database in self.databases:
                erasing.blot_rows(database.path, needle, self.files)
            # A note or chat that changed meanwhile would carry the phrase to the embedding provider.
            if not any(trace.rows or trace.kind != "database" for trace in remaining(install, needle)):
                for agent in self.queries:
                    rebuild_index(install, "force", agent)
            for database in self.databases:
                erasing.compact(database.path)
        return Outcome(remarks=job.record.planned.survivors)

    def exposed(self, job: Job) -> list[Reason]:
        left = [trace.path for trace in remaining(job.install, Needle(self.phrase))]
        return [STILL_THERE.listing(left)] if left else []

    def unmet(self, job: Job) -> list[Reason]:
        needle = Needle(self.phrase)
        unmet = [VECTORS_STAY.about(one.role) for one in self.databases if erasing.has_stale_vectors(one.path)]
        for agent, query in self.queries.items():
            hits, failures = really_search(job, agent, query)
            is_recalled = any(needle.is_in(hit.snippet.encode(errors="replace")) for hit in hits)
            unmet += [STILL_RECALLED.about(job.install.agent(agent).role)] if is_recalled else failures
        return unmet


def really_search(job: Job, name: str, query: str) -> tuple[list[Hit], list[Reason]]:
    install = job.install
    if not query or not search_of(install, agent := install.agent(name)).enabled:
        return [], []
    hits, error = search(install, name, query)
    remove_queries(install, [query], since=job.execution.started_at)
    return hits, [NOT_ASKED.about(agent.role, error)] if error else []


def propose(situation: Situation) -> Proposal:
    install, phrase = situation.install, situation.request.phrase or ""
    if install.config.problem or situation.config_accepted is False:
        return blocked(CONFIG_FIRST)
    needle = Needle(phrase)
    traces = traces_in(install, needle)
    going = [trace for trace in traces if trace.must_go]
    survivors = list(_survivors(install, needle, traces))
    if _is_too_common(install, needle):
        return blocked(TOO_COMMON)
    if obstacles := list(_obstacles(install, needle, going)):
        return blocked(*obstacles)
    if not going:
        return blocked(NOT_FOUND, *survivors)

    plan = Proposal(survivors=[*survivors, IN_OUR_COPIES, *ELSEWHERE], remarks=[UNDO_REACH])
    if needle.looks_secret:
        plan.survivors.insert(0, ROTATE)
    notes = {trace.path: Path(trace.path).read_bytes() for trace in going if trace.kind == "note"}
    _cut_from_notes(plan, needle, notes)
    files = [trace.path for trace in going if trace.kind == "copy"]
    plan.losses += [FROM_FILES.listing(files)] if files else []
    databases = {trace.path: trace for trace in going if trace.kind == "database"}
    queries = _queries(install, needle, notes, databases)
    roles = {str(real(path)): role for path, role in install.databases.items()}
    for path, trace in databases.items():
        role = roles.setdefault(path, f"<database {len(roles)}>")
        counts = "\n".join([path, *(f"{table}: {trace.rows[table]}" for table in trace.said)])
        amount = sum(trace.rows[table] for table in trace.said)
        plan.losses.append(FROM_ROWS.about(role, counts, amount=amount) if amount else FROM_PAGES.about(role, path))
    edited = dict.fromkeys([*databases, *_databases_that_follow(install, queries, files)])
    plan.blockers += [UNKNOWN_TABLES.about(roles[one], one) for one in edited if not erasing.is_known(install, one)]
    plan.operations.append(
        Erase(
            phrase=phrase,
            files=tuple(files),
            databases=tuple(Database(path=path, role=roles[path], layer=layer_of(install, path)) for path in edited),
            queries=queries,
        )
    )
    plan.remarks += [REINDEXED.about(install.agent(name).role) for name in queries]
    plan.losses += last_copies(install, situation.request, but=notes)
    return plan


def layer_of(install: Install, database: str) -> Layer:
    return Layer.STATE if real(database) == real(install.database) else Layer.INDEX


def _is_too_common(install: Install, needle: Needle) -> bool:
    """The same line, saved day after day, counts once. OpenClaw's own wording would be back in the next prompt."""
    notes = (path for workspace in install.workspaces for path in memory_files(workspace))
    lines = {line.strip() for path in notes for line in bytes_in(path).splitlines()} - {b""}
    held = sum(map(needle.is_in, lines))
    stock = (line for name in ("AGENTS.md", "SOUL.md") for line in template_lines(install.host.program, name))
    is_much = held > _FEW_LINES and (held >= _MANY_LINES or held > _LARGEST_SHARE * len(lines))
    return is_much or any(needle.is_in(line.encode()) for line in stock)


def _obstacles(install: Install, needle: Needle, going: Sequence[Trace]) -> Iterator[Reason]:
    notes = (path for workspace in install.workspaces for path in memory_files(workspace))
    names = [*install.roots, *(agent.database for agent in install.agents), *notes]
    named = [str(path) for path in names if needle.is_in(os.fsencode(path))]
    if named := named or [trace.path for trace in going if trace.names_something]:
        yield NAMES_SOMETHING.listing(list(dict.fromkeys(named)))
    for trace in going:
        if trace.unreadable:
            yield (UNKNOWN_TABLES if trace.kind == "database" else NOT_A_FILE).about(detail=trace.path)


def _survivors(install: Install, needle: Needle, traces: Sequence[Trace]) -> Iterator[Reason]:
    left = [trace for trace in traces if not trace.must_go and not trace.may_be_chance]
    tables = [f"{trace.path}: {table}" for trace in traces if trace.kind == "database" for table in trace.kept]
    unmounted = ["The container's logs, and its files outside the mounts"] if install.host.address else []
    groups = {
        IN_GIT: [str(workspace) for workspace in repositories_with(install, needle)],
        IN_SETTINGS: [*(one.path for one in left if one.kind == "settings" and not one.unreadable), *tables],
        IN_OTHER_FILES: [one.path for one in left if one.kind == "other" and not one.unreadable],
        NOT_SEARCHED: [*(one.path for one in left if one.unreadable), *unmounted],
    }
    return (why.listing(places) for why, places in groups.items() if places)


def _cut_from_notes(plan: Proposal, needle: Needle, notes: Mapping[str, bytes]) -> None:
    """The diff does not show the phrase, which may have been typed unseen."""
    for number, (path, data) in enumerate(notes.items(), 1):
        text, pack = unpacked(data)
        new = needle.cut_from_note(text)
        plan.write(Path(path), pack(new), f"<note {number}>", Layer.WORKSPACE)
        shown = (side.decode(errors="replace") for side in (needle.replaced(text, b"<the phrase>"), new))
        plan.diff += diff_of(Path(path), "without the phrase", *shown)
    plan.losses += [FROM_NOTES.listing(notes)] if notes else []
    plan.remarks += [INSIDE_WORDS] if any(map(needle.inside_words, notes.values())) else []


def _queries(
    install: Install, needle: Needle, notes: Mapping[str, bytes], databases: Mapping[str, Trace]
) -> dict[str, str]:
    """A search for the phrase itself would send it to the embedding provider."""
    queries = {}
    for agent in install.agents:
        own = [unpacked(data)[0] for path, data in notes.items() if within(path, real(agent.workspace))]
        index = databases.get(str(real(agent.database)))
        if agent.database.exists() and (own or (index and index.rows["memory_index_chunks"])):
            lines = (line for text in own for line in needle.replaced(text, FORGOTTEN).splitlines())
            beside = b" ".join(line for line in lines if FORGOTTEN in line) or FORGOTTEN
            query = query_from(beside)
            queries[agent.id] = "" if needle.is_in(query.encode()) else query
    return queries


def query_from(text: bytes) -> str:
    return " ".join(re.findall(r"\w+", text.decode(errors="replace"))[:_QUERY_WORDS])


def _databases_that_follow(install: Install, reindexed: Mapping[str, str], files: Sequence[str]) -> Iterator[str]:
    """They need not hold the phrase: an index that is rebuilt, or the list that has a cold archive's hash."""

    def has_cold_file(agent: Agent) -> bool:
        return any(within(path, real(agent.store.parent / "cold")) for path in files)

    for agent in install.agents:
        if agent.id in reindexed:
            yield str(real(agent.database))
        if agent.chat_database and agent.chat_database.exists() and has_cold_file(agent):
            yield str(real(agent.chat_database))
