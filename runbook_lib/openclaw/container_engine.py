"""Asks Docker or Podman about containers, with only those commands and fields that the two share."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.openclaw.config import dig
from runbook_lib.openclaw.host import Output
from runbook_lib.openclaw.mounts import Mount, PathMap
from runbook_lib.text import last_lines

ENGINES = {"podman": "CONTAINER_HOST", "docker": "DOCKER_HOST"}  # and the variable that aims each elsewhere
OURS = "openclaw-runbook"  # the label of every container that we make; its value says what for
OFFICIAL_HOME = Path("/home/node")
_NAME = re.compile(r"(?:(podman|docker):)?([A-Za-z0-9][A-Za-z0-9_.-]*)")
_REMOTE = re.compile(r"(ssh|tcp|https?)://(?!([^/@]*@)?(localhost|127\.0\.0\.1|\[::1\])([:/]|$))")
_ABSENT = re.compile("no such (container|object)|no container with", re.IGNORECASE)
_ANSWER_SECONDS = 60


class EngineError(RunbookError):
    def __init__(self, detail: str) -> None:
        super().__init__(
            "engine_unreachable",
            "The container engine cannot be asked, so the container's mounts and state are unknown.",
            "Make `docker ps` or `podman ps` work as this user, on the machine that runs the container.",
            detail=detail,
        )


@dataclass(frozen=True)
class Engine:
    name: str
    program: str
    environ: Mapping[str, str]

    def ask(self, *args: str, seconds: float = _ANSWER_SECONDS) -> Output:
        """Unlike a command of OpenClaw's, it needs no scratch folder: `check` writes nothing."""
        if _REMOTE.match(self.environ.get(variable := ENGINES[self.name], "")):
            raise EngineError(f"{variable} names another machine, whose files are not these.")
        try:
            done = subprocess.run(
                [self.program, *args], env=self.environ, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise EngineError(f"{self.name}: {error}") from None
        return Output(done.returncode, os.fsdecode(done.stdout), os.fsdecode(done.stderr))

    def ids(self, *options: str) -> list[str]:
        if (output := self.ask("ps", "--quiet", "--no-trunc", *options)).code:
            raise EngineError(f"{self.name}: {output.complaint}")
        return output.stdout.split()

    def inspect(self, names: Sequence[str]) -> "list[Container]":
        """Those of them that exist."""
        if not names:
            return []
        output = self.ask("container", "inspect", *names)
        if output.code and not _ABSENT.search(output.stderr):
            raise EngineError(f"{self.name}: {output.complaint}")
        try:
            return [Container(self, facts) for facts in json.loads(output.stdout or "[]") if facts["Id"]]
        except (ValueError, TypeError, KeyError):
            raise EngineError(f"{self.name} answered: {last_lines(output.stdout)}") from None

    def named(self, name: str) -> "Container | None":
        """While we hold a container stopped that then removes itself, its placeholder answers for it."""
        return next((found for each in (name, placeholder_of(name)) for found in self.inspect([each])), None)


def placeholder_of(name: str) -> str:
    return f"{name}.{OURS}"


@dataclass(frozen=True)
class Container:
    """As the engine described it at one moment."""

    engine: Engine
    facts: Mapping[str, Any]

    def get(self, key: str) -> Any:
        return dig(self.facts, key)

    @property
    def name(self) -> str:
        return str(self.get("Name")).removeprefix("/").removesuffix(placeholder_of(""))

    @property
    def address(self) -> str:
        """As --container takes it."""
        return f"{self.engine.name}:{self.name}"

    @property
    def status(self) -> str:
        return str(self.get("State.Status"))

    @property
    def is_up(self) -> bool:
        return self.status in ("running", "restarting", "paused", "stopping")

    @property
    def labels(self) -> Mapping[str, str]:
        return self.get("Config.Labels") or {}

    @property
    def words(self) -> list[str]:
        """Of its command, also where a shell is given that as one argument."""
        return " ".join([self.get("Path") or "", *(self.get("Args") or ())]).split()

    @property
    def paths(self) -> PathMap:
        return PathMap(tuple(self._mounts()))

    @property
    def variables(self) -> dict[str, str]:
        pairs = (entry.partition("=") for entry in self.get("Config.Env") or ())
        variables = {name: value for name, is_set, value in pairs if is_set}
        return variables | {"HOME": variables.get("HOME") or str(self._home())}

    def option(self, flag: str, words: Sequence[str] | None = None) -> str | None:
        """Its value among `words`, by default in the container's command."""
        found = re.search(rf"(?:^| ){flag}[= ](\S+)", " ".join(self.words if words is None else words))
        return found[1] if found else None

    def _mounts(self) -> Iterator[Mount]:
        for mount in self.get("Mounts") or ():
            if mount.get("Type") in ("bind", "volume") and (source := mount.get("Source")):
                if not os.path.lexists(source):  # Docker Desktop names a shared folder as its virtual machine does
                    source = source.removeprefix("/host_mnt")
                inside, volume = Path(os.path.normpath(mount["Destination"])), mount.get("Name") or ""
                yield Mount(inside, Path(os.path.realpath(source)), mount.get("RW", True), volume)

    def _home(self) -> Path:
        """The engine takes it from the image's list of users, which it does not show."""
        states = (mount.inside.parent for mount in self._mounts() if mount.inside.name.startswith(".openclaw"))
        user = (self.get("Config.User") or "root").partition(":")[0]
        usual = Path("/root") if user in ("root", "0") else OFFICIAL_HOME if user.isdecimal() else Path("/home", user)
        return next(states, usual)


def engines_in(environ: Mapping[str, str]) -> list[Engine]:
    found = ((name, shutil.which(name, path=environ.get("PATH", ""))) for name in ENGINES)
    return [Engine(name, os.path.abspath(program), dict(environ)) for name, program in found if program]


def find_container(given: str, environ: Mapping[str, str]) -> Container:
    """By its name, or by ENGINE:NAME. It need not run."""
    if not (match := _NAME.fullmatch(given)):
        raise UsageError(
            "bad_container",
            "The value of `container` is no container's name.",
            "Give it as `docker ps --all` or `podman ps --all` lists it.",
        )
    engines = [engine for engine in engines_in(environ) if match[1] in (None, engine.name)]
    found: list[Container] = []
    failures = [] if engines else [f"No {match[1] or 'docker or podman'} is on PATH"]
    for engine in engines:
        try:
            found += filter(None, [engine.named(match[2])])
        except EngineError as error:
            failures.append(error.detail)
    if len({container.get("Id") for container in found}) > 1:  # `docker` may be Podman under another name
        message = "Both Docker and Podman have a container of that name."
        raise UsageError("container_ambiguous", message, "Write docker:NAME or podman:NAME.", detail=given)
    if found:
        return found[0]
    if failures:
        raise EngineError("\n".join(failures))
    raise UsageError(
        "no_container",
        "There is no container of that name.",
        "See `docker ps --all` or `podman ps --all`, as the user who runs it. After `docker compose down`,"
        " `docker compose create` brings it back without starting it.",
        detail=given,
    )


def containers_mounting(folder: Path, environ: Mapping[str, str]) -> tuple[list[Container], list[str]]:
    """Those that can write to it, and what each engine said that could not be asked."""
    found: dict[str, Container] = {}
    failures = []
    for engine in engines_in(environ):
        try:
            for container in engine.inspect(engine.ids("--all")):
                is_one_off = container.labels.get(OURS, "placeholder") != "placeholder"
                if writes_to(container, folder) and not is_one_off:
                    found.setdefault(container.get("Id"), container)
        except EngineError as error:
            failures.append(error.detail)
    return list({container.address: container for container in found.values()}.values()), failures


def writes_to(container: Container, folder: Path) -> bool:
    paths = container.paths
    mount = paths.mount_at(inside) if (inside := paths.to_inside(os.path.realpath(folder))) else None
    return bool(mount and mount.writable)
