"""A container as an install's host. Commands run in it if it runs, and otherwise in a one-off container like it."""

import csv
import io
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from runbook_lib.errors import RunbookError
from runbook_lib.files import own_like, set_owner
from runbook_lib.gate.findings import FINDINGS
from runbook_lib.openclaw.container_engine import OURS, Container, EngineError, placeholder_of, writes_to
from runbook_lib.openclaw.host import Host, Launch, Output, does_not_start, owner_if_root, run_limited
from runbook_lib.openclaw.mounts import Mount, PathMap
from runbook_lib.openclaw.releases import VERSION
from runbook_lib.places import scratch_folder

_SHARED = Path("/runbook")  # where a one-off container finds folders of ours
_UNIT = "PODMAN_SYSTEMD_UNIT"  # the label of a container that systemd runs, as with Quadlet
_NOT_STARTED = (125, 126, 127)  # both engines' exit codes for their own failures, and for a program that is absent
_STOP_SECONDS = 330  # a gateway finishes its work first
_COPIED_LISTS = {"ExtraHosts": "--add-host", "GroupAdd": "--group-add", "Dns": "--dns", "CapDrop": "--cap-drop"}


@dataclass(frozen=True, kw_only=True)
class ContainerHost(Host):
    container: Container
    user_of: Path | None = None  # a folder that belongs to the container's user
    isolated: bool = False  # its mounts are not the container's, so every command needs a one-off container
    offline: bool = False
    lent: tuple[Path, ...] = ()  # folders of ours among its mounts

    @classmethod
    def of(cls, container: Container, *, notice: str = "") -> Self:
        return cls(container.engine.environ, paths=container.paths, notice=notice, container=container)

    @property
    def address(self) -> str:
        return self.container.address

    @property
    def variables(self) -> Mapping[str, str]:
        return self.container.variables

    @property
    def release(self) -> str | None:
        stated = VERSION.fullmatch(self.container.labels.get("org.opencontainers.image.version", ""))
        return stated[0] if stated else None

    @property
    def typed(self) -> list[str]:
        """A container with no config does not stay up, so this must work without it."""
        like = [*self._likeness(self.container), "--volumes-from", self.container.name]
        return [self.container.engine.name, "run", "--rm", "-it", *like, self.container.get("Config.Image"), "openclaw"]

    def with_program(self, given: str | None) -> Self:
        return replace(self, program=Path(given or "openclaw"))

    def sharing(self, folder: Path) -> Self:
        mounts = self.paths.mounts or ()
        return self.with_mounts([*mounts, Mount(_SHARED / str(len(mounts)), folder)], lent=[folder])

    def with_mounts(self, mounts: Iterable[Mount], lent: Iterable[Path] = ()) -> Self:
        return replace(self, paths=PathMap(tuple(mounts)), isolated=True, lent=(*self.lent, *lent))

    def remake_mounted_folders(self) -> None:
        """Those that were deleted. Podman would refuse to start without them, and Docker would make them for root."""
        for mount in self.paths.mounts or ():
            is_folder = not mount.inside.suffix and mount.inside.name != ".env"
            if self.user_of and is_folder and not mount.volume and not os.path.lexists(mount.outside):
                mount.outside.mkdir(0o700, parents=True)
                own_like(mount.outside, self.user_of.stat())

    def now(self) -> Container | None:
        return self.container.engine.named(self.container.name)

    def users_of(self, folder: Path) -> list[Container]:
        """The containers that are up and have it where ours has, such as Compose's for the CLI. Ours comes first."""
        engine, inside = self.container.engine, self.paths.to_inside(folder)
        up = (one for one in engine.inspect(engine.ids("--all")) if one.is_up and writes_to(one, folder))
        found = (one for one in up if one.paths.to_inside(folder) == inside)
        return sorted(found, key=lambda one: one.name != self.container.name)

    def is_still_acting(self) -> bool:
        """A one-off container outlives a client that was killed, and holds none of its locks."""
        return bool(self.container.engine.ids("--filter", f"label={OURS}={self._purpose(acting=True)}"))

    def has_process(self, pid: int) -> bool:
        return bool(
            (live := self._live()) and not live.engine.ask("exec", live.name, "test", "-d", f"/proc/{pid}").code
        )

    def run(self, argv: Sequence[str], environ: Mapping[str, str], *, seconds: float, name: str) -> Output:
        # Ending the client does not end what it started in a running container.
        with self.launching(["timeout", "-s", "KILL", f"{seconds + 5:g}", *argv], environ) as launch:
            output = run_limited(launch.argv, launch.environ, seconds=seconds, name=name, pass_fds=self.locks)
        if output.code in _NOT_STARTED:
            raise does_not_start(f"In the container {self.container.name}: {output.complaint}")
        return output

    @contextmanager
    def launching(
        self, argv: Sequence[str], environ: Mapping[str, str], *, with_input: bool = False
    ) -> Iterator[Launch]:
        engine, live = self.container.engine, self._live()
        attach = ["--interactive"] if with_input else []
        # What the caller has left out is blanked, since the container or its image would still set it.
        with self._variables(dict.fromkeys(self.variables, "") | dict(environ)) as (variables, ours):
            if live:
                _require_same_files(live)
                yield Launch([engine.program, "exec", *attach, *variables, live.name, *argv], ours, self)
                return
            name = f"{OURS}-{secrets.token_hex(6)}"
            self._lend_folders()
            options = [*attach, *variables, *self._one_off(name, self._purpose(acting=bool(self.locks)), argv)]
            inside = Container(engine, {**self.container.facts, "Name": name})
            try:
                yield Launch(
                    [engine.program, "run", "--rm", *options], ours, replace(self, container=inside, isolated=False)
                )
            finally:
                with suppress(EngineError):  # after a timeout or Ctrl-C it is still there
                    if engine.ids("--all", "--filter", f"name={name}"):
                        engine.ask("kill", name)
                        engine.ask("rm", "--force", name)

    def can_be_stopped(self, live: Container) -> bool:
        """And started again as it was. One that was run with --rm is gone once it stops."""
        return live.status != "paused" and (_UNIT in live.labels or not live.get("HostConfig.AutoRemove"))

    def stop(self) -> str:
        """What was said if it failed, otherwise nothing."""
        if not (live := self.now()) or not live.is_up:
            return ""
        engine, placeholder = live.engine, placeholder_of(live.name)
        if not (unit := live.labels.get(_UNIT)):
            return _failure(engine.ask("stop", "-t", str(_STOP_SECONDS), live.name, seconds=_STOP_SECONDS + 60))
        if live.get("HostConfig.AutoRemove"):  # the engine is the safest place for its mounts and variables
            engine.ask("rm", placeholder)
            with self._variables(self.variables) as (variables, ours):
                options = [
                    "--label",
                    f"{_UNIT}={unit}",
                    *variables,
                    *self._one_off(placeholder, "placeholder", live.words),
                ]
                if failure := _failure(replace(engine, environ=ours).ask("create", *options)):
                    return failure
        return self._systemctl("stop", unit)

    def start(self) -> str:
        """What was said if it failed, otherwise nothing."""
        if not (found := self.now()):
            return "The container is gone."
        self.remake_mounted_folders()
        if not (unit := found.labels.get(_UNIT)):
            return "" if found.is_up else _failure(found.engine.ask("start", found.name))
        if not (failure := self._systemctl("start", unit)) and found.engine.inspect([found.name]):
            found.engine.ask("rm", placeholder_of(found.name))
        return failure

    def _systemctl(self, verb: str, unit: str) -> str:
        argv = ["systemctl", *(["--user"] if os.geteuid() else []), verb, unit]
        return _failure(run_limited(argv, self.environ, seconds=self.time_limit(f"gateway {verb}"), name="`systemctl`"))

    def _live(self) -> Container | None:
        """One that keeps restarting takes no command."""
        found = None if self.isolated else self.now()
        return found if found and found.status == "running" else None

    def _purpose(self, *, acting: bool) -> str:
        return f"{'acting' if acting else 'asking'}.{self.container.name}"

    @contextmanager
    def _variables(self, variables: Mapping[str, str]) -> Iterator[tuple[list[str], dict[str, str]]]:
        """The options that set them, and the client's environment. A command line would show keys to every user."""
        named = {name: value for name, value in variables.items() if re.fullmatch(r"[^\s#=*]+", name)}
        long = {name: value for name, value in named.items() if "\n" in value}  # a file holds one to a line
        with scratch_folder() as folder:
            lines = (name if name in long else f"{name}={value}" for name, value in named.items())
            (file := folder / "variables").write_bytes(os.fsencode("\n".join(lines) + "\n"))
            yield ["--env-file", str(file)], {**self.environ, **long}

    def _one_off(self, name: str, purpose: str, argv: Sequence[str]) -> list[str]:
        """What follows `run` or `create`. The image is named by its id, since its tag may have moved on."""
        like = self.container
        options = ["--name", name, "--label", f"{OURS}={purpose}", "--pull", "never", "--no-healthcheck"]
        options += ["--workdir", like.get("Config.WorkingDir") or "/", *self._likeness(like)]
        for mount in self.paths.mounts or ():
            if mount.volume or os.path.exists(mount.outside):  # OpenClaw is to find missing what is missing
                options += ["--mount", _mount_option(mount)]
        return [*options, "--entrypoint", argv[0], like.get("Image"), *argv[1:]]

    def _likeness(self, like: Container) -> list[str]:
        """The options that give a new container the same user, network and limits."""
        level = (like.get("ProcessLabel") or "").split(":", 3)[3:]  # with another, SELinux would hide a `Z` mount
        pairs = [
            ("--user", like.get("Config.User")),
            ("--userns", _user_namespace(like)),
            ("--network", "none" if self.offline else _network(like)),
            *(("--security-opt", f"label=level:{one}") for one in level),
            *(("--security-opt", one) for one in like.get("HostConfig.SecurityOpt") or () if "seccomp" not in one),
            *((flag, one) for key, flag in _COPIED_LISTS.items() for one in like.get(f"HostConfig.{key}") or ()),
            *(
                ("--ulimit", f"{one['Name'].lower().removeprefix('rlimit_')}={one['Soft']}:{one['Hard']}")
                for one in like.get("HostConfig.Ulimits") or ()
            ),
        ]
        return [word for flag, value in dict.fromkeys(pairs) if value for word in (flag, value)]

    def _lend_folders(self) -> None:
        """Root's scratch folders, to the container's user."""
        if self.user_of and (owner := owner_if_root(self.user_of)):
            for folder in self.lent:
                for path in (folder, *folder.rglob("*")):
                    set_owner(path, *owner, follow=False)


