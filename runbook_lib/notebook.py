"""How a stage notebook begins and ends, whoever runs it: the command, stock papermill or JupyterLab."""

import ast
import contextlib
import getpass
import json
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

from ipykernel.ipkernel import IPythonKernel
from IPython.core.getipython import get_ipython
from IPython.display import display

from runbook_lib.errors import RunbookError, UsageError, explain
from runbook_lib.gate.vocabulary import READY, STAGES
from runbook_lib.incident import approval
from runbook_lib.incident.assessment import is_unfinished
from runbook_lib.incident.case import Case
from runbook_lib.incident.receipts import Step
from runbook_lib.incident.request import Request, parse_request
from runbook_lib.incident.store import Store, now
from runbook_lib.report.card import state_card
from runbook_lib.report.controls import ApprovalControls, PrivateDetails, Standing
from runbook_lib.report.document import Table
from runbook_lib.report.postmortem import write_postmortem
from runbook_lib.report.wording import for_lab
from runbook_lib.report.words import View, box, inline, paragraph

__all__ = ["begin", "decide", "finish", "open_incident", "private_details"]

# Set by `runbook lab`: the folder whose notebooks all work on one incident.
LAB_FOLDER_VARIABLE = "RUNBOOK_LAB_FOLDER"
_CURRENT = ".incident"
_INJECTED = "# Parameters\n"
_CARRIED = ("incident", "case")  # the variables that take a notebook from one cell to the next
_MISTYPED = UsageError("bad_cell", "This cell cannot be run as it is written.", 'Put each value in quotes: "main".')


def open_incident(incident: object, parameters: Mapping[str, Any]) -> Case:
    """Open the incident that the notebook's parameters ask for, or take up the one that they name."""
    keep_errors_short()
    refuse_unknown_parameters(["incident", *Request.model_fields])
    given = {name: parameters.get(name) for name in Request.model_fields}
    if incident:
        if extra := [name for name, value in given.items() if value]:
            raise UsageError(
                "incident_is_open",
                f"`{extra[0]}` cannot be changed for an incident that is already open.",
                "Leave `incident` blank to open a new one.",
            )
        return _started(Case(str(incident)), STAGES[0])
    # papermill saves its parameters in the notebook, so each can come from the environment instead.
    inherited = {name: value or os.environ.get(f"RUNBOOK_{name.upper()}") for name, value in given.items()}
    request, earlier = parse_request(**inherited), current_incident()
    if earlier:
        _require_nothing_at_stake(Store(earlier))
    case = Case.open(request)
    if earlier:
        _replace(Store(earlier))
    make_current(case.id)
    return _started(case, STAGES[0])


def begin(stage: str, incident: object, *, parameters: Iterable[str] = ()) -> Case:
    """Take up an incident in a later stage. `parameters` names those that the notebook has beside `incident`."""
    keep_errors_short()
    refuse_unknown_parameters(["incident", *parameters])
    if not (chosen := str(incident or current_incident())):
        raise UsageError("no_incident_given", "`incident` is blank.", "Set it to the id that 01_diagnose printed.")
    return _started(Case(chosen), stage)


def finish(case: Case) -> View | Standing:
    """Write the stage's receipt, and show where the incident stands."""
    _end_stage(case)
    return Standing(case) if _someone_is_there() else state_card(case.read_receipts(), now())


def decide(case: Case, minutes: object) -> View | ApprovalControls:
    """Ends the stage as `finish` does. A person gets the plan and the buttons; a script gets the card."""
    approval.lifetime(minutes)
    _end_stage(case)
    return ApprovalControls(case, minutes) if _someone_is_there() else state_card(case.read_receipts(), now())


def private_details(case: Case) -> View | PrivateDetails:
    if _someone_is_there():
        return PrivateDetails(case)
    return paragraph("Real names and paths are shown only live, and never saved in a notebook.")


def current_incident() -> str:
    """The one that the notebooks of this JupyterLab are working on, if any."""
    folder = os.environ.get(LAB_FOLDER_VARIABLE)
    return Path(folder, _CURRENT).read_text() if folder and Path(folder, _CURRENT).exists() else ""


def make_current(incident: str, folder: Path | None = None) -> None:
    if place := folder or os.environ.get(LAB_FOLDER_VARIABLE):
        Path(place, _CURRENT).write_text(incident)


def _require_nothing_at_stake(earlier: Store) -> None:
    record, found = earlier.read(), earlier.assess()
    if is_unfinished(record, found) and (record.execution or found.state in READY):
        raise UsageError(
            "incident_is_open",
            f"These notebooks are working on incident {earlier.id}, which is approved and not finished.",
            "Go on with its next stage. Or finish or close it on the start page (00_start), then run this again.",
        )


