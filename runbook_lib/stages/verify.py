"""06: the five checks, for every agent. A check that nobody runs stays unproven."""

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Literal

from runbook_lib.diagnosis import index_faults
from runbook_lib.errors import GateClosed
from runbook_lib.incident.case import Case
from runbook_lib.incident.inventory import differing_files
from runbook_lib.incident.record import AgentMemory, Canary, Check, Verification
from runbook_lib.incident.store import now
from runbook_lib.openclaw.agent_work import run_task, search
from runbook_lib.openclaw.cli import CommandTimeoutError, run_limited, time_limit
from runbook_lib.openclaw.gateway import gateway_runs
from runbook_lib.progress import progress_bar
from runbook_lib.rules.gate import CHECKS
from runbook_lib.rules.notes import Note
from runbook_lib.rules.vocabulary import VERIFIED
from runbook_lib.stages import canary
from runbook_lib.stages import verification_notes as why
from runbook_lib.stages.aftermath import what_remains
from runbook_lib.stages.traces import noting_seeds
from runbook_lib.stages.writers import restart_service, sole_actor

Result = tuple[Literal["passed", "failed", "not_run"], Note | None]
_PASSED: Result = ("passed", None)
_INSTALL = "<install>"
_SHELL_COULD_NOT_RUN = (126, 127)


@contextlib.contextmanager
def checking(case: Case) -> Iterator["Checks"]:
    """Plant the canary, let the caller run the checks, then remove it whatever the result, and record."""
    case.require(10)
    found = case.assess()
    if found.state in VERIFIED or case.record.undone or not case.execution.finished_at:
        why_not = found.notes[0].text if found.state not in VERIFIED else "There is nothing left to check."
        raise GateClosed(found.state, f"Stopped at {found.state}: {why_not}", found.next)
    with sole_actor(case):
        restart_service(case)
        case.update(verification=None)
        try:
            canary.ready_for_checks(case)
            with noting_seeds(case), ThreadPoolExecutor(1) as background:
                checks = Checks(case, background)
                yield checks
        finally:
            canary.remove(case)
        case.update(verification=checks.conclude())


