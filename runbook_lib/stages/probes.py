"""The questions that verification asks of OpenClaw or of the operator's command, each with its result."""

import os
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Literal

from runbook_lib.actions.proposal import ONBOARDING
from runbook_lib.gate.reasons import Reason
from runbook_lib.incident.record import AgentMemory, Canary, Record
from runbook_lib.openclaw.host import CommandTimeoutError, run_limited
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.turn import run_task, search
from runbook_lib.stages import verification_notes as why

Result = tuple[Literal["passed", "failed", "not_run"], Reason | None]
PASSED: Result = ("passed", None)
_SHELL_COULD_NOT_RUN = (126, 127)


class Probes:
    def __init__(self, record: Record, install: Install) -> None:
        self._record, self._plan = record, record.planned
        self.openclaw = install
        self.canaries = {one.agent: one for one in self._record.canaries}

    def validate(self) -> Result:
        if self.openclaw.config.problem == "missing":
            commands = [remark.detail for remark in self._plan.remarks if remark.code == ONBOARDING.code]
            return "failed", why.CONFIG_GONE.about(detail="".join(commands))
        accepted, complaint = self.openclaw.validate()
        return PASSED if accepted else ("failed", why.CONFIG_INVALID.about(detail=complaint))

    def search(self, memory: AgentMemory, *, builds_index: bool = False) -> Result:
        one = self.canaries[memory.agent]
        if self._record.request.canary and all(other.ours for other in self.canaries.values()):
            return "failed", why.OWN_CANARY_ABSENT
        if not os.path.isfile(one.note):
            return "failed", why.CANARY_LOST.about(memory.role)
        query = one.lookup if one.ours else one.token
        hits, output = search(self.openclaw, memory.agent, query, builds_index=builds_index)
        if hits is None:
            return "not_run", why.SEARCH_FAILED.about(memory.role, output.complaint)
        # Search also returns near misses, so only the exact token from the exact path counts.
        expected = os.path.relpath(one.note, memory.workspace)
        found = any(path == expected and one.token in snippet for path, snippet in hits)
        return PASSED if found else ("failed", why.CANARY_NOT_FOUND.about(memory.role))

    def task(self, memory: AgentMemory, *, local: bool, searches: Executor) -> Result:
        one = self.canaries[memory.agent]
        out = os.path.basename(one.result)
        turn = partial(run_task, self.openclaw, one.agent, query=one.lookup, out=out, local=local)
        try:
            ran, output = turn()
            if output.crowded_out:
                ran, output = searches.submit(turn).result()  # once they are over
        except CommandTimeoutError as error:
            return "not_run", why.TASK_NOT_RUN.about(memory.role, error.message)
        if not ran:
            return "not_run", why.TASK_NOT_RUN.about(memory.role, output.complaint)
        return PASSED if _holds_token(one) else ("failed", why.TASK_FAILED.about(memory.role))

    def own_check(self) -> Result:
        record = self._record
        try:
            output = run_limited(
                ["/bin/sh", "-c", record.request.outcome_check or ""],
                os.environ,
                seconds=self.openclaw.host.time_limit("agent"),
                name="Your command",
                cwd=record.working_folder if os.path.isdir(record.working_folder) else None,
            )
        except CommandTimeoutError as error:
            return "not_run", why.COMMAND_NOT_RUN.about(detail=error.message)
        if output.code in _SHELL_COULD_NOT_RUN:
            return "not_run", why.COMMAND_NOT_RUN.about(detail=output.complaint)
        return ("failed", why.COMMAND_FAILED.about(detail=output.complaint)) if output.code else PASSED


def _holds_token(one: Canary) -> bool:
    return os.path.isfile(one.result) and one.token in Path(one.result).read_text(errors="replace")
