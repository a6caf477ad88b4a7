"""05: the only code that changes an install on an approval. It asks the gate itself, from fresh evidence."""

import contextlib
from collections.abc import Callable

from runbook_lib.actions import procedure_for
from runbook_lib.errors import RunbookError, explain
from runbook_lib.incident.approval import spend
from runbook_lib.incident.case import Case
from runbook_lib.incident.receipts import Step
from runbook_lib.incident.record import Execution
from runbook_lib.incident.store import now
from runbook_lib.progress import progress_bar
from runbook_lib.rules.vocabulary import ACTIONS
from runbook_lib.stages import canary
from runbook_lib.stages.backup import refresh_backup
from runbook_lib.stages.plan import fresh_plan
from runbook_lib.stages.writers import require_no_writers, restart_service, service_stopped, sole_actor


def act(case: Case) -> None:
    """Carry out the approved plan, or go on with it after a crash. Once it is done, this does nothing."""
    if not case.record.has_loose_ends:
        case.require(9)
    with sole_actor(case):
        try:
            case.require(9)
            record = case.record
            if not record.undos and not (record.execution and record.execution.finished_at):
                stops = ACTIONS[case.diagnosis.action or ""].stops_gateway
                with service_stopped(case) if stops else contextlib.nullcontext():
                    _prepare(case)
                    _run_steps(case)
        finally:
            tidy(case)


def tidy(case: Case) -> None:
    """Take back what we did for the time being: a stopped service, and canaries for an action that never ran."""
    if not case.record.execution:
        canary.remove(case)
    restart_service(case)


def _prepare(case: Case) -> None:
    action, procedure = ACTIONS[case.diagnosis.action or ""], procedure_for(case)
    resumed = case.record.execution is not None
    if resumed and procedure.has_begun():
        if action.stops_gateway:
            require_no_writers(case)
        # A repair's remaining steps may overwrite what was written since the crash. A reset's never do.
        if not action.is_reset:
            case.take_snapshot(case.plan.paths, "resumed", live=not action.stops_gateway)
        return

    _plan_again(case, resumed=resumed)
    memory = procedure.expected_memory()
    if action.is_reset:
        canary.plant(case, memory)
    refresh_backup(case)
    if action.stops_gateway:
        require_no_writers(case)
    planted = canary.planted_paths(case.record.canaries)
    if resumed:
        case.update(execution=case.execution.model_copy(update={"memory": memory, "planted": planted}))
    else:
        spend(case, Execution(started_at=now(), memory=memory, planted=planted))


def _plan_again(case: Case, *, resumed: bool) -> None:
    with progress_bar("Dry run, again"):
        plan = fresh_plan(case, with_official_preview=False)
    same = plan.digest == case.plan.digest
    if not resumed:
        case.update(plan=plan)
        if not same and not plan.blockers and not plan.overreach:
            refresh_backup(case)  # so that the new plan needs nothing but a new approval
        case.require(9)
    elif obstacle := next(iter((*plan.overreach, *plan.blockers)), None):
        raise RunbookError(obstacle.code, obstacle.text, obstacle.next.replace("{id}", case.id), detail=obstacle.detail)
    elif not same:
        raise RunbookError(
            "plan_changed",
            "The install has changed since the action was interrupted, and the approval is spent.",
            f"Close this incident with `runbook undo {case.id}`, and open a new one.",
        )


def _run_steps(case: Case) -> None:
    for name, work in procedure_for(case).steps().items():
        if not any(step.name == name and step.finished_at for step in case.execution.journal):
            _journalled(case, name, work)
    case.update(execution=case.execution.model_copy(update={"finished_at": now()}))


def _journalled(case: Case, name: str, work: Callable[[], None]) -> None:
    earlier, intent = case.execution.journal, Step(name=name, started_at=now())

    def write(**result: object) -> None:
        journal = (*earlier, intent.model_copy(update=result))
        case.update(execution=case.execution.model_copy(update={"journal": journal}))

    write()
    try:
        work()
    except BaseException as failure:
        write(error=explain(failure).code)
        raise
    write(finished_at=now())
