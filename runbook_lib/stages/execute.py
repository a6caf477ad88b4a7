"""05: the only code that changes an install on an approval. It asks the gate itself, from fresh evidence."""

import contextlib
from collections.abc import Callable

from runbook_lib import snapshot
from runbook_lib.actions import procedure_for
from runbook_lib.errors import RunbookError, explain
from runbook_lib.gate.rules import Rule
from runbook_lib.incident.approval import cannot_carry_on, carry_on, spend
from runbook_lib.incident.case import Case
from runbook_lib.incident.digest import plan_digest
from runbook_lib.incident.receipts import Step
from runbook_lib.incident.record import AgentMemory, Execution
from runbook_lib.incident.store import now
from runbook_lib.progress import progress_bar
from runbook_lib.stages import canary, traces
from runbook_lib.stages.backup import refresh_backup
from runbook_lib.stages.plan import fresh_plan
from runbook_lib.stages.writers import require_no_writers, restart_service, service_stopped, sole_actor, tell_neighbours

_SNAPSHOT_ATTEMPTS = 3


def act(case: Case) -> None:
    """Carry out the approved plan, or go on with it after a crash. Once it is done, this does nothing."""
    if not case.read().has_loose_ends:
        case.require_past(Rule.UNAPPROVED)
    with sole_actor(case):
        record = case.read()
        if case.assess().verdict.rule < 9 or record.undone or (record.execution and record.execution.finished_at):
            tidy(case)
            case.require_past(Rule.UNAPPROVED)
            return
        with service_stopped(case) if case.action.stops_gateway else contextlib.nullcontext():
            try:
                _prepare(case)
                _run_steps(case)
            finally:
                _remove_idle_canary(case)


def tidy(case: Case) -> None:
    """Take back what we did for the time being: a stopped service, and canaries for an action that never ran."""
    _remove_idle_canary(case)
    restart_service(case)


def files_changing(paths: list[str]) -> RunbookError:
    return RunbookError(
        "files_changing",
        "Files keep changing, so no snapshot holds them as they are. Nothing was removed.",
        "Stop whatever writes to them, then run the same command again.",
        detail="\n".join(paths),
    )


def _remove_idle_canary(case: Case) -> None:
    if not case.read().execution:
        canary.remove(case)


def _prepare(case: Case) -> None:
    action, resumed = case.action, case.read().execution is not None
    if resumed and procedure_for(case).has_begun():
        if action.stops_gateway:
            require_no_writers(case)
        # A repair's remaining steps may overwrite what was written since the crash. A reset's never do.
        if not action.is_reset:
            carry_on(case)
            case.take_snapshot(case.plan.paths, "resumed", live=not action.stops_gateway)
        return

    if resumed:
        carry_on(case)
    _plan_again(case)
    if not resumed:
        traces.note_folder_times(case)
    if action.is_reset and case.plan.keeps_memory and not (resumed and case.read().canaries):
        canary.plant(case, procedure_for(case).expected_memory())
    memory = _settle(case)
    planted = canary.planted_paths(case.read().canaries)
    if resumed:
        case.update_execution(memory=memory, planted=planted)
    else:
        spend(case, Execution(started_at=now(), memory=memory, planted=planted))


def _settle(case: Case) -> tuple[AgentMemory, ...]:
    """Snapshot until the disk has stood still meanwhile. A large install takes minutes, and people go on working."""
    for _attempt in range(_SNAPSHOT_ATTEMPTS):
        refresh_backup(case)
        case.require_past(Rule.UNAPPROVED)
        if plan_digest(case.read(), case.install, case.plan) != case.plan.digest:
            _plan_again(case)  # the config was edited, and OpenClaw would follow the new one
        memory = procedure_for(case).expected_memory()
        if not case.action.stops_gateway:
            return memory
        require_no_writers(case)
        changes = snapshot.changes(case.snapshot, case.plan.paths)
        if not any(changes):
            return memory
    raise files_changing([path for paths in changes for path in paths])


def _plan_again(case: Case) -> None:
    with progress_bar("Dry run, again"):
        plan = fresh_plan(case, with_official_preview=False)
    same = plan.digest == case.plan.digest
    if not case.read().execution:
        case.write(plan=plan)
        if not same and not plan.blockers and not plan.overreach:
            canary.remove(case)
            refresh_backup(case)  # so that the new plan needs nothing but a new approval
        case.require_past(Rule.UNAPPROVED)
    elif obstacle := next(iter((*plan.overreach, *plan.blockers)), None):
        raise case.error(obstacle)
    elif not same:
        raise cannot_carry_on(case, "plan_changed", "The install has changed since the action was interrupted.")


def _run_steps(case: Case) -> None:
    for name, work in procedure_for(case).steps().items():
        if not any(step.name == name and step.finished_at for step in case.execution.journal):
            _journalled(case, name, work)
    tell_neighbours(case)  # first, because nothing here runs again once the action is finished
    case.update_execution(finished_at=now())


def _journalled(case: Case, name: str, work: Callable[[], None]) -> None:
    earlier, intent = case.execution.journal, Step(name=name, started_at=now())

    def write(**result: object) -> None:
        case.update_execution(journal=(*earlier, intent.model_copy(update=result)))

    write()
    try:
        work()
    except BaseException as failure:
        write(error=explain(failure).code)
        raise
    write(finished_at=now())
