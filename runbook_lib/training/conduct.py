"""Conducts a drill: damages a sandbox, then runs a real incident in it."""

import os
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from runbook_lib.errors import RunbookError
from runbook_lib.incident.approval import approve
from runbook_lib.incident.case import Case
from runbook_lib.incident.request import parse_request
from runbook_lib.incident.store import Store
from runbook_lib.paths import within
from runbook_lib.runner import EXECUTE, POSTMORTEM, advance, stage_runner
from runbook_lib.training.sandbox import Sandbox
from runbook_lib.training.scenarios import Scenario


def environment(sandbox: Sandbox, reports: Path | None = None) -> dict[str, str]:
    return sandbox.env | {"RUNBOOK_DRILL": "1"} | ({"RUNBOOK_REPORTS": str(reports)} if reports else {})


@contextmanager
def inside(sandbox: Sandbox, reports: Path | None = None) -> Iterator[None]:
    """This process, and all that it starts, sees the sandbox and nothing of the user's own install."""
    outside = dict(os.environ)
    os.environ.clear()
    os.environ.update(environment(sandbox, reports))
    try:
        with chdir(sandbox.cwd):
            yield
    finally:
        os.environ.clear()
        os.environ.update(outside)


@contextmanager
def staged(scenario: Scenario, sandbox: Sandbox, reports: Path | None = None) -> Iterator[str]:
    """Do the damage and open the incident. Yields its id; the scenario's surroundings last meanwhile."""
    with scenario.surroundings(sandbox):
        request = {**scenario.request, **(scenario.damage(sandbox) or {}), "profile": sandbox.profile}
        with inside(sandbox, reports):
            incident = Case.open(parse_request(**request)).id
        yield incident


def play(scenario: Scenario, sandbox: Sandbox, case: Case, say: Callable[[str], None]) -> None:
    """Run the stages as the scenario's operator would. Call it `inside` the sandbox."""

    def decide(store: Store) -> None:
        approve_in_sandbox(sandbox, store)
        say("The drill approves for you. It can do that only inside its sandbox.")

    with stage_runner(case, say) as run:
        advance(case, run, decide=decide if scenario.approves else None, last=scenario.last_stage)
        if scenario.jumps_to_execute:
            run(EXECUTE)
        run(POSTMORTEM)


def approve_in_sandbox(sandbox: Sandbox, store: Store) -> None:
    record, root = store.read(), Sandbox.open(sandbox.root).root
    paths = [record.state_folder, *(record.plan.paths if record.plan else ())]
    if not record.diagnosis or not all(within(os.path.realpath(path), root) for path in paths):
        raise RunbookError(
            "outside_sandbox", "This plan reaches outside the drill's sandbox.", "Only a person may approve it."
        )
    approve(store, by="drill", confirm=record.diagnosis.action or "")
