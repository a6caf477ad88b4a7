"""What an action provides. The stages supply everything else: gate, snapshot, approval, journal, checks, undo."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from runbook_lib.actions.versions import Archives
from runbook_lib.gate.reasons import Finding, Reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.case import Case
from runbook_lib.incident.inventory import take_inventory
from runbook_lib.incident.record import AgentMemory, Target


@dataclass
class Preview:
    """What an action would do; the fields are those of `Plan`. The plan stage measures the targets."""

    targets: list[Target] = field(default_factory=list)
    keep: list[Layer] = field(default_factory=list)
    overreach: list[Reason] = field(default_factory=list)
    blockers: list[Reason] = field(default_factory=list)
    losses: list[Reason] = field(default_factory=list)
    survivors: list[Reason] = field(default_factory=list)
    remarks: list[Reason] = field(default_factory=list)
    protect: list[str | Path] = field(default_factory=list)
    restore: list[str] = field(default_factory=list)
    choices: dict[str, str] = field(default_factory=dict)
    diff: str = ""


class Procedure(ABC):
    def __init__(self, case: Case) -> None:
        self.case = case

    @cached_property
    def archives(self) -> Archives:
        return Archives(self.case)

    @abstractmethod
    def preview(self) -> Preview:
        """Change nothing. The same install must give the same targets and choices: approval is bound to them."""

    @abstractmethod
    def steps(self) -> dict[str, Callable[[], None]]:
        """Named steps that carry out `case.plan`. One that a crash cut short is called again."""

    def expected_memory(self) -> tuple[AgentMemory, ...]:
        """The memory that each agent must have afterwards. Called just before the first step."""
        return take_inventory(self.case.install.agents)

    def unmet_effects(self) -> list[Reason]:
        """Planned effects that the install does not show now. Called at every verification."""
        return []

    def has_begun(self) -> bool:
        """After a crash: may a step have changed the install? If not, the plan is checked afresh."""
        return bool(self.case.execution.journal)

    def deviate(self, *notes: Reason) -> None:
        """Record for good that the action did not do what the plan said."""
        self.case.update_execution(deviations=tuple(dict.fromkeys([*self.case.execution.deviations, *notes])))

    def faults_to_mend(self) -> list[Finding]:
        """The opening faults that this action mends; with --agent, not those of other agents."""
        diagnosis, agent = self.case.diagnosis, self.case.request.agent
        faults = [f for f in diagnosis.findings if f.severity == "fault" and f.action == diagnosis.action]
        return [fault for fault in faults if not agent or fault.agent in (agent, None)]


def blocked(*blockers: Reason) -> Preview:
    return Preview(blockers=list(blockers))