def _replace(earlier: Store) -> None:
    words = f"This is a new incident. The other notebooks now follow it, in place of `{earlier.id}`"
    if is_unfinished(earlier.read(), earlier.assess()):
        approval.close(earlier, by=getpass.getuser())
        write_postmortem(earlier)
        words += ", which had changed nothing and is now closed"
    display(View(box(inline(f"{words}."), "wait"), f"{words}."))


def _someone_is_there() -> bool:
    """papermill allows no input. It would also save a widget's values, which are private."""
    kernel = getattr(get_ipython(), "kernel", None)
    return bool(kernel and kernel.get_parent()["content"].get("allow_stdin"))


def _started(case: Case, stage: str) -> Case:
    case.stage = Step(name=stage, started_at=now())
    with case.lock:
        case.write(timeline=(*case.read().timeline, case.stage))
    drill = case.read().drill
    keep_errors_short(lambda error: _end_stage(case, error.code), drill=drill)
    if (shell := get_ipython()) and shell.display_formatter:
        for kind in (View, Table):
            shell.display_formatter.mimebundle_formatter.for_type(kind, lambda view: _shown(view, drill=drill))
    return case


def _end_stage(case: Case, error: str | None = None) -> None:
    """Only its own entry, and only once: another notebook may have begun since."""
    end = {"finished_at": now(), "error": error}
    with case.lock:
        timeline = (step.model_copy(update=end) if step == case.stage else step for step in case.read().timeline)
        case.write(timeline=tuple(timeline))
    write_postmortem(case)


def _shown(view: View | Table, *, drill: bool) -> dict[str, str]:
    return {"text/html": _worded(view._repr_html_(), drill=drill), "text/plain": _worded(view.text, drill=drill)}


def _worded(text: str, *, drill: bool) -> str:
    return for_lab(text, drill=drill) if drill or LAB_FOLDER_VARIABLE in os.environ else text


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
        earlier = getattr(sys, "last_value", None)
        if isinstance(failure, NameError) and failure.name in _CARRIED and isinstance(earlier, RunbookError):
            error, lead = earlier, "Not run, as an earlier cell stopped. "
        else:
            error, lead = _MISTYPED if _is_mistyped(failure) else explain(failure), ""
            sys.last_value = error
            with contextlib.suppress(RunbookError, OSError):
                if on_error:
                    on_error(error)
        # JupyterLab may still run the later cells. They must not answer from what an earlier run left.
        for name in _CARRIED:
            shell.user_ns.pop(name, None)
        line = lead + _worded(str(error), drill=drill)
        shell._showtraceback(type(error), line, [line])

    if shell := get_ipython():
        shell.set_custom_exc((Exception, KeyboardInterrupt), show)
        warnings.formatwarning = lambda _message, category, *_, **__: f"{category.__name__}\n"


def _is_mistyped(failure: BaseException) -> bool:
    """Whether the fault is in a cell's own text, such as a parameter without its quotes."""
    modules = {frame.f_globals["__name__"] for frame, _ in traceback.walk_tb(failure.__traceback__)}
    return isinstance(failure, NameError | SyntaxError) and not any(name.startswith(__package__) for name in modules)


def last_error() -> str:
    """For the command that started this kernel: the failure with its private detail, which no notebook holds."""
    error = explain(getattr(sys, "last_value", None) or RuntimeError())
    return json.dumps([error.exit_code, error.code, error.message, error.next_step, error.detail])


_MESSAGING = ("ipykernel", "jupyter_client", "zmq")
_RETRY_SECONDS = 0.005


class StageKernel(IPythonKernel):
    """Holds Ctrl-C back until a cell's own code runs.

    The stock kernel ignores it between two cells, so the next one would run to its end. Inside its own
    messaging it raises it, and then never sends the reply that papermill waits for.
    """

    def pre_handler_hook(self) -> None:
        for number in (signal.SIGINT, signal.SIGALRM):
            signal.signal(number, _interrupt_cell)

    def post_handler_hook(self) -> None:
        """The handlers stay."""


def _interrupt_cell(_number: int, innermost: FrameType | None) -> None:
    for frame, _ in traceback.walk_stack(innermost):
        if frame.f_globals.get("__name__", "").startswith(_MESSAGING):
            break
        # IPython runs each statement of a cell as a module's code.
        if frame.f_code.co_name == "<module>" and frame.f_back and frame.f_back.f_code.co_name == "run_code":
            raise KeyboardInterrupt
    signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)
