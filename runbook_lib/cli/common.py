"""Options and output that several commands share."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from runbook_lib.views.markup import printable

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON value; progress goes to stderr.")]
IncidentId = Annotated[str, typer.Argument(metavar="ID", help="The incident, as `runbook status` lists it.")]
Profile = Annotated[str | None, typer.Option(envvar="RUNBOOK_PROFILE", help="OpenClaw's --profile.")]
Program = Annotated[
    str | None, typer.Option("--openclaw", envvar="RUNBOOK_OPENCLAW", help="The OpenClaw CLI, if not on PATH.")
]
BackupDir = Annotated[Path | None, typer.Option(envvar="RUNBOOK_BACKUP_DIR", help="A private folder for snapshots.")]
AgentId = Annotated[str | None, typer.Option(help="The agent that the complaint is about.")]
Fact = Annotated[str | None, typer.Option(help="A phrase that the agent should know. It is traced, never shared.")]
WrongFact = Annotated[str | None, typer.Option(help="A phrase that the agent should no longer know.")]


def emit(value: object) -> None:
    print(json.dumps(value, default=str))


def say(text: str) -> None:
    """Progress and messages: never part of a command's result."""
    print(printable(text), file=sys.stderr, flush=True)
