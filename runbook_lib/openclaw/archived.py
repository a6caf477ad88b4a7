"""The install that an archive holds. Paths are as its OpenClaw named them, unless they are called stored."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from dotenv import dotenv_values

from runbook_lib.errors import RunbookError
from runbook_lib.openclaw.agents import Agent, Surroundings, agents_of
from runbook_lib.openclaw.archives import Archive, TheirArchive
from runbook_lib.openclaw.config import MAX_CONFIG_BYTES, Config, read_config, text_of
from runbook_lib.openclaw.install import CONFIG_NAMES, STATE_NAMES, Install
from runbook_lib.openclaw.memory import NOTES_FOLDER, ROOT_FILES, is_canary, is_memory_file
from runbook_lib.openclaw.mounts import LOCAL, Mount, PathMap
from runbook_lib.openclaw.releases import dialect_of
from runbook_lib.paths import parent_of, route
from runbook_lib.snapshot import Entry

_CONTAINER_STATE = "/home/node/.openclaw"
_USUAL_HOME = re.compile(r"/root(?=/)|/(?:var/)?(?:home|Users)/[^/]+")
_STEERING = ("OPENCLAW_PROFILE", "OPENCLAW_STATE_DIR", "OPENCLAW_WORKSPACE_DIR")  # they move the default workspace


class NoInstallError(RunbookError):
    def __init__(self, detail: object = "") -> None:
        super().__init__(
            "archive_not_whole",
            "The archive does not hold a whole install, with its state folder and a config that can be read.",
            "Use one from `runbook snapshot create` or `openclaw backup create`.",
            detail=str(detail),
        )


class Layout(NamedTuple):
    """Where an install keeps things. A whole snapshot has this in its index."""

    home: str
    state: str
    config: str
    credentials: str
    release: str = ""
    variables: dict[str, str] = {}
    workspaces: list[str] = []  # each once, in the order of the agents
    mounts: dict[str, str] | None = None  # for a container, the stored path of each

    @property
    def paths(self) -> PathMap:
        mounts = self.mounts and tuple(Mount(Path(inside), Path(stored)) for inside, stored in self.mounts.items())
        return PathMap(mounts or None)


def layout_of(install: Install) -> Layout:
    paths = install.host.paths

    def named(path: Path) -> str:
        return str(paths.to_inside(path) or path)

    return Layout(
        home=named(install.home),
        state=named(install.state),
        config=named(install.config.path),
        credentials=named(install.credentials),
        variables={name: install.environ[name] for name in _STEERING if name in install.environ},
        workspaces=list(map(named, install.workspaces)),
        mounts={str(mount.inside): str(mount.outside) for mount in paths.mounts} if paths.mounts else None,
    )


class Files(Mapping[Path, bytes]):
    """For `read_config`, which must not fall back on this machine's disk."""

    def __init__(self, read: Callable[[str], bytes | None]) -> None:
        self._read = read

    def __contains__(self, path: object) -> bool:
        return True

    def __getitem__(self, path: Path) -> bytes:
        if (data := self._read(str(path))) is None:
            raise FileNotFoundError(path)
        return data

    def __iter__(self) -> Iterator[Path]:
        return iter(())

    def __len__(self) -> int:
        return 0


def variables_in(data: bytes | None) -> dict[str, str]:
    stream = StringIO((data or b"").decode("utf-8-sig", "replace"))
    return {name: value for name, value in dotenv_values(stream=stream, interpolate=False).items() if value}


