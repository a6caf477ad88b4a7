"""The errors that a user is meant to see: a stable code, one sentence, and the next step."""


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