@dataclass(frozen=True, kw_only=True)
class UnknownHost(Host):
    """The files are a container's, and no engine says which. Its `paths` are a guess."""

    home: Path
    state: Path  # as the container names it
    evidence: tuple[str, ...]

    @property
    def variables(self) -> Mapping[str, str]:
        return {"HOME": str(self.home), "OPENCLAW_STATE_DIR": str(self.state)}

    @property
    def release(self) -> str | None:
        return None

    def with_program(self, given: str | None) -> Self:
        why = FINDINGS["container_unknown"]
        raise RunbookError(why.code, why.text, why.next, detail="\n".join(self.evidence))


def require_owner(state: Path) -> None:
    """Only root can write files that then belong to another user."""
    if os.path.exists(state) and os.geteuid() not in (0, uid := state.stat().st_uid):
        raise RunbookError(
            "not_the_owner",
            "The container's files belong to another user, who could not use what you write there.",
            "Run this with sudo. With rootless Podman, give the container --userns=keep-id.",
            detail=f"{state} belongs to user {uid}",
        )


def _failure(output: Output) -> str:
    return (output.complaint or f"Exit code {output.code}") if output.code else ""


def _mount_option(mount: Mount) -> str:
    kind = "volume" if mount.volume else "bind"
    fields = [f"type={kind}", f"source={mount.volume or mount.outside}", f"target={mount.inside}"]
    csv.writer(line := io.StringIO(), lineterminator="").writerow(fields if mount.writable else [*fields, "ro=true"])
    return line.getvalue()


def _network(like: Container) -> str:
    """Podman says `bridge` for any network that has a name."""
    mode = like.get("HostConfig.NetworkMode") or ""
    return next(iter(like.get("NetworkSettings.Networks") or ()), "") if mode in ("bridge", "default") else mode


def _user_namespace(like: Container) -> str | None:
    """Rootless Podman's keep-id shows only in an annotation, or in the command that made the container."""
    noted = (like.get("Config.Annotations") or {}).get("io.podman.annotations.userns")
    mode = like.get("HostConfig.UsernsMode")
    return noted or like.option("--userns", like.get("Config.CreateCommand") or ()) or (mode == "host" and mode) or None


def _require_same_files(live: Container) -> None:
    """A running container keeps what was mounted at its start, even after another file has taken that name."""
    for mount in live.paths.mounts or ():
        with suppress(OSError):  # only on Linux, and only to root or the container's user
            if not mount.outside.samefile(f"/proc/{live.get('State.Pid')}/root{mount.inside}"):
                raise RunbookError(
                    "mount_replaced",
                    "A mounted file or folder has been replaced, and the running container still has the old one.",
                    "Restart the container, then resume.",
                    detail=str(mount.outside),
                )
