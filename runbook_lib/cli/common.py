"""Options and output that several commands share."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from runbook_lib.text import printable

if TYPE_CHECKING:
    from runbook_lib.openclaw.install import Install

# Options that we do not know, such as --no-browser or --port, go to JupyterLab.
PASSES_ON_OPTIONS = {"ignore_unknown_options": True}
json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON value; progress goes to stderr.")
incident_argument = click.argument("incident", metavar="ID", help="The incident, as `runbook status` lists it.")
program_option = click.option("--openclaw", envvar="RUNBOOK_OPENCLAW", help="The OpenClaw CLI, if not on PATH.")
backup_dir_option = click.option(
    "--backup-dir", type=Path, envvar="RUNBOOK_BACKUP_DIR", help="A private folder for snapshots."
)
agent_option = click.option("--agent", help="The agent that the complaint is about.")
fact_option = click.option("--fact", help="A phrase that the agent should know. It is traced, never shared.")
wrong_fact_option = click.option("--wrong-fact", help="A phrase that the agent should no longer know.")


_Command = TypeVar("_Command", bound=Callable[..., Any])


def _export_container(_context: click.Context, _option: click.Parameter, name: str | None) -> None:
    """Whatever looks for the install, in this process or in a kernel, reads it from there."""
    if name:
        os.environ["RUNBOOK_CONTAINER"] = name


def profile_option(command: _Command) -> _Command:
    """--profile, and --container with it: whatever reads an install takes both."""
    words = "The Docker or Podman container that runs OpenClaw, or `none`. Default: OPENCLAW_CONTAINER."
    container = click.option("--container", metavar="NAME", expose_value=False, callback=_export_container, help=words)
    return click.option("--profile", envvar="RUNBOOK_PROFILE", help="OpenClaw's --profile.")(container(command))


def chosen_install(profile: str | None) -> "Install":
    """It says so if it has recognised a container."""
    from runbook_lib.openclaw.install import require_install

    install = require_install(os.environ, profile)
    if install.host.notice:
        say(install.host.notice)
    return install


def emit(value: object) -> None:
    print(json.dumps(value, default=str))


def say(text: str) -> None:
    """Progress and messages: never part of a command's result."""
    print(printable(text), file=sys.stderr, flush=True)
