"""Approval is a record on disk: of one plan, on one install, for a limited time, usable once."""

import contextlib
import secrets
from datetime import timedelta
from pathlib import Path
from typing import Literal

from runbook_lib.errors import GateClosed, RunbookError, UsageError
from runbook_lib.gate.rules import Rule
from runbook_lib.gate.vocabulary import READY, RESOLVED, State
from runbook_lib.incident.assessment import EXPIRED, SPENT
from runbook_lib.incident.record import Approval, Execution
from runbook_lib.incident.store import Store, now
from runbook_lib.places import private_folder

DEFAULT_MINUTES = 60
MAX_MINUTES = 7 * 24 * 60
MAX_NAME = 80


def lifetime(minutes: object) -> timedelta:
    with contextlib.suppress(ValueError):
        if 0 < (number := float(str(minutes))) <= MAX_MINUTES:
            return timedelta(minutes=number)
    raise UsageError("unknown_value", "Unknown value for `minutes`.", f"Give a number above 0, up to {MAX_MINUTES}.")


def obstacle_to_approval(store: Store) -> str | None:
    """Why nobody can approve at the moment, if so."""
    found = store.assess()
    if found.evidence.executed:
        return "The action has already run, and an approval is used only once."
    if store.read().forgotten:
        return "This incident was closed, and its snapshots have been pruned."
    if found.state in READY:
        return "It is approved already."
    if found.state is not State.APPROVAL_REQUIRED:
        return f"There is nothing to approve yet ({found.state}). {found.why}"
    return None


def approve(store: Store, *, by: str, confirm: str, seen: str | None = None, minutes: object = DEFAULT_MINUTES) -> None:
    """Record an approval; it changes nothing else. `seen` is the digest of the plan that was on the screen."""
    with store.lock:
        record, found = store.read(), store.assess()
        if found.state not in READY and (why := obstacle_to_approval(store)):
            raise UsageError("cannot_approve", why, "Open a new incident." if record.forgotten else found.next)
        if confirm.strip() != found.evidence.action:
            action = found.evidence.action
            raise UsageError("wrong_confirmation", "That is not this plan's action.", f"To approve, type `{action}`.")
        if seen and record.plan and seen != record.plan.digest:
            raise UsageError("plan_changed", "The plan has changed since it was shown.", "Read it again, then decide.")
        if found.state not in READY:
            _decide(store, "approved", by, lifetime(minutes))


def reject(store: Store, *, by: str) -> None:
    """Say no to the plan, or revoke its approval. An incident with no plan to decide on is closed as it stands."""
    with store.lock:
        record, found = store.read(), store.assess()
        if record.interrupted or found.state in RESOLVED:
            why = "The action is half done." if record.interrupted else "This incident is over already."
            raise UsageError("cannot_reject", why, found.next)
        if record.execution or not record.plan:
            store.write(closed_at=now())
            store.publish()
            return
        approved = record.approval and record.approval.decision == "approved"
        _decide(store, "revoked" if approved else "rejected", by, timedelta())


def close(store: Store, *, by: str) -> None:
    """End an incident, whatever stands: an approval is revoked first."""
    reject(store, by=by)
    if not store.read().closed:
        reject(store, by=by)


def spend(store: Store, execution: Execution) -> None:
    """The point of no return: the gate is asked a last time, and the approval is used up."""
    with store.lock:
        store.require_past(Rule.UNAPPROVED)
        approval = store.read().approval
        assert approval
        spent = approval.model_copy(update={"spent_at": now()})
        if _mark(approval).exists():
            store.write(approval=spent)
            raise GateClosed(State.APPROVAL_REQUIRED, SPENT.text, SPENT.next)
        store.write(approval=spent, execution=execution)
        _mark(approval).touch()


def carry_on(store: Store) -> None:
    """After a crash, more may be deleted or overwritten only while the approval lasts."""
    approval = store.read().approval
    assert approval
    _mark(approval).touch()  # the crash may have come just before `spend` did this
    if now() >= approval.expires_at:
        again = f"Close this incident with `runbook undo {store.id} --yes`, and open a new one."
        raise RunbookError(EXPIRED.code, "The approval has expired since the action was interrupted.", again)


def _mark(approval: Approval) -> Path:
    """Kept apart from the record, so that putting back an older copy of that cannot revive the approval."""
    return private_folder("spent") / approval.nonce


def _decide(store: Store, decision: Literal["approved", "rejected", "revoked"], by: str, lasts: timedelta) -> None:
    name, plan, moment = by.strip(), store.read().plan, now()
    if not (0 < len(name) <= MAX_NAME and name.isprintable()):
        raise UsageError("name_needed", "A decision needs a name.", f"Give yours, in up to {MAX_NAME} characters.")
    assert plan
    approval = Approval(
        decision=decision,
        by=name,
        at=moment,
        plan_digest=plan.digest,
        expires_at=moment + lasts,
        nonce=secrets.token_hex(16),
    )
    store.write(approval=approval)
    store.publish()
