"""What `openclaw reset` removes under each scope, worked out from the files rather than from its dry run."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple

from runbook_lib.openclaw.agents import expand_home
from runbook_lib.openclaw.cli import OpenClaw, Output
from runbook_lib.openclaw.config import strings_in
from runbook_lib.openclaw.dry_run import DryRun, Home, read_dry_run
from runbook_lib.openclaw.install import STATE_NAMES, Install
from runbook_lib.openclaw.records import attestation_of
from runbook_lib.rules.vocabulary import Layer


class Doomed(NamedTuple):
    path: Path  # as OpenClaw names it: no link is resolved
    role: str
    layer: Layer
    always_listed: bool  # a dry run that omits it has another install in mind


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
        doomed += [Doomed(path, f"<marker of workspace {agent.number}>", Layer.STATE, False) for path in markers]
    return doomed


def is_marker(role: str) -> bool:
    return role.startswith("<marker")


def _markers(install: Install, workspace: Path) -> list[Path]:
    """Files outside the state folder in which OpenClaw attests that it has set up a workspace."""
    legacy = install.home / STATE_NAMES[1] / attestation_of(workspace)
    return [path for path in (Path(f"{workspace}.attested"), legacy) if not path.is_relative_to(install.state)]


def run_reset(openclaw: OpenClaw, scope: str) -> Output:
    return openclaw.run("reset", "--scope", scope, "--yes", "--non-interactive")


def run_dry_run(openclaw: OpenClaw, scope: str) -> tuple[Output, DryRun]:
    install = openclaw.install
    output = openclaw.run("reset", "--dry-run", "--scope", scope, "--yes", "--non-interactive")
    home = Home(str(install.home), "$OPENCLAW_HOME" if "OPENCLAW_HOME" in install.environ else "~")
    expected = [str(doomed.path) for doomed in doomed_paths(install, scope)]
    return output, read_dry_run(output.stdout, output.stderr, expected, home)


def config_layer(install: Install) -> list[Path]:
    """The config's own files, and those that it points at, such as a token file or a certificate."""
    named = [
        expand_home(text, install.home) for text in strings_in(install.config.data) if text.startswith(("/", "~/"))
    ]
    return [*install.config_files, *(path for path in named if os.path.isfile(path) and path.suffix != ".sqlite")]


def onboarding_commands(install: Install) -> str:
    """Onboarding, followed by what it would forget: the other agents and the search provider."""
    openclaw = ["openclaw", *(["--profile", install.profile] if install.profile else [])]
    first = next((agent for agent in install.agents if agent.id == "main"), install.agents[0])
    commands = [["onboard", "--workspace", str(first.workspace)]]
    others = [agent for agent in install.agents if agent.id != "main"]
    commands += [["agents", "add", a.id, "--workspace", str(a.workspace), "--non-interactive"] for a in others]
    key = f"{install.dialect.search_key}.provider"
    if isinstance(provider := install.config.get(key), str):
        commands.append(["config", "set", key, provider])
    return "\n".join(shlex.join([*openclaw, *command]) for command in commands)
