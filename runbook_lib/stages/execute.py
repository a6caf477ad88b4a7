"""05: the only code that changes an install on an approval. It asks the gate itself, from fresh evidence."""

import contextlib
import os
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from runbook_lib import snapshot
from runbook_lib.actions import operations_of
from runbook_lib.actions.operations import (
    CHANGED_MEANWHILE,
    Job,
    Operation,
    Outcome,
    WriteConfig,
    clear_after_kill,
    files_changing,
)
from runbook_lib.errors import explain
from runbook_lib.gate.rules import Rule
from runbook_lib.incident.approval import carry_on, spend
from runbook_lib.incident.case import Case
from runbook_lib.incident.inventory import fingerprint, take_inventory
from runbook_lib.incident.receipts import Step
from runbook_lib.incident.record import AgentMemory, Execution, Plan, Record
from runbook_lib.incident.store import now
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import is_memory_file
from runbook_lib.openclaw.trial import install_with
from runbook_lib.openclaw.trust import distrust_records, keep_trusted
from runbook_lib.paths import owner_among
from runbook_lib.progress import progress_bar
from runbook_lib.stages import backup, side_effects, verify
from runbook_lib.stages import plan as planning
from runbook_lib.stages.exclusion import (
    require_no_writers,
    restart_service,
    service_stopped,
    sole_actor,
    tell_neighbours,
)

_SNAPSHOT_ATTEMPTS = 3


def act(case: Case) -> None:
    """Carry out the approved plan, or go on with it after a crash. Once it is done, this does nothing."""
    if not case.read().has_loose_ends:
        case.require_past(Rule.UNAPPROVED)
    with sole_actor(case) as locked:
        install, record = recover(case, locked), case.read()
        is_over = record.undone or (record.execution and record.execution.finished_at)
        if is_over or case.assess().verdict.rule <= Rule.UNAPPROVED:
            tidy(case, install)
            case.require_past(Rule.UNAPPROVED)
            return
        with service_stopped(case, install) if record.action.stops_gateway else contextlib.nullcontext():
            if record.execution and acted(Job(case, record, install)):
                _go_on(case, record, install)
            else:
                install = _begin(case, install)
            _run(case, install)


def recover(case: Case, install: Install) -> Install:
    """After a kill, before anything else: what was moved aside comes back. Returns the install as it then is."""
    record = case.read()
    if not record.execution or record.execution.finished_at or record.undone:
        return install
    started, job = {step.name for step in record.execution.journal}, Job(case, record, install)
    for name, operations in _steps(record.plan):
        for operation in operations if name in started else ():
            write_down(case, Outcome(remarks=operation.recover(job)))
    write_down(case, Outcome(remarks=clear_after_kill(record.planned.targets, case.id)))
    install.hand_over()
    return install.reread()


def acted(job: Job) -> list[Operation]:
    """The operations that have changed the install, or may have."""
    execution, operations = job.execution, operations_of(job.record.plan)
    if execution.acted is not None:
        return [operations[number] for number in execution.acted]
    finished = {step.name for step in execution.journal if step.finished_at}
    started = {step.name for step in execution.journal}
    skipped = {deviation.subject for deviation in execution.deviations if deviation.code == CHANGED_MEANWHILE.code}
    return [
        operation
        for name, group in _steps(job.record.plan)
        for operation in group
        if not any(target.role in skipped for target in operation.targets())
        and (execution.finished_at or name in finished or (name in started and operation.took_effect(job)))
    ]


def tidy(case: Case, install: Install) -> None:
    """Take back what we did for the time being: a stopped service, and canaries for an action that never ran."""
    if not case.read().execution:
        verify.clean_up(case, install)
    restart_service(case, install)


def _begin(case: Case, install: Install) -> Install:
    """Plan and snapshot once more, then use the approval up. Nothing has been changed yet, even after a crash."""
    if case.read().execution:
        carry_on(case)
    install = install.reread()  # stopping the service may have taken minutes
    _plan_again(case, install)
    side_effects.record_folder_times(case)
    install = _settle(case, install)
    record = case.read()
    memory, distrusted = _expected_memory(case, record.planned, install), distrust_records(install)
    if record.execution:
        case.write(execution=record.execution.but(memory=memory, distrusted=distrusted, acted=None, moved_aside=True))
    else:
        spend(case, Execution(started_at=now(), memory=memory, distrusted=distrusted, moved_aside=True))
    return install


def _go_on(case: Case, record: Record, install: Install) -> None:
    if record.action.stops_gateway:
        require_no_writers(install)
    # A repair's remaining steps may overwrite what was written since the crash. A reset is only compared with its plan.
    if not record.action.is_reset:
        carry_on(case)
        case.take_snapshot(record, record.planned.paths, "resumed", live=not record.action.stops_gateway)


