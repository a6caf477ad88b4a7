"""The private record of an incident: its receipts, plus the real paths and names behind them."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, NoReturn

from pydantic import Field

from runbook_lib.errors import RunbookError
from runbook_lib.gate.reasons import Finding, Model, Reason
from runbook_lib.gate.vocabulary import ACTIONS, Action, Layer
from runbook_lib.incident.receipts import (
    ApprovalReceipt,
    BackupReceipt,
    CheckReceipt,
    DiagnosisReceipt,
    ExecutionReceipt,
    PlanReceipt,
    Receipts,
    SnapshotReceipt,
    TargetReceipt,
    UndoReceipt,
    VerificationReceipt,
)
from runbook_lib.incident.request import Request
from runbook_lib.snapshot.database import SIDECARS


class SavedSnapshot(SnapshotReceipt):
    archive: str


class Diagnosis(DiagnosisReceipt):
    opening_snapshot: SavedSnapshot
    agent_ids: tuple[str, ...] = ()  # in the order of their numbers
    workspaces: tuple[str, ...] = ()  # likewise
    config_digest: str  # of the config that OpenClaw was asked about
    findings: tuple[Finding, ...]
    doubts: tuple[Reason, ...] = ()


class Target(TargetReceipt):
    path: str  # with its parent's links resolved: what really changes


class StoredOperation(Model):
    """`actions.operations_of` turns these into the typed operations that they came from."""

    kind: str
    fields: dict[str, Any]


class Plan(PlanReceipt):
    operations: tuple[StoredOperation, ...] = ()
    targets: tuple[Target, ...]
    overreach: tuple[Reason, ...] = ()
    blockers: tuple[Reason, ...] = ()
    losses: tuple[Reason, ...] = ()
    survivors: tuple[Reason, ...] = ()
    remarks: tuple[Reason, ...] = ()
    checks: tuple[Reason, ...] = ()
    official_preview: tuple[Reason, ...] = ()
    protect: tuple[str, ...] = ()  # snapshotted beside the targets
    agents: tuple[str, ...] | None = None  # those whose files or settings it touches; None for all
    diff: str = ""  # for the approver, secrets masked

    @property
    def keeps_memory(self) -> bool:
        """False for a reset that removes workspaces and is not to put them back."""
        is_reset = any(operation.kind == "reset" for operation in self.operations)
        reaches_memory = any(target.layer is Layer.WORKSPACE for target in self.targets)
        return Layer.WORKSPACE in self.keep or not (is_reset and reaches_memory)

    @property
    def paths(self) -> list[str]:
        """Everything that the action may change."""
        return with_sidecars(target.path for target in self.targets)

    @property
    def displaced(self) -> dict[str, str]:
        """Where a reset puts what it moves aside, innermost first."""
        return {aside["path"]: aside["place"] for aside in self._aside}

    @property
    def kept(self) -> list[str]:
        return [aside["path"] for aside in self._aside if aside.get("kept", True)]

    @property
    def _aside(self) -> list[dict[str, Any]]:
        return [aside for operation in self.operations for aside in operation.fields.get("aside", ())]


def with_sidecars(paths: Iterable[str]) -> list[str]:
    """A database and its sidecars only make sense together."""
    listed = list(paths)
    return list(
        dict.fromkeys([*listed, *(path + end for path in listed if path.endswith(".sqlite") for end in SIDECARS)])
    )


class Backup(BackupReceipt):
    snapshot: SavedSnapshot | None
    problems: tuple[Reason, ...] = ()
    remarks: tuple[Reason, ...] = ()
    official_archive: str | None = None


class Approval(ApprovalReceipt):
    nonce: str


class MemoryFile(Model):
    size: int
    sha256: str


class AgentMemory(Model):
    """The durable memory that one agent must have after the action."""

    agent: str
    number: int
    workspace: str
    files: dict[str, MemoryFile]  # by path relative to the workspace

    @property
    def role(self) -> str:
        return f"<agent {self.number}>"


class Canary(Model):
    agent: str
    lookup: str  # what is searched for
    token: str  # what the search must return
    note: str  # the file that holds both
    ours: bool  # we wrote the note, so we remove it
    made_folder: bool = False


class Execution(ExecutionReceipt):
    deviations: tuple[Reason, ...] = ()
    memory: tuple[AgentMemory, ...]
    remarks: tuple[Reason, ...] = ()
    distrusted: dict[str, dict[str, Any]] = {}  # OpenClaw's record of each file that it did not trust beforehand
    moved_aside: bool = False  # what a reset kept was never deleted
    acted: tuple[int, ...] | None = None  # the operations that had taken effect when an undo began, by position


class Check(CheckReceipt):
    reason: Reason | None = None


class Verification(VerificationReceipt):
    checks: tuple[Check, ...]
    remarks: tuple[Reason, ...] = ()


class Undo(UndoReceipt):
    before: SavedSnapshot  # what stood there when it began
    distrusted: dict[str, dict[str, Any]] = {}  # OpenClaw's record of each file that it did not trust then


class Stamp(NamedTuple):
    is_folder: bool
    mode: int
    mtime_ns: int


class Change(NamedTuple):
    before: Stamp | None  # None: nothing was there
    after: Stamp | None


class SideEffects(Model):
    """What the runbook has changed beside the action, by path. `stages/side_effects.py` keeps it, for undo."""

    migration: dict[str, Change] = {}  # what OpenClaw changed before the action, when it was merely asked
    used_meanwhile: bool = False  # others have written there too, so the migration cannot be reversed as a whole
    written: dict[str, int] = {}  # by our checks, after the action: the mtime that we left
    folder_times: dict[str, tuple[int, str]] = {}  # of folders in no snapshot: the mtime, and a hash of the listing


class Record(Receipts):
    record_format: Literal[2] = 2
    request: Request
    selector: dict[str, str]  # the environment that chose the install
    mounts: dict[str, str] = {}  # of its container: this machine's path for each of the container's
    state_folder: str
    working_folder: str
    reports_folder: str
    owner: tuple[int, int] | None = None  # user and group, if root works on the install of another user
    archives: tuple[str, ...] = ()  # every snapshot taken for this incident
    # What we have done to the install for the time being, so that a crash cannot make us forget it.
    service_stopped: bool = False
    canaries: tuple[Canary, ...] = ()
    side_effects: SideEffects = Field(default_factory=SideEffects)
    diagnosis: Diagnosis | None = None
    plan: Plan | None = None
    backup: Backup | None = None
    approval: Approval | None = None
    execution: Execution | None = None
    verification: Verification | None = None
    undos: tuple[Undo, ...] = ()

    @property
    def interrupted(self) -> bool:
        """An action or an undo has started and not finished."""
        last = self.undos[-1] if self.undos else self.execution
        return bool(last and not last.finished_at)

    @property
    def has_loose_ends(self) -> bool:
        return self.service_stopped or bool(self.canaries and not self.execution)

    @property
    def diagnosed(self) -> Diagnosis:
        return self.diagnosis or self._lacks("diagnosis")

    @property
    def action(self) -> Action:
        return ACTIONS[self.diagnosed.action or self._lacks("action")]

    @property
    def planned(self) -> Plan:
        return self.plan or self._lacks("plan")

    @property
    def relies_on(self) -> SavedSnapshot:
        """The snapshot from which the action is undone."""
        return (self.backup and self.backup.snapshot) or self._lacks("snapshot")

    @property
    def executed(self) -> Execution:
        return self.execution or self._lacks("execution")

    @property
    def names(self) -> dict[str, str]:
        """What each role stands for."""
        diagnosis = self.diagnosis
        names = {f"<agent {n}>": name for n, name in enumerate(diagnosis.agent_ids if diagnosis else (), 1)}
        names |= {f"<workspace {n}>": path for n, path in enumerate(diagnosis.workspaces if diagnosis else (), 1)}
        names |= {memory.role: memory.agent for memory in (self.execution.memory if self.execution else ())}
        return names | {target.role: target.path for target in (self.plan.targets if self.plan else ())}

    def receipts(self, **drafts: Model) -> Receipts:
        """What may be shared. A stage can show a part that it has not yet written, as in `receipts(plan=draft)`."""
        return Receipts.model_validate(self.but(**drafts).model_dump(), extra="ignore")

    def _lacks(self, what: str) -> NoReturn:
        raise RunbookError(
            "stage_missing", f"This incident has no {what} yet.", f"Run `runbook resume {self.incident}`."
        )
