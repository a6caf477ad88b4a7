"""06: the five checks, for every agent. A check that nobody runs stays unproven."""

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from runbook_lib.diagnosis import index_faults
from runbook_lib.errors import GateClosed
from runbook_lib.gate.rules import CHECKS, Rule
from runbook_lib.gate.vocabulary import VERIFIED
from runbook_lib.incident.case import Case
from runbook_lib.incident.inventory import differing_files
from runbook_lib.incident.record import AgentMemory, Check, Verification
from runbook_lib.incident.store import now
from runbook_lib.openclaw.gateway import gateway_runs
from runbook_lib.openclaw.index import Index, read_index
from runbook_lib.openclaw.indexing import rebuild_index
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.search import may_settle_for_keywords
from runbook_lib.progress import progress_bar
from runbook_lib.stages import canary
from runbook_lib.stages import verification_notes as why
from runbook_lib.stages.aftermath import what_remains
from runbook_lib.stages.exclusion import restart_service, sole_actor
from runbook_lib.stages.probes import PASSED, Probes, Result
from runbook_lib.stages.side_effects import recording_seeds

_INSTALL = "<install>"


@contextlib.contextmanager
def checking(case: Case) -> Iterator["Checks"]:
    """Plant the canary, let the caller run the checks, then remove it whatever the result, and record."""
    case.require_past(Rule.NOT_EXECUTED)
    found = case.assess()
    if found.state in VERIFIED or case.read().undone or case.read().forgotten or not case.read().executed.finished_at:
        why_not = "There is nothing left to check." if found.state in VERIFIED else found.why
        raise GateClosed(found.state, f"Stopped at {found.state}: {why_not}", found.next)
    with sole_actor(case) as install:
        restart_service(case, install)
        case.write(verification=None)
        try:
            canary.ready_for_checks(case)
            with recording_seeds(case, install), ThreadPoolExecutor(1) as background:
                checks = Checks(case, install, background)
                yield checks
        finally:
            canary.remove(case)
        case.write(verification=checks.conclude())


class Checks:
    """Each method is one check. Validation and searches run beside the others, since Node is slow to start."""

    def __init__(self, case: Case, install: Install, background: ThreadPoolExecutor) -> None:
        self._case, self._background = case, background
        self._probes = Probes(case.read(), install)
        self._install = self._probes.openclaw
        self._memories = case.read().executed.memory
        self._through_gateway = gateway_runs(self._install)
        self._validation: Future[Result] | None = None
        self._found = False  # every canary, by the search that built its index
        self._results: list[tuple[str, str, Result | Future[Result]]] = []

    def config_valid(self) -> None:
        self._validation = self._background.submit(self._probes.validate)
        if self._install.dialect.every_command_writes:
            self._validation.result()

    def memory_files_verified(self) -> None:
        for memory in self._memories:
            differing = differing_files(memory)
            reason = why.MEMORY_DIFFERS.listing(differing, memory.role)
            self._results.append(("memory_files_verified", memory.role, ("failed", reason) if differing else PASSED))

    def index_ready(self) -> None:
        with progress_bar("Index"):
            complaint = "" if self._install.config.problem or self._built_by_searching() else self._update_index()
        if self._validation and self._validation.result() != PASSED and not self._install.config.problem:
            self._validation = self._background.submit(self._probes.validate)  # the indexing may have been in its way

        def judge(memory: AgentMemory) -> Result:
            faults = index_faults(self._install, self._install.agent(memory.agent))
            detail = "\n".join([*(fault.text for fault in faults), complaint])
            return ("failed", why.INDEX_NOT_READY.about(memory.role, detail)) if faults else PASSED

        self._for_each_agent("index_ready", judge)

    def canary_found(self) -> None:
        def search_twice(memory: AgentMemory) -> Result:
            """The first may meet a busy lock, or an index that is still catching up."""
            return PASSED if self._probes.search(memory) == PASSED else self._probes.search(memory)

        self._for_each_agent(
            "canary_found", lambda memory: PASSED if self._found else self._background.submit(search_twice, memory)
        )

    def outcome_verified(self) -> None:
        with progress_bar("Bounded task"):
            own = self._probes.own_check() if self._case.read().request.outcome_check else None
            task = partial(self._probes.task, local=not self._through_gateway, searches=self._background)
            # Last agent first, so that a turn and a search do not wait for the same workspace.
            self._for_each_agent("outcome_verified", lambda memory: own or task(memory), reverse=True)

    def conclude(self) -> Verification:
        failures, remarks = what_remains(self._case, self._install.reread())
        remarks += [why.OWN_CHECK_DECIDED] if self._case.read().request.outcome_check else []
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

    def _built_by_searching(self) -> bool:
        """A search builds an index that is missing, as after a full reset. That saves starting Node once more."""
        install = self._install
        if any(may_settle_for_keywords(install, agent) for agent in install.agents):
            return False
        unbuilt = {agent.id for agent in install.agents if read_index(install, agent) == Index()}
        if not unbuilt == self._probes.canaries.keys() == {memory.agent for memory in self._memories}:
            return False
        with ThreadPoolExecutor(install.dialect.commands_at_once) as pool:
            results = list(pool.map(partial(self._probes.search, builds_index=True), self._memories))
        self._found = set(results) == {PASSED} and self._index_is_sound()
        return self._found

    def _update_index(self) -> str:
        """Returns what OpenClaw said."""
        said = rebuild_index(self._probes.openclaw, "update")
        return said if self._index_is_sound() else rebuild_index(self._probes.openclaw, "force")

    def _index_is_sound(self) -> bool:
        return not any(index_faults(self._install, agent) for agent in self._install.agents)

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
            elif name != "index_ready" and memory.agent not in self._probes.canaries:
                result = "not_run", why.NO_WORKSPACE.about(memory.role, memory.workspace)
            else:
                result = check(memory)
            self._results.append((name, memory.role, result))
