"""What may be shared about an incident: roles, counts, sizes, times, codes and fixed words.

The private record extends these models. Whatever is not declared here cannot reach a receipt or a view.
"""

from typing import Literal

from pydantic import AwareDatetime

from runbook_lib.gate.choice import Basis
from runbook_lib.gate.reasons import FindingReceipt, Model, ReasonReceipt
from runbook_lib.gate.vocabulary import Layer

GatewayOutlook = Literal["not_running", "left_running", "stopped_and_restarted", "in_the_way"]
CheckResult = Literal["passed", "failed", "not_run", "not_applicable"]

CHECKLIST = {
    "finished": "The backup finished",
    "read_back": "It was read back, and every file matched its hash",
    "covers_targets": "It covers every target of the plan",
    "nothing_skipped": "Nothing was skipped, or the operator accepted the skips",
    "outside_boundary": "It lies outside what the action deletes",
    "restore_steps": "The steps to restore it are written beside it",
    "private": "Only its owner can read the destination",
}


class SnapshotReceipt(Model):
    taken_at: AwareDatetime
    files: int
    bytes: int


class DiagnosisReceipt(Model):
    version: str
    version_tested: bool
    agents: int
    gateway_running: bool
    config_accepted: bool | None  # by `openclaw config validate`; None if it would not say
    opening_snapshot: SnapshotReceipt
    findings: tuple[FindingReceipt, ...]
    symptom: str | None
    layer: Layer | None
    action: str | None
    basis: Basis
    doubts: tuple[ReasonReceipt, ...] = ()


class TargetReceipt(Model):
    role: str
    layer: Layer
    effect: Literal["delete", "unlink", "overwrite", "create", "modify"]
    restored: bool = False  # a reset keeps it: it is moved aside, and back straight afterwards
    origin: str | None = None  # of its new contents, in a fixed word such as `git`
    exists: bool = True
    files: int = 0
    bytes: int = 0


class PlanReceipt(Model):
    digest: str  # of install, action, targets, layers to keep and verification steps
    made_at: AwareDatetime
    gateway: GatewayOutlook
    targets: tuple[TargetReceipt, ...]
    steps: tuple[ReasonReceipt, ...] = ()  # its operations, in words
    measured: bool = True  # the targets' files were counted; not so if they may include a whole home
    keep: tuple[Layer, ...] = ()
    overreach: tuple[ReasonReceipt, ...] = ()  # any one fails rule 4
    blockers: tuple[ReasonReceipt, ...] = ()  # any one fails rule 5
    losses: tuple[ReasonReceipt, ...] = ()  # gone from the install afterwards, though still in the snapshot
    survivors: tuple[ReasonReceipt, ...] = ()  # what one might expect to go, and stays
    remarks: tuple[ReasonReceipt, ...] = ()
    checks: tuple[ReasonReceipt, ...] = ()  # what verification will write and call
    official_preview: tuple[ReasonReceipt, ...] = ()  # what OpenClaw's own backup would hold and miss


class Coverage(Model):
    layer: Layer
    files: int
    bytes: int
    in_snapshot: int
    in_official_archive: int | None = None


class BackupReceipt(Model):
    plan_digest: str
    snapshot: SnapshotReceipt | None
    checklist: dict[str, bool]  # by the keys of CHECKLIST
    covers_workspace: bool
    coverage: tuple[Coverage, ...] = ()
    problems: tuple[ReasonReceipt, ...] = ()
    remarks: tuple[ReasonReceipt, ...] = ()


class ApprovalReceipt(Model):
    decision: Literal["approved", "rejected", "revoked"]
    by: str
    at: AwareDatetime
    plan_digest: str
    expires_at: AwareDatetime
    spent_at: AwareDatetime | None = None


class Step(Model):
    """One entry of a journal: written before the step starts, completed after it ends."""

    name: str
    started_at: AwareDatetime
    finished_at: AwareDatetime | None = None
    error: str | None = None  # a code


class ExecutionReceipt(Model):
    started_at: AwareDatetime
    finished_at: AwareDatetime | None = None
    journal: tuple[Step, ...] = ()
    removed_files: dict[str, int] = {}  # by the role of each target, as seen on disk
    deviations: tuple[ReasonReceipt, ...] = ()  # where the disk differs from the plan; any one fails the outcome
    remarks: tuple[ReasonReceipt, ...] = ()


class CheckReceipt(Model):
    check: str  # one of the gate's five
    subject: str  # `<install>` or an agent's role
    result: CheckResult
    reason: ReasonReceipt | None = None

    @property
    def holds(self) -> bool:
        """One that does not apply, say because search is off on purpose, keeps no incident open."""
        return self.result in ("passed", "not_applicable")


class VerificationReceipt(Model):
    at: AwareDatetime
    through: Literal["gateway", "local"]
    agents: int
    checks: tuple[CheckReceipt, ...]
    remarks: tuple[ReasonReceipt, ...] = ()


class UndoReceipt(Model):
    direction: Literal["undo", "redo"]
    started_at: AwareDatetime
    finished_at: AwareDatetime | None = None
    put_back: int  # entries restored
    taken_away: int  # entries removed, after they were snapshotted
    left_alone: int  # entries written since, which stay


class Receipts(Model):
    format: Literal[1] = 1
    incident: str
    install: str  # the same for every incident on one install; says nothing of where it is
    drill: bool  # a throwaway install whose model is scripted
    opened_at: AwareDatetime
    last_rehearsal: AwareDatetime | None = None  # of a restore, when the incident was opened
    timeline: tuple[Step, ...] = ()  # each run of a stage
    diagnosis: DiagnosisReceipt | None = None
    plan: PlanReceipt | None = None
    backup: BackupReceipt | None = None
    approval: ApprovalReceipt | None = None
    execution: ExecutionReceipt | None = None
    verification: VerificationReceipt | None = None
    undos: tuple[UndoReceipt, ...] = ()
    closed_at: AwareDatetime | None = None  # when the operator gave it up, with no plan left to reject
    forgotten: bool = False  # its snapshots were deleted, and with them its phrases, settings and diff

    @property
    def rejected(self) -> bool:
        return bool(self.approval and self.approval.decision == "rejected")

    @property
    def closed(self) -> bool:
        return self.rejected or bool(self.closed_at)

    @property
    def undone(self) -> bool:
        return bool(self.undos) and (self.undos[-1].direction == "undo" or not self.undos[-1].finished_at)
