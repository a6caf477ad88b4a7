"""Action items worth considering, each with the fact behind it. None of them claims a cause."""

from collections.abc import Iterator
from datetime import timedelta

from runbook_lib.gate.vocabulary import Layer, State
from runbook_lib.incident.assessment import Assessment
from runbook_lib.incident.receipts import Receipts
from runbook_lib.report.postmortem.timeline import seconds_waiting, spans_of
from runbook_lib.report.words import basis_of, count, duration, sentence

STALE_REHEARSAL = timedelta(days=90)
LONG_WAIT = timedelta(minutes=30)
_REHEARSE = "Rehearse a restore: `runbook snapshot verify ARCHIVE --rehearse`."

_AFTER_A_FAULT_IN = {
    Layer.SESSION: "Save decisions to memory as they are made, so that a new chat costs nothing.",
    Layer.INDEX: "Run `runbook check` on a schedule, to catch an index fault before a search misses.",
    Layer.WORKSPACE: "Keep the workspace under version control, or run `runbook snapshot create` on a schedule.",
    Layer.CREDENTIALS: "Write down how each credential is issued again, and who can do it.",
    Layer.CONFIG: "Run `openclaw config validate` after every edit, and keep a copy of the last good config.",
    Layer.STATE: "Check the disk's health and free space, and run `runbook snapshot create` on a schedule.",
}


def suggestions_for(receipts: Receipts, found: Assessment) -> list[tuple[str, str]]:
    """What to do, and because of what."""
    return list(dict.fromkeys([*_from_findings(receipts), *_from_course(receipts, found)]))


def _from_findings(receipts: Receipts) -> Iterator[tuple[str, str]]:
    if not (diagnosis := receipts.diagnosis):
        return
    for finding in diagnosis.findings:
        if finding.severity == "fault" and finding.layer is not diagnosis.layer:
            yield "Run `runbook check` to see whether this other fault remains.", sentence(finding)
        elif finding.severity == "notice" and finding.next:
            yield finding.next, sentence(finding)
    if diagnosis.layer in _AFTER_A_FAULT_IN:
        basis = basis_of(diagnosis)
        yield _AFTER_A_FAULT_IN[diagnosis.layer], f"A fault in the {diagnosis.layer} layer was {basis}."
        if basis == "asserted":
            yield "Watch for the symptom to come back.", "Files that did not show the fault cannot show it gone."
    if not diagnosis.version_tested:
        yield "Run `runbook drill` on this release.", f"OpenClaw {diagnosis.version} is untested with the runbook."


def _from_course(receipts: Receipts, found: Assessment) -> Iterator[tuple[str, str]]:
    plan, execution = receipts.plan, receipts.execution
    if found.state is State.OVER_SCOPED:
        yield "Go through `runbook learn`, on choosing the narrowest scope.", "The gate refused an action as too wide."
    if found.state is State.RESET_PLAN_BLOCKED:
        yield "Clear what blocks the plan now, so that it cannot block a more urgent one.", "The plan was blocked."
    if plan and execution and not receipts.undone:
        yield from ((note.next.replace("{id}", receipts.incident), sentence(note)) for note in plan.losses if note.next)
    if execution and execution.deviations:
        yield "Find out why before running this action again.", "The result differed from the plan."
    if receipts.undos:
        yield "Write down what made the undo necessary.", "An undo was started."
    if receipts.verification and any(check.result == "not_run" for check in receipts.verification.checks):
        yield "Make sure that every check can run before the next incident.", "At least one check could not run."
    if (waited := seconds_waiting(spans_of(receipts))) > LONG_WAIT.total_seconds():
        yield "Agree on who can approve and resume, and how to reach them.", f"Waiting took {duration(waited)}."
    if receipts.drill:
        return
    if not receipts.last_rehearsal:
        yield _REHEARSE, "No rehearsal was on record."
    elif (age := receipts.opened_at - receipts.last_rehearsal) > STALE_REHEARSAL:
        yield _REHEARSE, f"The last rehearsal was {count(age.days, 'day')} old."
