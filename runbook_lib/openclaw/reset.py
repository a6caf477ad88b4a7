"""What `openclaw reset` removes under each scope, worked out from the files rather than from its dry run."""

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from runbook_lib.files import children
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.openclaw.config import strings_in
from runbook_lib.openclaw.container import ContainerHost
from runbook_lib.openclaw.host import Output
from runbook_lib.openclaw.install import STATE_NAMES, Install
from runbook_lib.openclaw.records import attestation_of
from runbook_lib.paths import owner_among

_LOCKS = "tmp"  # in the state folder


class Doomed(NamedTuple):
    path: Path  # as OpenClaw names it: no link is resolved
    role: str
    layer: Layer
    always_listed: bool  # a dry run that omits it has another install in mind
    is_marker: bool = False


def doomed_paths(install: Install, scope: str) -> list[Doomed]:
    def own_line(path: Path) -> bool:
        return scope != "full" or not path.is_relative_to(install.state)

    config = Doomed(install.config.path, "<config>", Layer.CONFIG, own_line(install.config.path))
    credentials = Doomed(install.credentials, "<credentials>", Layer.CREDENTIALS, own_line(install.credentials))
    if scope == "config":
        return [config]
    if scope != "full":
        folders = sorted(path for path in install.state.glob("agents/*") if path.is_dir() and not path.is_symlink())
        sessions = [Doomed(f / "sessions", f"<sessions {n}>", Layer.SESSION, True) for n, f in enumerate(folders, 1)]
        return [config, credentials, *sessions]
    doomed = [Doomed(install.state, "<state>", Layer.STATE, True), config, credentials]
    for agent in install.agents:
        doomed.append(Doomed(agent.workspace, agent.workspace_role, Layer.WORKSPACE, False))
        markers = [path for path in _markers(install, agent.workspace) if path.is_file()]
        doomed += [Doomed(path, f"<marker of workspace {agent.number}>", Layer.STATE, False, True) for path in markers]
    return doomed


def emptied_behind_link(install: Install, link: Path) -> str | None:
    """Of any other link, a reset removes only the link."""
    return os.path.realpath(link) if link == install.state and install.dialect.reset_follows_state_link else None


def retired_files(workspace: str) -> list[str]:
    """2026.9 deletes these by their real paths, also behind a workspace that is a link."""
    names = ("openclaw-workspace-state.json", ".openclaw/workspace-state.json")
    return [f"{workspace}/{name}{suffix}" for name in names for suffix in ("", ".doctor-importing")]


def needs_sound_database(install: Install) -> bool:
    return install.dialect.every_command_writes


def needs_valid_config(install: Install, scope: str) -> bool:
    return scope != "config" or not install.dialect.resets_invalid_config


def _markers(install: Install, workspace: Path) -> list[Path]:
    """Files outside the state folder in which OpenClaw attests that it has set up a workspace."""
    legacy = install.home / STATE_NAMES[1] / attestation_of(install.inside(workspace))
    beside = install.path(f"{install.inside(workspace)}.attested")
    return [path for path in (beside, legacy) if not path.is_relative_to(install.state)]


def run_reset(install: Install, scope: str, aside: Iterable[str] = ()) -> Output:
    """In a container, nothing that is mounted from `aside`, or inside a target, is there to be deleted.

    The engine would follow a stand-in's link to the original, and OpenClaw gives up at a mount that it cannot remove.
    """
    if isinstance(host := install.host, ContainerHost):
        moved, doomed = owner_among(aside), {install.inside(one.path) for one in doomed_paths(install, scope)}
        mounts = (one for one in host.paths.mounts or () if doomed.isdisjoint(one.inside.parents))
        install = install.on(host.with_mounts(one for one in mounts if not moved(str(one.outside))))
    return install.run("reset", "--scope", scope, "--yes", "--non-interactive")


def spares_mounted_state(install: Install, scope: str) -> bool:
    """2026.7 fails to remove the mount point, leaves all that is in it, and exits with 0."""
    is_mount = any(mount.inside == install.inside(install.state) for mount in install.host.paths.mounts or ())
    return scope == "full" and is_mount and not install.dialect.reset_empties_mount


def stopped_at_its_mount(install: Install, scope: str) -> bool:
    """A full reset empties a mounted state folder, fails to remove it, and then leaves the workspaces alone."""
    emptied = {path.name for path in children(install.state)} <= {_LOCKS}
    return scope == "full" and bool(install.host.address) and emptied


def outlives_reset(install: Install, path: str) -> bool:
    """The locks that the reset itself holds cannot be moved out of a mount. They hold no data."""
    return bool(install.host.address) and fnmatch(os.path.relpath(path, install.state), f"{_LOCKS}/openclaw*/*.lock*")


def after_reset(install: Install) -> None:
    if isinstance(install.host, ContainerHost):
        install.host.remake_mounted_folders()


