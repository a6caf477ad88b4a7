"""How a stage notebook begins and ends, whoever runs it: the command, stock papermill or JupyterLab."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from runbook_lib.errors import UsageError
from runbook_lib.incident.case import Case
from runbook_lib.incident.receipts import Step
from runbook_lib.incident.request import Request, one_of, parse_request
from runbook_lib.incident.store import now
from runbook_lib.notebook import desk
from runbook_lib.notebook.shell import keep_errors_short, refuse_unknown_parameters
from runbook_lib.rules.vocabulary import STAGES, SYMPTOMS
from runbook_lib.views.briefing import plan_briefing, trouble_briefing
from runbook_lib.views.card import state_card
from runbook_lib.views.markup import View
from runbook_lib.views.widgets import Briefer, SymptomPicker

__all__ = ["begin", "finish", "open_incident", "private_details", "symptom_picker"]


def symptom_picker(symptom: object) -> SymptomPicker:
    """In JupyterLab the pick is remembered, so that Run All does not lose it."""
    keep_errors_short()
    refuse_unknown_parameters(["incident", *Request.model_fields])
    chosen = str(symptom or desk.recall("symptom"))
    return SymptomPicker(chosen and one_of("symptom", chosen, SYMPTOMS), lambda pick: desk.remember("symptom", pick))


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
    desk.remember("incident", case.id)
    return _started(case, STAGES[0])


def begin(stage: str, incident: object, *, parameters: Iterable[str] = ()) -> Case:
    """Take up an incident in a later stage. `parameters` names those that the notebook has beside `incident`."""
    keep_errors_short()
    refuse_unknown_parameters(["incident", *parameters])
    if not (chosen := str(incident or desk.recall("incident"))):
        raise UsageError("no_incident_given", "`incident` is blank.", "Set it to the id that 01_diagnose printed.")
    return _started(Case(chosen), stage)


def finish(case: Case) -> View:
    """Write the stage's receipt, and show the state card."""
    _end_stage(case)
    return state_card(case.receipts, now())


def private_details(case: Case) -> Briefer:
    return Briefer(lambda: trouble_briefing(case.assess().notes) | plan_briefing(case.record), always=False)


def _started(case: Case, stage: str) -> Case:
    case.stage = Step(name=stage, started_at=now())
    with case.lock:
        case.update(timeline=(*case.record.timeline, case.stage))
    keep_errors_short(lambda error: _end_stage(case, error.code), drill=case.record.drill)
    return case


def _end_stage(case: Case, error: str | None = None) -> None:
    """Only its own entry: another notebook may have begun since."""
    end = {"finished_at": now(), "error": error}
    with case.lock:
        timeline = (step.model_copy(update=end) if step == case.stage else step for step in case.record.timeline)
        case.update(timeline=tuple(timeline))
    case.publish()
