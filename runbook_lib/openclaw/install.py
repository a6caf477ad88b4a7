"""Finds an install from the environment by OpenClaw's rules, without starting OpenClaw."""

import json
import os
import pwd
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from dotenv import dotenv_values

from runbook_lib.errors import UsageError
from runbook_lib.files import is_readable, sha256_of
from runbook_lib.openclaw.agents import Agent, Surroundings, agents_of, expand_home, guess_config
from runbook_lib.openclaw.config import READ_FAILED, Config, copies_of, objections, read_config
from runbook_lib.openclaw.databases import rows
from runbook_lib.openclaw.host import Host, Output, does_not_start, packaged_version
from runbook_lib.openclaw.memory import hash_of, memory_files
from runbook_lib.openclaw.releases import DIALECTS, VERSION, Dialect, dialect_of
from runbook_lib.places import private_folder

_PATH_VARIABLES = (
    "OPENCLAW_HOME",
    "OPENCLAW_STATE_DIR",
    "OPENCLAW_CONFIG_PATH",
    "OPENCLAW_OAUTH_DIR",
    "OPENCLAW_WORKSPACE_DIR",
)
_CHOOSERS = ("HOME", "OPENCLAW_PROFILE", *_PATH_VARIABLES)
STATE_NAMES = (".openclaw", ".clawdbot")
SHARED_DATABASE = "<shared database>"  # its role
MIGRATED_FILES = ("AGENTS.md", "TOOLS.md", "HEARTBEAT.md", "openclaw-workspace-state.json")  # in a workspace
_CONFIG_NAMES = ("openclaw.json", "clawdbot.json")
_QUIET = {"NO_COLOR": "1", "OPENCLAW_NO_AUTO_UPDATE": "1"}
# These would send a command to an install that we cannot see.
_ELSEWHERE = ("OPENCLAW_CONTAINER", "OPENCLAW_GATEWAY_URL")
_PROFILE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True)
class Install:
    """An install as it was when it was read. Whatever changes its config calls `reread`."""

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
        return self.state / "state/openclaw.sqlite"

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
        return self.state.is_dir() or self.config.problem != "missing"

    def agents_in(self, config: Config) -> tuple[Agent, ...]:
        """The agents that another config would give it."""
        return agents_of(config, Surroundings(self.dialect, self.environ, self.home, self.state))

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

    def reread(self) -> "Install":
        return locate(self.host.environ, self.profile, self.dialect.release).on(self.host)

    def command(self, *args: str) -> tuple[list[str], dict[str, str]]:
        """The arguments and the environment that aim a subcommand of OpenClaw's at this install."""
        environ = {name: value for name, value in self.environ.items() if name not in (*_ELSEWHERE, "FORCE_COLOR")}
        if self.dialect.moves_legacy_state and self.state.name == STATE_NAMES[1]:
            environ["OPENCLAW_STATE_DIR"] = str(self.state)
        if self.host.owner:  # root's cache does not belong in their home, and 2026.9 refuses one that is theirs
            environ["XDG_CACHE_HOME"] = str(private_folder("cache"))
        profile = ["--profile", self.profile] if self.profile else []
        return [str(self.host.program), *profile, *args], environ | _QUIET

    def run(self, *args: str, env: Mapping[str, str] | None = None, seconds: float | None = None) -> Output:
        """Run a subcommand. A non-zero exit is the caller's to judge; only a timeout raises."""
        argv, environ = self.command(*args)
        limit = seconds or self.host.time_limit(" ".join(args))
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
        if packaged := packaged_version(self.host.program):
            return packaged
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


