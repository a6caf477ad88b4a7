"""Finds an install from the environment by OpenClaw's rules, without starting OpenClaw."""

import json
import os
import pwd
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from dotenv import dotenv_values

from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.files import is_absent, is_readable, sha256_of
from runbook_lib.openclaw.agents import Agent, Surroundings, agents_of, expand_home, guess_config
from runbook_lib.openclaw.config import READ_FAILED, Config, copies_of, objections, read_config
from runbook_lib.openclaw.container import ContainerHost
from runbook_lib.openclaw.container_engine import find_container
from runbook_lib.openclaw.container_signs import recognise
from runbook_lib.openclaw.databases import rows
from runbook_lib.openclaw.host import Host, Output, does_not_start
from runbook_lib.openclaw.memory import NOTES_FOLDER, hash_of, memory_files
from runbook_lib.openclaw.mounts import PathMap, is_unmounted
from runbook_lib.openclaw.releases import DIALECTS, VERSION, Dialect, dialect_of
from runbook_lib.paths import route
from runbook_lib.places import private_folder

_PATH_VARIABLES = (
    "OPENCLAW_HOME",
    "OPENCLAW_STATE_DIR",
    "OPENCLAW_CONFIG_PATH",
    "OPENCLAW_OAUTH_DIR",
    "OPENCLAW_WORKSPACE_DIR",
)
CHOOSERS = ("HOME", "OPENCLAW_PROFILE", *_PATH_VARIABLES)
STATE_NAMES = (".openclaw", ".clawdbot")
SHARED_DATABASE = "<shared database>"  # its role
SHARED_DATABASE_FILE = "state/openclaw.sqlite"  # in the state folder
MIGRATED_FILES = ("AGENTS.md", "TOOLS.md", "HEARTBEAT.md", "openclaw-workspace-state.json")  # in a workspace
CONFIG_NAMES = ("openclaw.json", "clawdbot.json")
_QUIET = {"NO_COLOR": "1", "OPENCLAW_NO_AUTO_UPDATE": "1"}
# These would send a command to an install that we cannot see.
_ELSEWHERE = ("OPENCLAW_CONTAINER", "OPENCLAW_GATEWAY_URL")
NO_CONTAINER = "none"  # as a container's name: the install is this machine's own, whatever it looks like
_PROFILE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True)
class Install:
    """An install as it was when it was read. Whatever changes its config calls `reread`.

    Every Path in it is this machine's. The texts in `config.data` and `environ` are OpenClaw's, which differ in a
    container: `path` and `inside` lead from one to the other.
    """

    host: Host
    dialect: Dialect
    profile: str | None  # given as --profile
    selector: Mapping[str, str]  # the variables that chose this install
    environ: Mapping[str, str]  # as OpenClaw sees it, its .env files included
    home: Path
    state: Path
    config: Config
    credentials: Path
    agents: tuple[Agent, ...]

    @property
    def database(self) -> Path:
        return self.host.paths.to_host(self.inside(self.state) / SHARED_DATABASE_FILE)

    @property
    def databases(self) -> dict[Path, str]:
        """Each with its role. Some may be absent."""
        own = {path: agent.database_role for agent in self.agents for path in agent.databases}
        return {self.database: SHARED_DATABASE} | own

    @property
    def workspaces(self) -> list[Path]:
        return list(dict.fromkeys(agent.workspace for agent in self.agents))

    @property
    def config_files(self) -> list[Path]:
        """The config, what it includes, its earlier copies and the variables that it may use."""
        return [self.config.path, *self.config.includes, *copies_of(self.config.path), self.state / ".env"]

    @property
    def config_digest(self) -> str:
        files = [self.config.path, *self.config.includes, self.state / ".env"]
        return hash_of(json.dumps([sha256_of(path) if is_readable(path) else None for path in files]))

    @property
    def roots(self) -> list[Path]:
        """Everything that belongs to the install. Some may be nested, or absent."""
        own = [path for agent in self.agents for path in (agent.workspace, agent.directory)]
        chats = (path for agent in self.agents for path in agent.chat_files)
        own += [path for path in chats if not path.is_relative_to(self.state)]
        return [self.state, self.credentials, *self.config_files, *own]

    @property
    def exists(self) -> bool:
        return self.state.is_dir() or self.config.problem != "missing" or is_unmounted(self.state)

    def path(self, text: str, folder: Path | None = None) -> Path:
        """Of a path that OpenClaw reads or prints. A relative one starts from `folder`, by default the home."""
        start = folder if folder and not text.startswith("~") else self.home
        return self.host.paths.to_host(expand_home(text, self.inside(start)))

    def inside(self, path: str | Path) -> Path:
        """As OpenClaw names it: the only form that may be given to it, or written into the install."""
        if inside := self.host.paths.to_inside(path):
            return inside
        raise UsageError(
            "outside_mounts",
            "The container cannot see that path: it lies in none of its mounts.",
            "Use a folder that is mounted.",
            detail=str(path),
        )

    def read_config(self, path: Path, files: Mapping[Path, bytes] = {}) -> Config:
        return read_config(path, self.environ, files=files, paths=self.host.paths)

    def agents_in(self, config: Config) -> tuple[Agent, ...]:
        """The agents that another config would give it."""
        home, state = self.inside(self.home), self.inside(self.state)
        return agents_of(config, Surroundings(self.dialect, self.environ, home, state, self.host.paths))

    def objections(self, config: Config) -> list[str]:
        """What this release would refuse in a config that parses."""
        return list(objections(config, self.dialect))

    def agent(self, name: str) -> Agent:
        for agent in self.agents:
            if agent.id == name.strip().lower():
                return agent
        known = ", ".join(agent.id for agent in self.agents)
        raise UsageError(
            "unknown_agent",
            "The value of `agent` names no agent of this install.",
            "Use one of its agents.",
            detail=f"{name} is not one of: {known}",
        )

    def on(self, host: Host) -> "Install":
        return replace(self, host=host)

    def reread(self, version: str | None = None) -> "Install":
        return install_on(self.host, self.profile, version or self.dialect.release)

    def command(self, *args: str) -> tuple[list[str], dict[str, str]]:
        """The arguments and the environment that aim a subcommand of OpenClaw's at this install."""
        environ = {name: value for name, value in self.environ.items() if name not in (*_ELSEWHERE, "FORCE_COLOR")}
        if self.dialect.moves_legacy_state and self.state.name == STATE_NAMES[1]:
            environ["OPENCLAW_STATE_DIR"] = str(self.inside(self.state))
        # Root's cache does not belong in their home, and 2026.9 refuses one that is theirs.
        if self.host.owner and not self.host.address:
            environ["XDG_CACHE_HOME"] = str(private_folder("cache"))
        profile = ["--profile", self.profile] if self.profile else []
        return [str(self.host.program), *profile, *args], environ | _QUIET

    def run(self, *args: str, env: Mapping[str, str] | None = None, seconds: float | None = None) -> Output:
        """Run a subcommand. A non-zero exit is the caller's to judge; only a timeout raises."""
        argv, environ = self.command(*args)
        limit = seconds or self.host.time_limit(" ".join(args))
        if self.host.address:  # there it runs as the owner, who must be able to use what root has just written
            self.hand_over()
        try:
            return self.host.run(argv, {**environ, **(env or {})}, seconds=limit, name=f"`openclaw {args[0]}`")
        finally:
            self.hand_over()

    def migrate(self) -> Output:
        """From an older release's files. The first pass may only migrate the shared database, and refuse the rest."""
        policy = {"OPENCLAW_SERVICE_REPAIR_POLICY": "external"}  # the doctor leaves the gateway's service alone
        for _pass in range(3):
            if not (output := self.run("doctor", "--fix", "--non-interactive", env=policy)).code:
                break
        return output

    def hand_over(self) -> None:
        """After root has written to another user's install."""
        self.host.hand_over(self.roots)

    def version(self) -> str:
        """Of the program, which need not be the one that wrote these files."""
        if release := self.host.release:
            return release
        output = self.run("--version")
        if output.code or not (match := VERSION.search(output.stdout)):
            raise does_not_start(output.complaint)
        return match[0]

    def validate(self, env: Mapping[str, str] | None = None) -> tuple[bool | None, str]:
        """Whether OpenClaw accepts the config (None if it would not say), and its private complaint."""
        output = self.run("config", "validate", "--json", env=env)
        answer = output.json if isinstance(output.json, dict) else {}
        if not isinstance(answer.get("valid"), bool):
            return None, output.complaint
        issues = "\n".join(f"{issue.get('path')}: {issue.get('message')}" for issue in answer.get("issues", []))
        return None if READ_FAILED in issues else answer["valid"] and not output.code, issues


