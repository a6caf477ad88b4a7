"""Runs the stage notebooks in order, with papermill, until the gate closes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from runbook_lib.errors import GateClosed
from runbook_lib.gate.vocabulary import STAGES, State
from runbook_lib.incident.store import Store
from runbook_lib.runner.kernel import await_kernel, shared_kernel

DIAGNOSE, PLAN, BACKUP, APPROVE, EXECUTE, VERIFY, POSTMORTEM = STAGES

# The stage that supplies what each rule of the gate is waiting for.
_STAGE_FOR_RULE = {3: PLAN, 4: PLAN, 5: PLAN, 6: BACKUP, 7: BACKUP, 8: APPROVE, 9: EXECUTE, 10: VERIFY}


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
            # While the next stage is still to come, a state such as `backup_unverified` would read as a failure.
            on_course = (next_stage(store) or "") > stage or stage == POSTMORTEM
            say(f"{stage:<14} {time.monotonic() - began:5.1f} s  {'done' if on_course else store.assess().state}")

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
