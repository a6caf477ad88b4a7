"""The private record of an incident: its receipts, plus the real paths and names behind them."""

from typing import NamedTuple

from pydantic import Field

from runbook_lib.gate.reasons import Finding, Model, Reason
from runbook_lib.gate.vocabulary import Layer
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
    config_digest: str  # of the config that OpenClaw was asked about
    findings: tuple[Finding, ...]
    doubts: tuple[Reason, ...] = ()


class Target(TargetReceipt):
    path: str  # with its parent's links resolved: what really changes


class Plan(PlanReceipt):
    targets: tuple[Target, ...]
    overreach: tuple[Reason, ...] = ()
    blockers: tuple[Reason, ...] = ()
    losses: tuple[Reason, ...] = ()
    survivors: tuple[Reason, ...] = ()
    remarks: tuple[Reason, ...] = ()
    checks: tuple[Reason, ...] = ()
    official_preview: tuple[Reason, ...] = ()
    protect: tuple[str, ...] = ()  # snapshotted beside the targets
    restore: tuple[str, ...] = ()  # put back after a reset
    choices: dict[str, str] = {}  # what the action decided, such as a source and its hash; part of the digest
    diff: str = ""  # for the approver, secrets masked

    @property
    def keeps_memory(self) -> bool:
        """False for a reset that removes workspaces and is not to put them back."""
        return Layer.WORKSPACE in self.keep or not any(target.layer is Layer.WORKSPACE for target in self.targets)

    @property
    def paths(self) -> list[str]:
        """Everything that the action may change. A database and its sidecars only make sense together."""
        paths = [target.path for target in self.targets]
        return paths + [path + suffix for path in paths if path.endswith(".sqlite") for suffix in SIDECARS]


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
    result: str  # the file that the bounded task writes
    ours: bool  # we wrote the note, so we remove it
    made_folder: bool = False
    used: bool = False  # a verification has begun with it, so its files prove nothing to another


class Execution(ExecutionReceipt):
    deviations: tuple[Reason, ...] = ()
    memory: tuple[AgentMemory, ...]
    planted: tuple[str, ...] = ()  # in the snapshot only because we put them there


class Check(CheckReceipt):
    reason: Reason | None = None


class Verification(VerificationReceipt):
    checks: tuple[Check, ...]
    remarks: tuple[Reason, ...] = ()


class Undo(UndoReceipt):
    before: SavedSnapshot  # what stood there when it began


class Stamp(NamedTuple):
    is_folder: bool
    mode: int
    mtime_ns: int


class Change(NamedTuple):
    before: Stamp | None  # None: nothing was there
    after: Stamp | None


class Traces(Model):
    """What the runbook has changed beside the action, by path. `stages/traces.py` keeps it, for undo."""

    migration: dict[str, Change] = {}  # what OpenClaw changed before the action, when it was merely asked
    used_meanwhile: bool = False  # others have written there too, so the migration cannot be reversed as a whole
    written: dict[str, int] = {}  # by our checks or an undo, after the action: the mtime that we left
    folder_times: dict[str, tuple[int, str]] = {}  # of folders in no snapshot: the mtime, and a hash of the listing


class Record(Receipts):
    request: Request
    selector: dict[str, str]  # the environment that chose the install
    state_folder: str
    working_folder: str
    reports_folder: str
    archives: tuple[str, ...] = ()  # every snapshot taken for this incident
    # What we have done to the install for the time being, so that a crash cannot make us forget it.
    service_stopped: bool = False
    canaries: tuple[Canary, ...] = ()
    traces: Traces = Field(default_factory=Traces)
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
    def rejected(self) -> bool:
        return bool(self.approval and self.approval.decision == "rejected")

    @property
    def has_loose_ends(self) -> bool:
        return self.service_stopped or bool(self.canaries and not self.execution)

    def receipts(self) -> Receipts:
        return Receipts.model_validate(self.model_dump(), extra="ignore")
