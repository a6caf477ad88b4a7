"""`restore`: a whole install from an archive, as an incident."""

import click

from runbook_lib.cli.common import backup_dir_option, fact_option, json_flag, profile_option, program_option
from runbook_lib.cli.run import open_incident


@click.command()
@click.argument("source", metavar="ARCHIVE")
@fact_option
@click.option("--outcome-check", metavar="COMMAND", help="Judge the outcome by this instead of a model turn.")
@backup_dir_option
@profile_option
@program_option
@json_flag
def restore(as_json: bool, **options: object) -> None:
    """Bring a whole install back into this home, from a snapshot or from OpenClaw's own archive."""
    open_incident({**options, "layer": "state", "action": "restore"}, as_json=as_json)
