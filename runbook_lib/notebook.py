"""How a stage notebook begins and ends, whoever runs it: the command, stock papermill or JupyterLab."""

import ast
import contextlib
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

from runbook_lib.errors import RunbookError, UsageError, explain
from runbook_lib.gate.vocabulary import STAGES, SYMPTOMS
from runbook_lib.incident.case import Case
from runbook_lib.incident.receipts import Step
from runbook_lib.incident.request import Request, one_of, parse_request
from runbook_lib.incident.store import now
from runbook_lib.report.briefing import plan_briefing, trouble_briefing
from runbook_lib.report.card import state_card
from runbook_lib.report.widgets import Briefer, SymptomPicker
from runbook_lib.report.words import View, in_a_drill

__all__ = ["begin", "finish", "open_incident", "private_details", "symptom_picker"]


def symptom_picker(symptom: object) -> SymptomPicker:
    """In JupyterLab the pick is remembered, so that Run All does not lose it."""
    keep_errors_short()
    refuse_unknown_parameters(["incident", *Request.model_fields])
    chosen = str(symptom or recall("symptom"))
    return SymptomPicker(chosen and one_of("symptom", chosen, SYMPTOMS), lambda pick: remember("symptom", pick))


def open_incident(parameters: Mapping[str, Any], *, symptom: str) -> Case:
    """Open the incident that the notebook's parameters ask for, or take up the one that they name."""
    given = {name: parameters.get(name) for name in Request.model_fields}
    if incident := parameters.get("incident"):
        if extra := [name for name, value in given.items() if value]:
            raise UsageError(
                "incident_is_open",
                f"`{extra[0]}` cannot be changed for an incident that is already open.",
                "Leave `incident` blank to open a new one.",
            )
        return _started(Case(str(incident)), STAGES[0])
    # papermill saves its parameters in the notebook, so each can come from the environment instead.
    inherited = {name: value or os.environ.get(f"RUNBOOK_{name.upper()}") for name, value in given.items()}
    case = Case.open(parse_request(**inherited | ({"symptom": symptom} if symptom else {})))
    remember("incident", case.id)
    return _started(case, STAGES[0])


def begin(stage: str, incident: object, *, parameters: Iterable[str] = ()) -> Case:
    """Take up an incident in a later stage. `parameters` names those that the notebook has beside `incident`."""
    keep_errors_short()
    refuse_unknown_parameters(["incident", *parameters])
    if not (chosen := str(incident or recall("incident"))):
        raise UsageError("no_incident_given", "`incident` is blank.", "Set it to the id that 01_diagnose printed.")
    return _started(Case(chosen), stage)


def finish(case: Case) -> View:
    """Write the stage's receipt, and show the state card."""
    _end_stage(case)
    return state_card(case.read_receipts(), now())


def private_details(case: Case) -> Briefer:
    return Briefer(lambda: trouble_briefing(case.assess().notes) | plan_briefing(case.read()), always=False)


def _started(case: Case, stage: str) -> Case:
    case.stage = Step(name=stage, started_at=now())
    with case.lock:
        case.write(timeline=(*case.read().timeline, case.stage))
    keep_errors_short(lambda error: _end_stage(case, error.code), drill=case.read().drill)
    return case


def _end_stage(case: Case, error: str | None = None) -> None:
    """Only its own entry: another notebook may have begun since."""
    end = {"finished_at": now(), "error": error}
    with case.lock:
        timeline = (step.model_copy(update=end) if step == case.stage else step for step in case.read().timeline)
        case.write(timeline=tuple(timeline))
    case.publish()


LAB_FOLDER_VARIABLE = "RUNBOOK_LAB_FOLDER"


def remember(name: str, value: str) -> None:
    if folder := os.environ.get(LAB_FOLDER_VARIABLE):
        Path(folder, f".{name}").write_text(value)


def recall(name: str) -> str:
    path = Path(os.environ.get(LAB_FOLDER_VARIABLE, os.devnull), f".{name}")
    return path.read_text() if path.is_file() else ""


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