def _plan_again(case: Case, install: Install) -> None:
    record = case.read()
    with progress_bar("Dry run, again"):
        plan = planning.fresh_plan(case, record, install)
    same, obstacles = plan.digest == record.planned.digest, (*plan.overreach, *plan.blockers)
    if record.execution and obstacles:
        raise case.error(obstacles[0])
    # An action that was cut short before its first change starts over if its plan is now another.
    case.write(plan=plan, execution=record.execution if same else None)
    if not same and not obstacles:
        backup.refresh(case, install)  # so that the new plan needs nothing but a new approval
    case.require_past(Rule.UNAPPROVED)


def _settle(case: Case, install: Install) -> Install:
    """Snapshot until the disk has stood still meanwhile. A large install takes minutes, and people go on working."""
    for _attempt in range(_SNAPSHOT_ATTEMPTS):
        is_new = backup.refresh(case, install)
        case.require_past(Rule.UNAPPROVED)
        install, record = install.reread(), case.read()
        if planning.digest(record, install, record.planned) != record.planned.digest:
            _plan_again(case, install)  # the config was edited, and OpenClaw would follow the new one
        if not record.action.stops_gateway:
            return install
        require_no_writers(install)
        changes = snapshot.changes(case.open_snapshot(record.relies_on), record.planned.paths) if is_new else ()
        # What a reset keeps is in no danger, however it changes.
        kept = owner_among(record.planned.kept)
        if not (unsaved := [path for paths in changes for path in paths if not kept(path)]):
            return install
    raise files_changing(unsaved)


def _expected_memory(case: Case, plan: Plan, install: Install) -> tuple[AgentMemory, ...]:
    """What each agent must have afterwards: what it has now, with the approved texts. It is never adjusted later."""
    operations = operations_of(plan)
    if brought := [memory for operation in operations for memory in operation.memory_afterwards()]:
        return tuple(brought)
    texts = {path: text for operation in operations for path, text in operation.leaves(case.staged).items()}
    configs = {Path(one.path): texts[Path(one.path)] or b"" for one in operations if isinstance(one, WriteConfig)}
    memories = []
    for memory in take_inventory((install_with(install, configs) if configs else install).agents):
        files = dict(memory.files) if plan.keeps_memory else {}
        by_real_path = {os.path.realpath(Path(memory.workspace, name)): name for name in files}
        for path, text in texts.items():
            name = by_real_path.get(os.path.realpath(path)) or os.path.relpath(path, memory.workspace)
            if text is None:
                files.pop(name, None)
            elif is_memory_file(name):
                files[name] = fingerprint(text)
        memories.append(memory.but(files=files))
    return tuple(memories)


def _steps(plan: Plan | None) -> list[tuple[str, list[Operation]]]:
    """Neighbours of one kind share a step of the journal, so that restoring 400 notes does not take 800 entries."""
    steps: dict[str, list[Operation]] = {}
    for number, (kind, group) in enumerate(groupby(operations_of(plan), lambda operation: operation.kind), 1):
        steps[f"{kind}_{number}" if kind in steps else kind] = list(group)
    return list(steps.items())


def _run(case: Case, install: Install) -> None:
    for name, operations in _steps(case.read().plan):
        job = Job(case, case.read(), install)
        if not any(step.name == name and step.finished_at for step in job.execution.journal):
            _journalled(job, name, operations)
            install = install.reread()
    record = case.read()
    tell_neighbours(record)  # first, because nothing here runs again once the action is finished
    # The operations hold all that is still needed of these, and a setting may be a secret.
    request = record.request.but(settings=(), decisions=())
    case.write(execution=record.executed.but(finished_at=now(), acted=None), request=request)


def _journalled(job: Job, name: str, operations: Sequence[Operation]) -> None:
    case, intent = job.case, Step(name=name, started_at=now())

    def journal(step: Step) -> None:
        case.write(execution=case.read().executed.but(journal=(*job.execution.journal, step), acted=None))

    journal(intent)
    try:
        for operation in operations:
            write_down(case, operation.apply(job) or Outcome())
        keep_trusted(job.install, [target.path for operation in operations for target in operation.targets()])
    except BaseException as failure:
        journal(intent.but(error=explain(failure).code))
        raise
    finally:
        job.install.hand_over()
    journal(intent.but(finished_at=now()))


def write_down(case: Case, outcome: Outcome) -> None:
    if any(outcome):
        execution = case.read().executed
        more = execution.but(
            deviations=tuple(dict.fromkeys([*execution.deviations, *outcome.deviations])),
            remarks=tuple(dict.fromkeys([*execution.remarks, *outcome.remarks])),
            removed_files=execution.removed_files | outcome.removed_files,
        )
        case.write(execution=more)
