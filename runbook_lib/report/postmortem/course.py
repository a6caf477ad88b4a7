"""How an incident went, as the post-mortem and the review both read it. None means that the receipts do not say."""

from runbook_lib.gate.vocabulary import VERIFIED
from runbook_lib.incident.assessment import Assessment
from runbook_lib.incident.receipts import Receipts, TargetReceipt


def fully_undone(receipts: Receipts) -> bool:
    return receipts.undone and receipts.undos[-1].finished_at is not None


def seconds_to_verified(receipts: Receipts, found: Assessment) -> float | None:
    verification = receipts.verification if found.state in VERIFIED else None
    return (verification.at - receipts.opened_at).total_seconds() if verification else None


def is_removal(target: TargetReceipt) -> bool:
    return target.exists and target.effect in ("delete", "unlink")


def files_removed(receipts: Receipts) -> int | None:
    """Only a reset counts what it removed, and only once it has got that far."""
    if not (receipts.execution and receipts.plan):
        return 0
    counted = receipts.execution.removed_files
    return sum(counted.values()) if counted or not any(map(is_removal, receipts.plan.targets)) else None