def locate(environ: Mapping[str, str], profile: str | None = None, version: str | None = None) -> Install:
    """The install that `openclaw [--profile P]` would use. With no `version`, its own files decide."""
    if profile and not _PROFILE.fullmatch(profile):
        raise UsageError("bad_profile", "The value of `profile` is no profile name.", "Use letters, digits, _ and -.")
    selector = selector_of(environ)
    env = {k: v for k, v in environ.items() if k not in _CHOOSERS} | selector
    account_home = Path(env.get("HOME") or pwd.getpwuid(os.getuid()).pw_dir)
    home = expand_home(env.get("OPENCLAW_HOME", "~"), account_home)
    if profile:
        _select_profile(env, profile, home)
    env = _from_files(env, home) | env
    folders = _state_folders(env, home)  # a .env file can move the state folder, too
    state = _first_existing(folders)
    if env.get("OPENCLAW_CONFIG_PATH"):
        config_path = expand_home(env["OPENCLAW_CONFIG_PATH"], home)
    else:
        config_path = _first_existing([folder / n for folder in (state, *folders) for n in _CONFIG_NAMES])

    config = read_config(config_path, env)
    readable = guess_config(config, env) if config.problem else config
    dialect = dialect_of(version or _release_of(readable, state, env))
    agents = agents_of(readable, Surroundings(dialect, env, home, state), guessed=bool(config.problem))
    credentials = expand_home(env.get("OPENCLAW_OAUTH_DIR") or str(state / "credentials"), home)
    return Install(
        Host(dict(environ)), dialect, profile or None, selector, env, home, state, config, credentials, agents
    )


def _release_of(config: Config, state: Path, environ: Mapping[str, str]) -> str | None:
    """By the config's stamp; without one, by the schema of the agents' databases, or else the program on PATH."""
    if stamp := config.get("meta.lastTouchedVersion"):
        return str(stamp)
    databases = state.glob("agents/*/agent/openclaw-agent.sqlite")
    schemas = [schema for database in databases for schema in rows(database, "PRAGMA user_version")]
    if known := [dialect.release for dialect in DIALECTS if dialect.agent_schema in schemas]:
        return known[0]
    program = shutil.which("openclaw", path=environ.get("PATH", ""))
    return packaged_version(Path(program)) if program else None


def require_install(environ: Mapping[str, str], profile: str | None = None, version: str | None = None) -> Install:
    install = locate(environ, profile, version)
    if not install.exists:
        raise UsageError(
            "no_install",
            "There is no OpenClaw install here.",
            "Choose yours with --profile or OPENCLAW_STATE_DIR, or try `runbook drill`.",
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
        if expand_home(env.get("OPENCLAW_CONFIG_PATH", "~"), home) == inherited / _CONFIG_NAMES[0]:
            del env["OPENCLAW_CONFIG_PATH"]
    env["OPENCLAW_PROFILE"] = profile
    env.setdefault("OPENCLAW_CONFIG_PATH", os.path.join(env["OPENCLAW_STATE_DIR"], _CONFIG_NAMES[0]))


def _state_folders(env: Mapping[str, str], home: Path) -> list[Path]:
    named = env.get("OPENCLAW_STATE_DIR")
    return [expand_home(named, home)] if named else [home / name for name in STATE_NAMES]


def _first_existing(paths: list[Path]) -> Path:
    return next((path for path in paths if os.path.exists(path)), paths[0])


def _from_files(env: Mapping[str, str], home: Path) -> dict[str, str]:
    """The variables in OpenClaw's .env files. The state folder's own file wins."""
    state, named = _first_existing(_state_folders(env, home)), "OPENCLAW_STATE_DIR" in env
    values: dict[str, str] = {}
    if not named and (config := env.get("OPENCLAW_CONFIG_PATH")):
        # This one is read along with the config, too late to choose the install.
        beside = _dotenv(expand_home(config, home).parent / ".env")
        values = {name: value for name, value in beside.items() if name not in _CHOOSERS}
    if not named or state == home / STATE_NAMES[0]:
        values |= _dotenv(home / ".config/openclaw/gateway.env")
    return values | _dotenv(state / ".env")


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
            other = locate(environ, version=install.dialect.release)
            in_use = other.config.problem != "missing" or any(map(memory_files, other.workspaces))
            if in_use and not _is_copy(other, install):
                found.append(other)
    return found


def _is_copy(other: Install, install: Install) -> bool:
    """A state folder that someone copied aside still names our workspaces, but does not use them."""
    token = install.config.get("gateway.auth.token")
    same_workspaces = set(other.workspaces) <= set(install.workspaces)
    return isinstance(token, str) and other.config.get("gateway.auth.token") == token and same_workspaces
