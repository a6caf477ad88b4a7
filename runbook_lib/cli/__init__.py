"""The `runbook` command. Its modules import what is slow to load only when their command runs."""

import gc
import sys
from typing import Annotated

import typer

from runbook_lib.cli import snapshot
from runbook_lib.cli.check import check
from runbook_lib.cli.classify import classify
from runbook_lib.cli.common import emit, say
from runbook_lib.cli.decide import approve, reject, status
from runbook_lib.cli.drill import drill
from runbook_lib.cli.lab import PASSES_ON_OPTIONS, lab
from runbook_lib.cli.learn import learn
from runbook_lib.cli.report import report
from runbook_lib.cli.review import review
from runbook_lib.cli.run import resume, run
from runbook_lib.cli.undo import undo
from runbook_lib.errors import RunbookError, UsageError, explain

app = typer.Typer(
    help="Find what is wrong with an OpenClaw agent's memory, and fix only that.",
    epilog="Exit codes: 0 done; 3 stopped at the gate, or a fault found; 2 bad input; 1 anything else.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("openclaw-runbook"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


for command in (check, run, approve, reject, resume, status, undo):
    app.command()(command)
for opens_lab in (lab, drill, learn):
    app.command(context_settings=PASSES_ON_OPTIONS)(opens_lab)
app.add_typer(snapshot.app, name="snapshot")
app.command()(classify)
app.command()(report)
app.command()(review)


def main() -> None:
    gc.set_threshold(100_000)  # a tree's entries all stay alive, so collecting often only costs time
    # jsonschema, under nbformat, would spend most of a second on this grammar of IRIs, which no notebook holds.
    sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="runbook", standalone_mode=False))
    except typer.TyperException as mistake:
        message = mistake.format_message()
        error: RunbookError = UsageError("bad_usage", message, "See `runbook --help`.")
    except BrokenPipeError:
        sys.exit(1)
    except Exception as failure:
        error = explain(failure)
    if "--json" in sys.argv:
        message = "\n".join(filter(None, (str(error), error.detail)))
        emit({"error": {"code": error.code, "message": message}})
    else:
        say("\n".join(filter(None, (error.message, error.detail, f"Next: {error.next_step}"))))
    sys.exit(error.exit_code)
