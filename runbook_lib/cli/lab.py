"""`lab`: the stages in JupyterLab."""

import os
from typing import Annotated

import typer

from runbook_lib.cli.common import Profile, Program, say

# Options that we do not know, such as --no-browser or --port, go to JupyterLab.
PASSES_ON_OPTIONS = {"allow_extra_args": True, "ignore_unknown_options": True}


def lab(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[ID] [LAB OPTIONS]", help="For example --no-browser --port=8890.")
    ] = None,
    profile: Profile = None,
    openclaw: Program = None,
) -> None:
    """Open working copies of the stages in JupyterLab, for a new incident or an open one."""
    from runbook_lib.incident.case import Case, reports_root
    from runbook_lib.openclaw.cli import find_program
    from runbook_lib.openclaw.install import locate
    from runbook_lib.runner import POSTMORTEM, next_stage
    from runbook_lib.runner.copies import lay_out_stages
    from runbook_lib.runner.lab import open_lab

    options = list(arguments or ())
    case = Case(options.pop(0)) if options and not options[0].startswith("-") else None
    # Kernels start in the folder of working copies, so relative places are settled here.
    install = locate(os.environ, profile)
    os.environ.update(install.selector, RUNBOOK_REPORTS=str(reports_root(install)), RUNBOOK_PROFILE=profile or "")
    if openclaw:
        os.environ["RUNBOOK_OPENCLAW"] = str(find_program(openclaw, os.environ))
    folder = lay_out_stages(case.id if case else None)
    os.environ["RUNBOOK_HOME"] = str(folder.parent.parent)
    say(f"Working copies: {folder}")
    first = (next_stage(case) or POSTMORTEM) if case else "01_diagnose"
    raise typer.Exit(open_lab(folder, f"{first}.ipynb", options))
