"""`lab`: the stages in JupyterLab."""

import os
import sys

import click

from runbook_lib.cli.common import PASSES_ON_OPTIONS, profile_option, program_option, say


@click.command(context_settings=PASSES_ON_OPTIONS)
@click.argument("arguments", nargs=-1, metavar="[ID] [LAB OPTIONS]", help="For example --no-browser --port=8890.")
@profile_option
@program_option
def lab(arguments: tuple[str, ...], profile: str | None, openclaw: str | None) -> None:
    """Open the stages in JupyterLab. They are working copies, for a new incident or an open one."""
    from runbook_lib.incident.case import Case, reports_root
    from runbook_lib.openclaw.host import find_program
    from runbook_lib.openclaw.install import locate
    from runbook_lib.runner import POSTMORTEM, next_stage
    from runbook_lib.runner.lab import lay_out_stages, open_lab

    options = list(arguments)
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
    sys.exit(open_lab(folder, f"{first}.ipynb", options))
