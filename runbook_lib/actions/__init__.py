"""Each action's preview and steps, behind one interface. `rules.vocabulary.ACTIONS` names their modules."""

from importlib import import_module

from runbook_lib.actions.base import Procedure
from runbook_lib.incident.case import Case


def procedure_for(case: Case) -> Procedure:
    module = import_module(f"{__name__}.{case.action.module}")
    procedure: Procedure = module.PROCEDURE(case)
    return procedure
