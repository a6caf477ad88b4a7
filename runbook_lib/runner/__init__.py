"""Runs the stage notebooks in order, with papermill, until the gate closes."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from runbook_lib.errors import GateClosed
from runbook_lib.gate.rules import Rule
from runbook_lib.gate.vocabulary import STAGES, State
from runbook_lib.incident.request import Request
from runbook_lib.incident.store import Store
from runbook_lib.report.briefing import Line, lines, roles_in
from runbook_lib.report.words import lower_first, standing
from runbook_lib.runner.kernel import await_kernel, shared_kernel

DIAGNOSE, PLAN, BACKUP, APPROVE, EXECUTE, VERIFY, POSTMORTEM = STAGES

# The stage that supplies what each rule of the gate is waiting for.
_STAGE_FOR_RULE = {
    Rule.UNPLANNED: PLAN,
    Rule.OUT_OF_SCOPE: PLAN,
    Rule.BLOCKED: PLAN,
    Rule.NO_BACKUP: BACKUP,
    Rule.WORKSPACE_EXPOSED: BACKUP,
    Rule.UNAPPROVED: APPROVE,
    Rule.NOT_EXECUTED: EXECUTE,
    Rule.UNVERIFIED: VERIFY,
}


def choices_needed(request: Request, environ: Mapping[str, str]) -> list[Line]:
    """What a repair would stop at to ask, found from files alone. So looking at what is on offer opens no incident."""
    if request.restores or not (request.symptom or request.layer or request.source or request.session):
        return []  # the files lead the way, and planning twice would cost every such repair time
    from runbook_lib.stages.plan import preview

    install, _, _, proposal = preview(request, environ)
    if not proposal or not any(blocker.options for blocker in proposal.blockers):
        return []
    return lines(proposal.blockers, roles_in(install))


def next_stage(store: Store) -> str | None:
    record = store.read()
    if not record.diagnosis:
        return DIAGNOSE
    if record.undone:
        return None
    if record.execution and not record.execution.finished_at:
        return EXECUTE
    return _STAGE_FOR_RULE.get(store.assess().verdict.rule)


@contextmanager
def stage_runner(store: Store, say: Callable[[str], None]) -> Iterator[Callable[[str], None]]:
    """Yields a function that runs one stage, by name, on a kernel that all of them share."""
    with shared_kernel() as kernel:
        from runbook_lib.runner.engine import run_notebook  # papermill loads while the kernel starts

        await_kernel(kernel)

        def run(stage: str) -> None:
            began = time.monotonic()
            with suppress(GateClosed):  # the stage found that it may not go on, and the record says why
                run_notebook(kernel, stage, store)
            on_course = (next_stage(store) or "") > stage or stage == POSTMORTEM
            result = "done" if on_course else lower_first(standing(store.read(), store.assess()).word)
            say(f"{stage:<14} {time.monotonic() - began:5.1f} s  {result}")

        yield run


def advance(
    store: Store, run: Callable[[str], None], *, decide: Callable[[Store], None] | None = None, last: str = VERIFY
) -> None:
    """Go on from where the record stands, never backwards. `decide` may record an approval when one is wanted."""
    if store.read().has_loose_ends and next_stage(store) not in (EXECUTE, VERIFY):
        run(EXECUTE)  # with the gate closed, it only tidies up after a crash
    done = ""
    while (stage := next_stage(store)) and done < stage <= last:
        run(done := stage)
        if decide and stage == APPROVE and store.assess().state is State.APPROVAL_REQUIRED:
            decide(store)


def run_stages(store: Store, *, say: Callable[[str], None], decide: Callable[[Store], None] | None = None) -> None:
    """As far as the gate allows, then the post-mortem."""
    with stage_runner(store, say) as run:
        advance(store, run, decide=decide)
        run(POSTMORTEM)
