"""Options and output that several commands share."""

import json
import sys
from pathlib import Path

import click

from runbook_lib.text import printable

# Options that we do not know, such as --no-browser or --port, go to JupyterLab.
PASSES_ON_OPTIONS = {"ignore_unknown_options": True}
json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON value; progress goes to stderr.")
incident_argument = click.argument("incident", metavar="ID", help="The incident, as `runbook status` lists it.")
profile_option = click.option("--profile", envvar="RUNBOOK_PROFILE", help="OpenClaw's --profile.")
program_option = click.option("--openclaw", envvar="RUNBOOK_OPENCLAW", help="The OpenClaw CLI, if not on PATH.")
backup_dir_option = click.option(
    "--backup-dir", type=Path, envvar="RUNBOOK_BACKUP_DIR", help="A private folder for snapshots."
)
agent_option = click.option("--agent", help="The agent that the complaint is about.")
fact_option = click.option("--fact", help="A phrase that the agent should know. It is traced, never shared.")
wrong_fact_option = click.option("--wrong-fact", help="A phrase that the agent should no longer know.")


def emit(value: object) -> None:
    print(json.dumps(value, default=str))


def say(text: str) -> None:
    """Progress and messages: never part of a command's result."""
    print(printable(text), file=sys.stderr, flush=True)