def run_dry_run(install: Install, scope: str) -> tuple[Output, "DryRun"]:
    output = install.run("reset", "--dry-run", "--scope", scope, "--yes", "--non-interactive")
    home = Home(str(install.inside(install.home)), "$OPENCLAW_HOME" if "OPENCLAW_HOME" in install.environ else "~")
    expected = [str(install.inside(doomed.path)) for doomed in doomed_paths(install, scope)]
    read = read_dry_run(output.stdout, output.stderr, expected, home)
    for paths in (read.removes, read.refused):
        paths[:] = (str(install.host.paths.to_host(path)) for path in paths)
    return output, read


def config_layer(install: Install) -> list[Path]:
    """The config's own files, and those that it points at, such as a token file or a certificate."""
    named = [install.path(text) for text in strings_in(install.config.data) if text.startswith(("/", "~/"))]
    return [*install.config_files, *(path for path in named if os.path.isfile(path) and path.suffix != ".sqlite")]


def onboarding_commands(install: Install) -> str:
    """Onboarding, followed by what it would forget: the other agents and the search provider."""
    openclaw = [*install.host.typed, *(["--profile", install.profile] if install.profile else [])]
    first = next((agent for agent in install.agents if agent.id == "main"), install.agents[0])
    commands = [["onboard", "--workspace", str(install.inside(first.workspace))]]
    others = [agent for agent in install.agents if agent.id != "main"]
    commands += [
        ["agents", "add", a.id, "--workspace", str(install.inside(a.workspace)), "--non-interactive"] for a in others
    ]
    key = f"{install.dialect.search_key}.provider"
    if isinstance(provider := install.config.get(key), str):
        commands.append(["config", "set", key, provider])
    return "\n".join(shlex.join([*openclaw, *command]) for command in commands)


_REMOVE = "[dry-run] remove "
_REFUSE = "Refusing to remove unsafe path: "
_STOP_GATEWAY = "[dry-run] stop gateway service"
_ONBOARD = re.compile(r"Next: openclaw (--profile \S+ )?onboard --install-daemon")
_ABOUT_A_TARGET = re.compile(r"\[dry-run\]|Refusing to remove")  # never chatter, whatever stands before it
_CHATTER = re.compile(
    r"\s*"
    r"|Recommended first: openclaw (--profile \S+ )?backup create"
    r"|[│◇├].*"  # boxed notices about migrations and config warnings
    r"|\[state-migrations\] .*|- (Migrated|Archived|Removed .* legacy source) .*"
    r"|Config \(.*\): best-effort read ignored .*"
    r"|\(node:\d+\) .*Warning: .*|\(Use `node --trace-.*"
)


@dataclass(frozen=True)
class Home:
    """OpenClaw shortens every occurrence of the home folder's text, even within another name."""

    path: str
    prefix: str  # `~`, or `$OPENCLAW_HOME` when that is set

    def shorten(self, path: str) -> str:
        return path.replace(self.path, self.prefix)

    def expand(self, shown: str) -> str | None:
        """The one path that would be shown like this, or None if there could be several."""
        path = self.path + shown.removeprefix(self.prefix) if shown.startswith(self.prefix + "/") else shown
        plain = os.path.isabs(path) and path == os.path.normpath(path) and path.isprintable()
        return path if plain and self.prefix not in path and self.shorten(path) == shown else None


@dataclass
class DryRun:
    removes: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    not_understood: list[str] = field(default_factory=list)
    stops_gateway: bool = False
    suggests_onboarding: bool = False


def read_dry_run(stdout: str, stderr: str, expected: Iterable[str], home: Home) -> DryRun:
    """Paths are printed unquoted and may span lines, so those that we expect are recognised first."""
    longest_first = sorted(set(expected), key=len, reverse=True)
    result = DryRun()
    for text in (stdout, stderr):
        text, position = text + "\n", 0
        while position < len(text):
            line = text[position : text.index("\n", position)]
            for verb, paths in ((_REMOVE, result.removes), (_REFUSE, result.refused)):
                if not line.startswith(verb):
                    continue
                start = position + len(verb)
                known = (path for path in longest_first if text.startswith(home.shorten(path) + "\n", start))
                if path := next(known, None) or home.expand(line.removeprefix(verb)):
                    paths.append(path)
                    line = verb + home.shorten(path)
                    break
            else:
                _read_remark(line, result)
            position += len(line) + 1
    return result


def _read_remark(line: str, result: DryRun) -> None:
    if line == _STOP_GATEWAY:
        result.stops_gateway = True
    elif _ONBOARD.fullmatch(line):
        result.suggests_onboarding = True
    elif _ABOUT_A_TARGET.search(line) or not _CHATTER.fullmatch(line):
        result.not_understood.append(line)