def selector_of(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that decide which install is meant. Paths are made absolute: we run OpenClaw elsewhere."""
    values = {name: environ.get(name, "").strip() for name in ("HOME", *_PATH_VARIABLES)}
    chosen = {
        name: value if value.startswith("~") else os.path.abspath(value)
        for name, value in values.items()
        if value not in ("", "undefined", "null")
    }
    if profile := environ.get("OPENCLAW_PROFILE", "").strip():
        chosen["OPENCLAW_PROFILE"] = profile
    return chosen


def locate(
    environ: Mapping[str, str], profile: str | None = None, version: str | None = None, container: str | None = None
) -> Install:
    """The install that `openclaw [--container C] [--profile P]` would use. With no `version`, its own files decide."""
    chosen = container or environ.get("RUNBOOK_CONTAINER", "").strip() or environ.get("OPENCLAW_CONTAINER", "").strip()
    host: Host | None
    if chosen and chosen != NO_CONTAINER:
        host = ContainerHost.of(find_container(chosen, environ))
    else:
        local = install_on(Host(dict(environ)), profile, version)
        named = (path for agent in local.agents for path in (agent.directory, agent.workspace))
        if chosen or not (host := recognise(local.state, named, environ)):
            return local
        profile = None  # it chose the folder on this machine
    if not isinstance(host, ContainerHost):
        return install_on(host, profile, version)
    install = install_on(host, profile or host.container.option("--profile"), version)
    _require_same_view(install)
    return install.on(replace(host, user_of=install.state))


def connect(
    environ: Mapping[str, str], profile: str | None, program: str | None, container: str | None = None
) -> Install:
    """The install with a host that can run its OpenClaw, read by the rules of that release. It need not exist."""
    install = locate(environ, profile, container=container)
    host = install.host.with_program(program)
    return install_on(host, install.profile, host.release)


def install_on(host: Host, profile: str | None = None, version: str | None = None) -> Install:
    if profile and not _PROFILE.fullmatch(profile):
        raise UsageError("bad_profile", "The value of `profile` is no profile name.", "Use letters, digits, _ and -.")
    paths = host.paths
    env = {k: v for k, v in host.variables.items() if k not in CHOOSERS} | selector_of(host.variables)
    account_home = Path(env.get("HOME") or pwd.getpwuid(os.getuid()).pw_dir)
    home = expand_home(env.get("OPENCLAW_HOME", "~"), account_home)
    if profile:
        _select_profile(env, profile, home)
    env = _from_files(env, home, paths) | env
    folders = _state_folders(env, home)  # a .env file can move the state folder, too
    state = _first_existing(folders, paths)
    if env.get("OPENCLAW_CONFIG_PATH"):
        config_path = expand_home(env["OPENCLAW_CONFIG_PATH"], home)
    else:
        config_path = _first_existing([folder / n for folder in (state, *folders) for n in CONFIG_NAMES], paths)

    config = read_config(paths.to_host(config_path), env, paths=paths)
    readable = guess_config(config, env) if config.problem else config
    dialect = dialect_of(version or _release_of(readable, paths.to_host(state)) or host.release)
    around = Surroundings(dialect, env, home, state, paths)
    agents = agents_of(readable, around, guessed=bool(config.problem))
    credentials = around.path(env.get("OPENCLAW_OAUTH_DIR") or state / "credentials")
    selector, home, state = selector_of(host.environ), paths.to_host(home), paths.to_host(state)
    return Install(host, dialect, profile or None, selector, env, home, state, config, credentials, agents)


def _require_same_view(install: Install) -> None:
    """A container's files are read from here, so they must be readable, and be the ones that it sees."""
    paths = install.host.paths
    for mount in paths.mounts or ():
        # A folder that was deleted is a fault to diagnose. One that has no trace here lies in a virtual machine.
        is_deleted = not mount.volume and is_absent(mount.outside) and Path(*mount.outside.parts[:3]).is_dir()
        is_needed = any(root.is_relative_to(mount.outside) for root in install.roots)
        if is_needed and not is_deleted and not os.access(mount.outside, os.R_OK):
            raise RunbookError(
                "mount_unreadable",
                "The container keeps the install in a mount that cannot be read from here.",
                "On Linux, run this with sudo. Docker Desktop and `podman machine` keep volumes in a virtual machine:"
                " stop the container, copy the folder out with `docker cp NAME:FOLDER DIR`, and mount DIR instead.",
                detail=f"{mount.inside} is mounted from {mount.outside}",
            )
    notes = [path for top in install.workspaces for path in (top / NOTES_FOLDER, *top.glob("*.md"), *memory_files(top))]
    places = [*install.roots, *install.databases, *(agent.sessions for agent in install.agents), *notes]
    links = {Path(link) for place in places for link in route(place)[:-1]}
    if astray := sorted(f"{link} -> {link.readlink()}" for link in links if paths.leads_astray(link)):
        raise RunbookError(
            "link_leaves_mount",
            "A link in the install leads to other files from this machine than from inside the container.",
            "Make it a relative link within its mount, or mount what it points at in its place.",
            detail="\n".join(astray),
        )


def _release_of(config: Config, state: Path) -> str | None:
    """By the config's stamp; without one, by the schema of the agents' databases."""
    if stamp := config.get("meta.lastTouchedVersion"):
        return str(stamp)
    databases = state.glob("agents/*/agent/openclaw-agent.sqlite")
    schemas = [schema for database in databases for schema in rows(database, "PRAGMA user_version")]
    return next((dialect.release for dialect in DIALECTS if dialect.agent_schema in schemas), None)


def require_install(environ: Mapping[str, str], profile: str | None = None, version: str | None = None) -> Install:
    return existing(locate(environ, profile, version))


def existing(install: Install) -> Install:
    if not install.exists:
        raise UsageError(
            "no_install",
            "There is no OpenClaw install here.",
            "Choose yours with --profile, --container or OPENCLAW_STATE_DIR, or try `runbook drill`.",
            detail=f"Looked for {install.state}",
        )
    return install


def profile_state(home: Path, profile: str) -> Path:
    return home / (".openclaw" if profile.lower() == "default" else f".openclaw-{profile}")


def service_names(profile: str) -> dict[str, str]:
    """A profile's systemd unit and launchd label, by the variables that override them."""
    default = profile.lower() == "default"
    return {
        "OPENCLAW_SYSTEMD_UNIT": "openclaw-gateway" if default else f"openclaw-gateway-{profile}",
        "OPENCLAW_LAUNCHD_LABEL": f"ai.openclaw.{'gateway' if default else profile}",
    }


def _select_profile(env: dict[str, str], profile: str, home: Path) -> None:
    """Variables that merely spell out another profile's defaults, as a gateway's shell has them, give way."""
    former = env.get("OPENCLAW_PROFILE", "default")
    for variable, name in service_names(former).items():
        if env.get(variable) in (name, f"{name}.service"):
            del env[variable]
    inherited = profile_state(home, former)
    if expand_home(env.get("OPENCLAW_STATE_DIR", str(inherited)), home) == inherited:
        env["OPENCLAW_STATE_DIR"] = str(profile_state(home, profile))
        if expand_home(env.get("OPENCLAW_CONFIG_PATH", "~"), home) == inherited / CONFIG_NAMES[0]:
            del env["OPENCLAW_CONFIG_PATH"]
    env["OPENCLAW_PROFILE"] = profile
    env.setdefault("OPENCLAW_CONFIG_PATH", os.path.join(env["OPENCLAW_STATE_DIR"], CONFIG_NAMES[0]))


def _state_folders(env: Mapping[str, str], home: Path) -> list[Path]:
    named = env.get("OPENCLAW_STATE_DIR")
    return [expand_home(named, home)] if named else [home / name for name in STATE_NAMES]


def _first_existing(places: list[Path], paths: PathMap) -> Path:
    return next((place for place in places if os.path.exists(paths.to_host(place))), places[0])


def _from_files(env: Mapping[str, str], home: Path, paths: PathMap) -> dict[str, str]:
    """The variables in OpenClaw's .env files. The state folder's own file wins."""
    state, named = _first_existing(_state_folders(env, home), paths), "OPENCLAW_STATE_DIR" in env
    values: dict[str, str] = {}
    if not named and (config := env.get("OPENCLAW_CONFIG_PATH")):
        # This one is read along with the config, too late to choose the install.
        beside = _dotenv(paths.to_host(expand_home(config, home).parent / ".env"))
        values = {name: value for name, value in beside.items() if name not in CHOOSERS}
    if not named or state == home / STATE_NAMES[0]:
        values |= _dotenv(paths.to_host(home / ".config/openclaw/gateway.env"))
    return values | _dotenv(paths.to_host(state / ".env"))


def _dotenv(path: Path) -> dict[str, str]:
    if not is_readable(path):
        return {}
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        return {name: value for name, value in dotenv_values(stream=stream, interpolate=False).items() if value}


def neighbours_of(install: Install) -> list[Install]:
    found = []
    for home in {install.home, Path(install.selector.get("HOME", install.home))}:
        for state in (*(home / name for name in STATE_NAMES), *home.glob(f"{STATE_NAMES[0]}-*")):
            if not os.path.isdir(state) or os.path.realpath(state) == os.path.realpath(install.state):
                continue
            environ = {"HOME": str(home), "OPENCLAW_STATE_DIR": str(state)}
            if profile := state.name.partition("-")[2]:
                environ["OPENCLAW_PROFILE"] = profile
            other = install_on(Host(environ), version=install.dialect.release)
            in_use = other.config.problem != "missing" or any(map(memory_files, other.workspaces))
            if in_use and not _is_copy(other, install):
                found.append(other)
    return found


def _is_copy(other: Install, install: Install) -> bool:
    """A state folder that someone copied aside still names our workspaces, but does not use them."""
    token = install.config.get("gateway.auth.token")
    same_workspaces = set(other.workspaces) <= set(install.workspaces)
    return isinstance(token, str) and other.config.get("gateway.auth.token") == token and same_workspaces
