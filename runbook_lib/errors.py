"""The errors that a user is meant to see: a stable code, one sentence, and the next step."""

import errno
import traceback


class RunbookError(Exception):
    """A failure with a known cause.

    `message` and `next_step` can end up in a saved notebook, so they hold fixed words, counts and roles.
    Paths, names and tool output go in `detail`, which only the terminal shows.
    """

    exit_code = 1

    def __init__(self, code: str, message: str, next_step: str, *, detail: str = "") -> None:
        super().__init__(f"{message} Next: {next_step}")
        self.code = code
        self.message = message
        self.next_step = next_step
        self.detail = detail

    def _render_traceback_(self) -> list[str]:
        """IPython shows this line in place of a traceback."""
        return [str(self)]


class UsageError(RunbookError):
    """The operator's input cannot be used."""

    exit_code = 2


class GateClosed(RunbookError):
    """A stage was asked to work while an earlier rule of the gate fails. Its code is the state."""

    exit_code = 3


def explain(error: BaseException) -> RunbookError:
    """Any exception as one that is safe to show in a notebook: its own words go to `detail`."""
    carry_on = "If an incident is open, `runbook status` shows where it stands; resume or undo it."
    if isinstance(error, RunbookError):
        return error
    if isinstance(error, KeyboardInterrupt):
        return RunbookError("interrupted", "Interrupted.", carry_on)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return RunbookError("disk_full", "The disk is full.", f"Free some space. {carry_on}", detail=str(error))
    if isinstance(error, OSError):
        return RunbookError("file_error", "A file could not be read or written.", carry_on, detail=str(error))
    return RunbookError(
        "internal_error",
        f"The runbook failed unexpectedly ({type(error).__name__}).",
        carry_on,
        detail="".join(traceback.format_exception(error)),
    )
