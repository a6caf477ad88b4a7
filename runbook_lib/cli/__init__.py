"""The `runbook` command. Its modules import what is slow to load only when their command runs."""

import gc
import sys

import click

from runbook_lib.cli import snapshot
from runbook_lib.cli.check import check
from runbook_lib.cli.classify import classify
from runbook_lib.cli.common import emit, say
from runbook_lib.cli.drill import drill, learn
from runbook_lib.cli.forget import forget, purge, wipe
from runbook_lib.cli.history import history, rollback
from runbook_lib.cli.report import report, review
from runbook_lib.cli.restore import restore
from runbook_lib.cli.run import approve, lab, reject, resume, run, status
from runbook_lib.cli.undo import undo
from runbook_lib.errors import RunbookError, UsageError, explain


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrderOfUse,
    commands=[
        check,
        run,
        approve,
        reject,
        resume,
        status,
        undo,
        history,
        rollback,
        forget,
        wipe,
        purge,
        restore,
        lab,
        drill,
        learn,
        snapshot.app,
        classify,
        report,
        review,
    ],
    epilog="Exit codes: 0 done; 3 stopped short of a verified end, or a fault found; 2 bad input; 1 anything else.",
    context_settings={"max_content_width": 120},
)
@click.version_option(package_name="openclaw-runbook", message="%(version)s", help="Print the version.")
def app() -> None:
    """Find what is wrong with an OpenClaw agent's memory, and fix only that."""


def main() -> None:
    gc.set_threshold(100_000)  # a tree's entries all stay alive, so collecting often only costs time
    # jsonschema, under nbformat, would spend most of a second on this grammar of IRIs, which no notebook holds.
    sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="runbook", standalone_mode=False))
    except click.ClickException as mistake:
        message = mistake.format_message()
        context = mistake.ctx if isinstance(mistake, click.UsageError) else None
        command = context.command_path if context else "runbook"
        error: RunbookError = UsageError("bad_usage", message, f"See `{command} --help`.")
    except click.Abort:
        error = explain(KeyboardInterrupt())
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