class Checks:
    """Each method is one check. Validation and searches run beside the others, since Node is slow to start."""

    def __init__(self, case: Case, background: ThreadPoolExecutor) -> None:
        self._case, self._background = case, background
        self._openclaw = case.openclaw
        self._install = self._openclaw.install
        self._memories = case.execution.memory
        self._canaries = {one.agent: one for one in case.record.canaries}
        self._through_gateway = gateway_runs(self._install)
        self._validation: Future[Result] | None = None
        self._results: list[tuple[str, str, Result | Future[Result]]] = []

    def config_valid(self) -> None:
        self._validation = self._background.submit(self._validate)
        if self._install.dialect.every_command_writes:
            self._validation.result()

    def memory_files_verified(self) -> None:
        for memory in self._memories:
            differing = differing_files(memory)
            reason = why.MEMORY_DIFFERS.listing(differing, memory.role)
            self._results.append(("memory_files_verified", memory.role, ("failed", reason) if differing else _PASSED))

    def index_ready(self) -> None:
        complaint = ""
        with progress_bar("Index"):
            for force in ([], ["--force"]) if not self._install.config.problem else ():
                output = self._openclaw.run("memory", "index", *force)
                complaint = output.complaint
                if not any(index_faults(self._install, agent) for agent in self._install.agents):
                    break
        if self._validation and self._validation.result() != _PASSED and not self._install.config.problem:
            self._validation = self._background.submit(self._validate)  # the indexing may have been in its way

        def judge(memory: AgentMemory) -> Result:
            faults = index_faults(self._install, self._install.agent(memory.agent))
            detail = "\n".join([*(fault.text for fault in faults), complaint])
            return ("failed", why.INDEX_NOT_READY.about(memory.role, detail)) if faults else _PASSED

        self._for_each_agent("index_ready", judge)

    def canary_found(self) -> None:
        self._for_each_agent("canary_found", lambda memory: self._background.submit(self._search, memory))

    def outcome_verified(self) -> None:
        with progress_bar("Bounded task"):
            own = self._own_check() if self._case.request.outcome_check else None
            # Last agent first, so that a turn and a search do not wait for the same workspace.
            self._for_each_agent("outcome_verified", lambda memory: own or self._task(memory), reverse=True)

    def conclude(self) -> Verification:
        failures, remarks = what_remains(self._case)
        remarks += [why.OWN_CHECK_DECIDED] if self._case.request.outcome_check else []
        results = [*self._results, *(("outcome_verified", _INSTALL, ("failed", reason)) for reason in failures)]
        results += [("config_valid", _INSTALL, self._validation)] if self._validation else []
        checks = []
        for name, subject, result in sorted(results, key=lambda item: (CHECKS.index(item[0]), item[1])):
            verdict, reason = result.result() if isinstance(result, Future) else result
            checks.append(Check(check=name, subject=subject, result=verdict, reason=reason))
        return Verification(
            at=now(),
            through="gateway" if self._through_gateway else "local",
            agents=len(self._memories),
            checks=tuple(checks),
            remarks=tuple(remarks),
        )

    def _for_each_agent(
        self, name: str, check: Callable[[AgentMemory], Result | Future[Result]], *, reverse: bool = False
    ) -> None:
        configured = {agent.id: os.path.realpath(agent.workspace) for agent in self._install.agents}
        config_problem = self._validation.result()[1] if self._validation else None
        for memory in reversed(self._memories) if reverse else self._memories:
            result: Result | Future[Result]
            if config_problem:
                result = "not_run", config_problem
            elif configured.get(memory.agent) != os.path.realpath(memory.workspace):
                result = "failed", why.AGENT_FORGOTTEN.about(memory.role, f"{memory.agent}: {memory.workspace}")
            elif name != "index_ready" and memory.agent not in self._canaries:
                result = "not_run", why.NO_WORKSPACE.about(memory.role, memory.workspace)
            else:
                result = check(memory)
            self._results.append((name, memory.role, result))

    def _validate(self) -> Result:
        if self._install.config.problem == "missing":
            commands = [remark.detail for remark in self._case.plan.remarks if remark.code == "onboarding_needed"]
            return "failed", why.CONFIG_GONE.about(detail="".join(commands))
        accepted, complaint = self._openclaw.validate()
        return _PASSED if accepted else ("failed", why.CONFIG_INVALID.about(detail=complaint))

    def _search(self, memory: AgentMemory) -> Result:
        one = self._canaries[memory.agent]
        if self._case.request.canary and all(other.ours for other in self._canaries.values()):
            return "failed", why.OWN_CANARY_ABSENT
        if not os.path.isfile(one.note):
            return "failed", why.CANARY_LOST.about(memory.role)
        # Search also returns near misses, so only the exact token from the exact path counts.
        expected = os.path.relpath(one.note, memory.workspace)
        for _attempt in range(2):  # the first may meet a busy lock, or an index that is still catching up
            hits, output = search(self._openclaw, memory.agent, one.lookup if one.ours else one.token)
            if any(path == expected and one.token in snippet for path, snippet in hits or ()):
                return _PASSED
        if hits is None:
            return "not_run", why.SEARCH_FAILED.about(memory.role, output.complaint)
        return "failed", why.CANARY_NOT_FOUND.about(memory.role)

    def _task(self, memory: AgentMemory) -> Result:
        one = self._canaries[memory.agent]
        out, local = os.path.basename(one.result), not self._through_gateway
        turn = partial(run_task, self._openclaw, one.agent, query=one.lookup, out=out, local=local)
        try:
            ran, output = turn()
            if output.crowded_out:
                ran, output = self._background.submit(turn).result()  # after the searches
        except CommandTimeoutError as error:
            return "not_run", why.TASK_NOT_RUN.about(memory.role, error.message)
        if not ran:
            return "not_run", why.TASK_NOT_RUN.about(memory.role, output.complaint)
        return _PASSED if _holds_token(one) else ("failed", why.TASK_FAILED.about(memory.role))

    def _own_check(self) -> Result:
        record = self._case.record
        try:
            output = run_limited(
                ["/bin/sh", "-c", record.request.outcome_check or ""],
                os.environ,
                seconds=time_limit("agent"),
                name="Your command",
                cwd=record.working_folder if os.path.isdir(record.working_folder) else None,
            )
        except CommandTimeoutError as error:
            return "not_run", why.COMMAND_NOT_RUN.about(detail=error.message)
        if output.code in _SHELL_COULD_NOT_RUN:
            return "not_run", why.COMMAND_NOT_RUN.about(detail=output.complaint)
        return ("failed", why.COMMAND_FAILED.about(detail=output.complaint)) if output.code else _PASSED


def _holds_token(one: Canary) -> bool:
    return os.path.isfile(one.result) and one.token in Path(one.result).read_text(errors="replace")