class Archived:
    """Raises NoInstallError."""

    def __init__(self, taken: Archive) -> None:
        self.taken, self.entries = taken, taken.entries
        self._aliases: dict[str, str] = {}  # links that OpenClaw's archive has resolved, and does not hold
        try:
            self.layout = layout = _checked(self._stated() or self._inferred())
        except (TypeError, ValueError, AttributeError, LookupError) as error:
            raise NoInstallError(error) from None
        self.paths = layout.paths
        if isinstance(taken, TheirArchive) and layout.state not in self.entries:
            self._aliases.update((layout.state, path) for path, kind in taken.assets.items() if kind == "state")
        self.variables = variables_in(self.read(f"{layout.state}/.env")) | layout.variables
        environ = {"HOME": layout.home} | self.variables
        self.config = read_config(Path(layout.config), environ, files=Files(self.read))
        if self.kind(layout.state) != "dir" or self.config.problem:
            raise NoInstallError(f"{layout.config}: {self.config.problem}" if self.config.problem else layout.state)
        self.release = layout.release or text_of(self.config.get("meta.lastTouchedVersion"))
        self.agents = self._agents(self.config, environ)

    def stored(self, path: str) -> str:
        """Its name in the archive, with every link followed."""
        return str(self.paths.to_host(self.resolved(path)))

    def named(self, stored: str) -> str | None:
        return str(inside) if (inside := self.paths.to_inside(stored)) else None

    def resolved(self, path: str) -> str:
        return route(path, self._link_at)[-1]

    def kind(self, path: str) -> str | None:
        return entry.kind if (entry := self.entries.get(self.stored(path))) else None

    def read(self, path: str) -> bytes | None:
        """A small file."""
        entry = self.entries.get(self.stored(path))
        if not entry or entry.kind != "file" or entry.size > MAX_CONFIG_BYTES:
            return None
        return b"".join(self.taken.contents(entry.path))

    def notes(self, agent: Agent) -> dict[str, Entry]:
        """Its memory files, by their paths from its workspace."""
        folder = self.stored(f"{agent.workspace}/{NOTES_FOLDER}") + "/"
        below = (f"{NOTES_FOLDER}/{path[len(folder) :]}" for path in self.entries if path.startswith(folder))
        names = (name for name in (*ROOT_FILES, *below) if is_memory_file(name) and not is_canary(name))
        found = {name: self.entries.get(self.stored(f"{agent.workspace}/{name}")) for name in names}
        files = {name: entry for name, entry in found.items() if entry and entry.kind == "file"}
        return {name: entry if entry.sha256 else self.taken.entry(entry.path) or entry for name, entry in files.items()}

    @property
    def tops(self) -> list[str]:
        """The stored files and folders that lie in no stored folder."""
        entries = self.entries
        return [path for path in entries if parent_of(path) not in entries and entries[path].kind in ("file", "dir")]

    def _link_at(self, path: str) -> str | None:
        entry = self.entries.get(str(self.paths.to_host(path)))
        return entry.link or None if entry else self._aliases.get(path)

    def _agents(self, config: Config, environ: Mapping[str, str]) -> tuple[Agent, ...]:
        layout = self.layout
        around = Surroundings(dialect_of(self.release), environ, Path(layout.home), Path(layout.state), LOCAL)
        agents = agents_of(config, around)
        # The archive knows better where a variable or a link that it does not hold has led.
        named = list(dict.fromkeys(str(agent.workspace) for agent in agents))
        if len(named) == len(layout.workspaces):
            for ours, theirs in zip(named, layout.workspaces, strict=True):
                if not self.kind(ours) and self.kind(theirs):
                    self._aliases[ours] = theirs
        return agents

    def _stated(self) -> Layout | None:
        if not isinstance(self.taken, TheirArchive):
            about = self.taken.head.about
            return Layout(**{name: about[name] for name in Layout._fields if name in about}) if about else None
        paths = self.taken.manifest.get("paths") or {}
        state = paths.get("stateDir") or next((path for path, kind in self.taken.assets.items() if kind == "state"), "")
        known = {"config": paths.get("configPath"), "credentials": paths.get("oauthDir")}
        layout = _usual(state)._replace(**{name: path for name, path in known.items() if path})
        release = text_of(self.taken.manifest.get("runtimeVersion"))
        return layout._replace(release=release, workspaces=paths.get("workspaceDirs") or [])

    def _inferred(self) -> Layout:
        """For an incident's snapshot, and for one that an earlier release of the runbook took."""
        assert not isinstance(self.taken, TheirArchive)
        roots, entries = self.taken.head.roots, self.entries
        signs = (*CONFIG_NAMES, "state/openclaw.sqlite")
        states = (root for root in roots if root in entries and any(f"{root}/{sign}" in entries for sign in signs))
        if not (state := next(states, None)):
            raise NoInstallError
        links = (root for root in roots if root in entries and entries[root].link)
        named = (link for link in links if os.path.normpath(Path(parent_of(link), entries[link].link)) == state)
        layout = _usual(next(named, state))
        configs = [*(f"{state}/{name}" for name in CONFIG_NAMES), *(root for root in roots if ".json" in root[-6:])]
        config = next((path for path in configs if path in entries), layout.config)
        is_contained = self.taken.entry(config) and _CONTAINER_STATE.encode() in b"".join(self.taken.contents(config))
        if is_contained and layout.state != _CONTAINER_STATE:
            return _usual(_CONTAINER_STATE)._replace(mounts={_CONTAINER_STATE: state})
        return layout._replace(config=layout.state + config[len(state) :] if parent_of(config) == state else config)


def _usual(state: str) -> Layout:
    """OpenClaw's archive does not name the home."""
    name, usual = os.path.basename(state), _USUAL_HOME.match(state)
    home = usual[0] if usual and not name.startswith(STATE_NAMES) else os.path.dirname(state)
    variables = {} if name in STATE_NAMES else {"OPENCLAW_STATE_DIR": state}
    if name.startswith(STATE_NAMES) and (profile := name.partition("-")[2]):
        variables["OPENCLAW_PROFILE"] = profile
    return Layout(home, state, f"{state}/{CONFIG_NAMES[0]}", f"{state}/credentials", variables=variables)


def _checked(layout: Layout) -> Layout:
    mounts = layout.mounts or {}
    for path in (
        layout.home,
        layout.state,
        layout.config,
        layout.credentials,
        *layout.workspaces,
        *mounts,
        *mounts.values(),
    ):
        if not path.startswith("/") or path.startswith("//") or "\0" in path or os.path.normpath(path) != path:
            raise ValueError(f"an unusable path: {path!r}")
    if layout.state == "/" or not all(isinstance(text, str) for text in (layout.release, *layout.variables.values())):
        raise ValueError("an unusable description of the install")
    return layout
