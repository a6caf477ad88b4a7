"""Which agents a config names, and where each keeps its workspace, database and chats."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from runbook_lib.files import children
from runbook_lib.openclaw.config import MAX_CONFIG_BYTES, Config, copies_of, read_config, text_of
from runbook_lib.openclaw.databases import rows
from runbook_lib.openclaw.mounts import PathMap
from runbook_lib.openclaw.releases import Dialect

# Why a workspace path may not be the one that the agent really uses.
Doubt = Literal["guessed", "relative", "unset_variable"]
_Roster = dict[str, tuple[str, Mapping[str, Any]]]  # by id: the key of its entry, and the entry

DATABASE_NAME = "openclaw-agent.sqlite"
_WORKSPACE_IN_TEXT = re.compile(r"""["']?workspace["']?\s*:\s*["']([^"'\n]+)["']""")


@dataclass(frozen=True)
class Agent:
    id: str
    number: int  # from 1, in the config's order; stands for the id wherever that must not be shown
    workspace: Path
    directory: Path  # its agentDir, which holds its keys and nothing else of its memory
    database: Path  # holds its index
    sessions: Path  # the folder that a reset takes for its chats, wherever they really are
    store: Path  # the list of its chats, with their transcripts beside it, as 2026.7 keeps them
    chat_database: Path | None  # where 2026.9 keeps them instead
    entry: str  # the key of its own entry in the config
    settings: Mapping[str, Any]  # that entry
    doubt: Doubt | None

    @property
    def key_database(self) -> Path:
        return self.directory / DATABASE_NAME

    @property
    def databases(self) -> list[Path]:
        """One file, unless agentDir or session.store is set."""
        return list(dict.fromkeys(filter(None, (self.database, self.chat_database, self.key_database))))

    @property
    def chat_files(self) -> list[Path]:
        """A store that was moved may share its folder with anything."""
        if self.chat_database:
            return [self.chat_database]
        if self.store.parent == self.sessions:
            return [self.sessions]
        return [self.store, *(path for path in children(self.store.parent) if ".jsonl" in path.name)]

    @property
    def role(self) -> str:
        return f"<agent {self.number}>"

    @property
    def database_role(self) -> str:
        return f"<database of agent {self.number}>"

    @property
    def workspace_role(self) -> str:
        return f"<workspace {self.number}>"


class Surroundings(NamedTuple):
    dialect: Dialect
    environ: Mapping[str, str]
    home: Path  # as OpenClaw names it
    state: Path  # likewise
    paths: PathMap

    def path(self, text: str | Path) -> Path:
        return self.paths.to_host(expand_home(str(text), self.home))


def expand_home(text: str, home: Path) -> Path:
    """An absolute path. OpenClaw reads a relative one from its working directory; a service's is the home."""
    text = text.strip().replace("\0", "")
    return Path(os.path.normpath(home / ("." + text[1:] if text == "~" or text.startswith("~/") else text)))


def guess_config(broken: Config, environ: Mapping[str, str]) -> Config:
    """The best stand-in for an unusable config: its newest readable copy, else what its text still says."""
    for copy in copies_of(broken.path):
        if not (config := read_config(copy, environ, paths=broken.paths)).problem:
            return config
    if broken.problem in ("unparsable", "bad_include"):
        with broken.path.open(encoding="utf-8", errors="replace") as stream:
            if match := _WORKSPACE_IN_TEXT.search(stream.read(MAX_CONFIG_BYTES)):
                return Config(broken.path, {"agents": {"defaults": {"workspace": match[1]}}})
    return broken


def agents_of(config: Config, around: Surroundings, *, guessed: bool = False) -> tuple[Agent, ...]:
    roster = _roster(config, around.dialect)
    heir = _heir(config, roster, around.dialect)
    shared = text_of(config.get("agents.defaults.workspace"))
    agents = []
    for number, (name, (key, entry)) in enumerate(roster.items(), 1):
        if own := text_of(entry.get("workspace")):
            workspace = own
        elif name == heir:
            workspace = shared or _default_workspace(around)
        else:
            workspace = f"{shared}/{name}" if shared else str(around.state / f"workspace-{name}")
        folder = around.state / "agents" / name
        moved = text_of(config.get("session.store")).replace("{agentId}", name)
        store = around.path(moved or folder / "sessions/sessions.json")
        agents.append(
            Agent(
                id=name,
                number=number,
                workspace=around.path(workspace),
                directory=around.path(text_of(entry.get("agentDir")) or folder / "agent"),
                database=around.path(folder / "agent" / DATABASE_NAME),
                sessions=around.path(folder / "sessions"),
                store=store,
                chat_database=_chat_database(store, name, heir) if around.dialect.chats_in_database else None,
                entry=key,
                settings=entry,
                doubt="guessed" if guessed else _doubt(workspace),
            )
        )
    return tuple(agents)


def _chat_database(store: Path, agent: str, default_agent: str | None) -> Path:
    """OpenClaw derives it from the store's name. Agents that share a store get a file each, which names its owner."""
    if store.suffix == ".sqlite":
        return store
    if store.match("agents/*/sessions/sessions.json"):
        return store.parents[1] / "agent" / DATABASE_NAME
    first = store.with_name(DATABASE_NAME) if store.name == "sessions.json" else store.parent / f"{store.stem}.sqlite"
    for path in children(store.parent):
        is_of_family = path.name.startswith(f"{first.stem}.") and path.suffix == ".sqlite"
        if is_of_family and agent in rows(path, "SELECT agent_id FROM schema_meta"):
            return path
    return first if agent == (default_agent or "main") else first.with_suffix(f".{agent}.sqlite")


def _doubt(workspace: str) -> Doubt | None:
    if "${" in workspace:
        return "unset_variable"
    return None if workspace == "~" or workspace.startswith(("/", "~/")) else "relative"


def _roster(config: Config, dialect: Dialect) -> _Roster:
    entries, listed = config.get("agents.entries"), config.get("agents.list")
    if isinstance(entries, dict) and (dialect.roster_is_map or not listed):
        named = [(name, f"agents.entries.{name}", entry) for name, entry in entries.items()]
    else:
        numbered = enumerate(listed if isinstance(listed, list) else [])
        named = [(entry.get("id"), f"agents.list[{n}]", entry) for n, entry in numbered if isinstance(entry, dict)]
    roster: _Roster = {}
    for name, key, entry in named:
        normal = text_of(name).lower()
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", normal):
            normal = re.sub(r"[^a-z0-9_-]+", "-", normal).strip("-")[:64]
        roster.setdefault(normal or "main", (key, entry if isinstance(entry, dict) else {}))
    return roster or {"main": ("agents.defaults", {})}


def _heir(config: Config, roster: _Roster, dialect: Dialect) -> str | None:
    """The agent that inherits the default workspace, if any does."""
    marked = [name for name, (_, entry) in roster.items() if entry.get("default") is True]
    if dialect.roster_is_map and len(roster) > 1 and config.get("agents.ownership") == "explicit":
        return None
    return next(iter(marked or roster))


def _default_workspace(around: Surroundings) -> str:
    dialect, environ, home, state, _ = around
    if moved := environ.get("OPENCLAW_WORKSPACE_DIR", "").strip():
        # OpenClaw does not expand `~` here, so such a value is a relative path.
        return os.path.join(".", moved)
    profile = environ.get("OPENCLAW_PROFILE", "default")
    suffix = "" if profile.lower() == "default" else f"-{profile}"
    if not dialect.workspace_follows_state:
        return f"{home}/.openclaw/workspace{suffix}"
    return f"{state}/workspace" if "OPENCLAW_STATE_DIR" in environ else f"{home}/.openclaw{suffix}/workspace"
