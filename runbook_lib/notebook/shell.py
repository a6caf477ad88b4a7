"""Makes the kernel refuse unknown parameters, and keep paths and names out of errors and warnings."""

import ast
import contextlib
import json
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from IPython.core.getipython import get_ipython

from runbook_lib.errors import RunbookError, UsageError, explain
from runbook_lib.views.words import in_a_drill

_INJECTED = "# Parameters\n"


def refuse_unknown_parameters(known: Iterable[str]) -> None:
    """papermill only warns of a misspelt name, and goes on with the default."""
    shell, names = get_ipython(), list(known)
    cells = [cell for cell in (shell.user_ns["In"] if shell else ()) if cell.startswith(_INJECTED)]
    for node in (node for cell in cells for node in ast.walk(ast.parse(cell))):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id not in names:
            raise UsageError("unknown_parameter", f"Unknown parameter `{node.id}`.", f"Use one of: {', '.join(names)}.")


def keep_errors_short(on_error: Callable[[RunbookError], None] | None = None, *, drill: bool = False) -> None:
    """From now on, any failure is shown as one line of fixed words. A traceback would hold paths and values."""

    def show(shell: Any, _kind: type, failure: BaseException, _trace: object, **_: object) -> None:
        sys.last_value = error = explain(failure)
        with contextlib.suppress(RunbookError, OSError):
            if on_error:
                on_error(error)
        line = in_a_drill(str(error)) if drill else str(error)
        shell._showtraceback(type(error), line, [line])

    if shell := get_ipython():
        shell.set_custom_exc((Exception, KeyboardInterrupt), show)
        warnings.formatwarning = lambda _message, category, *_, **__: f"{category.__name__}\n"


def last_error() -> str:
    """For the command that started this kernel: the failure with its private detail, which no notebook holds."""
    error = explain(getattr(sys, "last_value", None) or RuntimeError())
    return json.dumps([error.exit_code, error.code, error.message, error.next_step, error.detail])
