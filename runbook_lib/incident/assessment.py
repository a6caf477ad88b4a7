"""Reads the gate's evidence out of receipts, and says why the gate stands where it does. No I/O."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from runbook_lib.errors import GateClosed
from runbook_lib.gate.reasons import ReasonReceipt, reason
from runbook_lib.gate.rules import CHECKS, Evidence, Rule, Verdict, judge
from runbook_lib.gate.vocabulary import RESOLVED, Layer, State, permitted_actions
from runbook_lib.incident.receipts import CHECKLIST, Receipts, VerificationReceipt

_APPROVE_AGAIN = "Read the plan again, then approve it or leave it."
NOT_DIAGNOSED = reason("not_diagnosed", "The diagnosis has not run to its end.", "Run `runbook resume {id}`.")
BACKUP_OUTDATED = reason("backup_outdated", "The plan has changed since this backup was made.")
REJECTED = reason("approval_rejected", "The plan was rejected.", "Nothing more will happen unless someone approves it.")
REVOKED = reason("approval_revoked", "The approval was revoked.", _APPROVE_AGAIN)
EXPIRED = reason("approval_expired", "The approval has expired.", _APPROVE_AGAIN)
SPENT = reason("approval_spent", "This approval has been used already.", "Open a new incident.")
PLAN_CHANGED = reason("plan_changed", "The plan or the config changed after the approval.", _APPROVE_AGAIN)
OVERTAKEN = reason(
    "install_changed_by_another_incident",
    "Another incident has acted on this install since this one was opened, so its diagnosis no longer holds.",
    "See whether anything is still wrong with `runbook check`; if so, open a new incident.",
)
UNFINISHED = reason(
    "action_unfinished",
    "The action stopped part of the way.",
    "Finish it with `runbook resume {id}`, or go back with `runbook undo {id}`.",
)
NOT_CHECKED = reason(
    "not_verified_yet", "The checks have not run to their end.", "Run `runbook resume {id}` (06_verify)."
)
UNDONE = reason("undone", "The action was undone.", "If the fault is back, open a new incident.")
CLOSED = reason("closed", "The operator closed this incident.", "If something is still wrong, open a new one.")
UNDO_UNFINISHED = reason("undo_unfinished", "An undo stopped part of the way.", "Run `runbook undo {id} --yes` again.")
REDO_UNFINISHED = reason(
    "undo_unfinished", "Taking the undo back stopped part of the way.", "Run `runbook undo {id} --redo --yes` again."
)

# The gate has no state for these, and its usual words would make them sound unfinished.
_CLOSED = {
    CLOSED.code: "It was closed as it stood, and nothing more will happen.",
    REJECTED.code: "Nothing was changed, and nothing will be.",
    UNDONE.code: "The targets are back as they were before the action.",
}
_COMMANDS = {
    State.DRY_RUN_REQUIRED: "runbook resume {id}",
    State.BACKUP_UNVERIFIED: "runbook resume {id}",
    State.APPROVAL_REQUIRED: "runbook approve {id} --by NAME --confirm {action}",
    State.READY_TO_RESET: "runbook resume {id}",
    State.READY_TO_REPAIR: "runbook resume {id}",
    State.VERIFIED_RESET: "runbook report {id}",
    State.VERIFIED_REPAIR: "runbook report {id}",
}


class Assessment(NamedTuple):
    evidence: Evidence
    verdict: Verdict
    notes: tuple[ReasonReceipt, ...]  # the particulars behind the verdict; private notes if given a record
    next: str

    @property
    def state(self) -> State:
        return self.verdict.state

    @property
    def why(self) -> str:
        return self.notes[0].text if self.notes else self.verdict.meaning

    @property
    def reasons(self) -> list[str]:
        return list(dict.fromkeys([*(note.code for note in self.notes), *self.verdict.reasons]))

    def as_error(self) -> GateClosed:
        return GateClosed(self.state, f"This stage cannot go on. {self.why} ({self.state})", self.next)


def assess(receipts: Receipts, now: datetime) -> Assessment:
    evidence = evidence_of(receipts, now)
    verdict = judge(evidence)
    notes = tuple(_particulars(receipts, verdict, now))
    if receipts.closed_at and not receipts.undos and verdict.state not in RESOLVED:
        notes = (CLOSED, *notes)
    if notes and notes[0].code in _CLOSED:
        verdict = verdict._replace(meaning=_CLOSED[notes[0].code])
    step = next((note.next for note in notes if note.next), None) or _general_step(evidence, verdict)
    return Assessment(evidence, verdict, notes, step.replace("{id}", receipts.incident))


def is_unfinished(receipts: Receipts, found: Assessment) -> bool:
    """Whether it still waits for someone."""
    if receipts.undone:
        return not receipts.undos[-1].finished_at
    return found.state not in RESOLVED and not receipts.closed


def evidence_of(receipts: Receipts, now: datetime) -> Evidence:
    """Once execution starts, no stage rewrites an earlier receipt, so rules 0 to 8 stay as they were."""
    diagnosis, plan, backup, execution = receipts.diagnosis, receipts.plan, receipts.backup, receipts.execution
    if not (plan and backup and backup.plan_digest == plan.digest):
        backup = None
    complete = execution and execution.finished_at and not receipts.undone
    verification = receipts.verification if complete else None
    checks = {check: bool(verification and _passed(verification, check)) for check in CHECKS}
    checks["outcome_verified"] &= not (execution and execution.deviations)
    return Evidence(
        layer=diagnosis.layer if diagnosis else None,
        action=diagnosis.action if diagnosis else None,
        dry_run_completed=plan is not None,
        plan_within_scope=bool(plan and not plan.overreach),
        targets_resolved=bool(plan and not plan.blockers),
        backup_verified=bool(backup and all(backup.checklist.get(item) for item in CHECKLIST)),
        backup_covers_workspace=bool(backup and backup.covers_workspace),
        approved=bool(receipts.approval and not _approval_flaw(receipts, now)),
        executed=execution is not None,
        **checks,
    )


def _passed(verification: VerificationReceipt, check: str) -> bool:
    results = [result for result in verification.checks if result.check == check]
    agents = {result.subject for result in results if result.subject.startswith("<agent")}
    everyone = check == "config_valid" or len(agents) == verification.agents
    return bool(results) and everyone and all(result.holds for result in results)


def _approval_flaw(receipts: Receipts, now: datetime) -> ReasonReceipt | None:
    approval = receipts.approval
    if not approval:
        return None
    if approval.decision != "approved":
        return REJECTED if approval.decision == "rejected" else REVOKED
    if not receipts.plan or approval.plan_digest != receipts.plan.digest:
        return PLAN_CHANGED
    if approval.spent_at and not receipts.execution:
        return SPENT
    return EXPIRED if (approval.spent_at or now) >= approval.expires_at else None


def _particulars(receipts: Receipts, verdict: Verdict, now: datetime) -> Sequence[ReasonReceipt]:
    diagnosis, plan, backup = receipts.diagnosis, receipts.plan, receipts.backup
    if not diagnosis:
        return [NOT_DIAGNOSED]
    match verdict.rule:
        case Rule.NOTHING_BROKEN:
            return [finding for finding in diagnosis.findings if finding.layer is Layer.NONE]
        case Rule.UNDIAGNOSED:
            unplaced = [f for f in diagnosis.findings if f.severity == "fault" and not f.action]
            return [*unplaced, *diagnosis.doubts]
        case Rule.OUT_OF_SCOPE if plan:
            return plan.overreach
        case Rule.BLOCKED if plan:
            return plan.blockers
        case Rule.NO_BACKUP | Rule.WORKSPACE_EXPOSED if plan and backup:
            return backup.problems if backup.plan_digest == plan.digest else [BACKUP_OUTDATED]
        case Rule.UNAPPROVED if flaw := _approval_flaw(receipts, now):
            return [flaw]
        case Rule.UNVERIFIED:
            return _why_unverified(receipts)
        case Rule.VERIFIED if receipts.execution and receipts.verification:
            return [*receipts.execution.remarks, *receipts.verification.remarks]
    return []


def _why_unverified(receipts: Receipts) -> Sequence[ReasonReceipt]:
    execution, verification = receipts.execution, receipts.verification
    if receipts.undone:
        last = receipts.undos[-1]
        return [UNDONE if last.finished_at else UNDO_UNFINISHED if last.direction == "undo" else REDO_UNFINISHED]
    if not execution or not execution.finished_at:
        return [UNFINISHED]
    if not verification:
        return [*execution.deviations, NOT_CHECKED, *execution.remarks]
    failures = [check.reason for check in verification.checks if not check.holds and check.reason]
    return list(dict.fromkeys([*execution.deviations, *failures, *execution.remarks]))


def _general_step(evidence: Evidence, verdict: Verdict) -> str:
    if verdict.rule is Rule.NOT_PERMITTED and evidence.layer:
        allowed = permitted_actions(Layer(evidence.layer))
        if not allowed:
            return "Nothing is broken that the files show. If you know better, run again with --symptom or --layer."
        return f"Run again with --action {allowed[0]}, the narrowest that the {evidence.layer} layer permits."
    if command := _COMMANDS.get(verdict.state):
        return f"{verdict.next} At a terminal: `{command.replace('{action}', evidence.action or '')}`"
    return verdict.next
