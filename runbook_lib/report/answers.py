"""The first screen: what failed, what was done, is it verified, was anything lost, what is still open."""

from collections.abc import Sequence

from runbook_lib.gate.choice import first_failing
from runbook_lib.gate.reasons import FindingReceipt, ReasonReceipt
from runbook_lib.gate.rules import CHECKS
from runbook_lib.gate.vocabulary import ACTIONS, RESOLVED, SYMPTOMS, VERIFIED, Layer, State
from runbook_lib.incident.assessment import Assessment
from runbook_lib.incident.receipts import Receipts
from runbook_lib.report.document import Answer, Answers, Mark, Task
from runbook_lib.report.timeline import fully_undone
from runbook_lib.report.words import BASES, basis_of, count, lower_first, sentences, size

_TROUBLE = {
    Layer.SESSION: "A drifted chat",
    Layer.INDEX: "A search index fault",
    Layer.WORKSPACE: "A memory file fault",
    Layer.CREDENTIALS: "A credentials fault",
    Layer.CONFIG: "A config fault",
    Layer.STATE: "A database fault",
}
_OUTCOME = {
    State.UNCERTAIN: "no action chosen",
    State.OVER_SCOPED: "the action was refused as too wide",
    State.DRY_RUN_REQUIRED: "not planned yet",
    State.RESET_PLAN_BLOCKED: "the plan is blocked",
    State.BACKUP_UNVERIFIED: "no proven backup yet",
    State.WORKSPACE_UNPROTECTED: "the workspace is not backed up",
    State.APPROVAL_REQUIRED: "the plan is not approved",
    State.READY_TO_RESET: "a reset is approved but has not run",
    State.READY_TO_REPAIR: "a repair is approved but has not run",
    State.MEMORY_UNVERIFIED: "recovery is not proven",
    State.VERIFIED_RESET: "reset and verified",
    State.VERIFIED_REPAIR: "repaired and verified",
}


def headline(receipts: Receipts, found: Assessment) -> str:
    diagnosis = receipts.diagnosis
    if not diagnosis:
        return "The diagnosis did not finish"
    if found.state is State.NO_INCIDENT:
        return "No layer was named as failing" if _faults(receipts) else "No fault was found"
    if not diagnosis.layer:
        return "The failing layer is not known"
    trouble = _TROUBLE.get(diagnosis.layer, "No fault found")
    if (basis := basis_of(diagnosis)) != "observed":
        trouble += f" ({basis})"
    return f"{trouble}: {'the action was undone' if fully_undone(receipts) else _OUTCOME[found.state]}"


def answers_of(receipts: Receipts, found: Assessment, items: Sequence[Task]) -> Answers:
    return Answers(
        [
            Answer("What failed?", *_failed(receipts)),
            Answer("What was done?", *_done(receipts, found)),
            Answer("Is it verified?", *_verified(receipts, found)),
            Answer("Was anything lost?", *_lost(receipts, found)),
            Answer("What is still open?", *_open(receipts, found, items)),
        ]
    )


def _failed(receipts: Receipts) -> tuple[Mark, str]:
    diagnosis = receipts.diagnosis
    if not diagnosis:
        return Mark("Not known", "warn"), "The diagnosis did not finish."
    if not diagnosis.layer:
        fault = first_failing(diagnosis.findings)
        return Mark("Not known", "warn"), _some([*filter(None, [fault]), *diagnosis.doubts]) or "No layer was named."
    if diagnosis.layer is Layer.NONE and _faults(receipts):
        return Mark("Not settled", "warn"), f"No layer was named, yet there is a finding: {_some(_faults(receipts), 1)}"
    if diagnosis.layer is Layer.NONE:
        return Mark("Nothing", "good"), "The diagnosis found no failing layer."
    name, basis = f"The {diagnosis.layer} layer", basis_of(diagnosis)
    if basis == "asserted":
        symptom = SYMPTOMS.get(diagnosis.symptom or "")
        said = f" The symptom given: “{symptom.words}”." if symptom else ""
        return Mark(name, "warn"), f"{BASES[basis].capitalize()}.{said}"
    faults = sorted((f for f in _faults(receipts) if f.layer is diagnosis.layer), key=lambda f: not f.certain)
    return Mark(name, "plain"), f"{basis.capitalize()}: {_some(faults, 1)}"


def _done(receipts: Receipts, found: Assessment) -> tuple[Mark, str]:
    name, execution = found.evidence.action, receipts.execution
    if name not in ACTIONS:
        return Mark("No action", "plain"), "None was chosen."
    action = ACTIONS[name]
    what = f"`{name}` ({lower_first(action.summary)})"
    if not execution:
        return Mark("No action", "plain"), f"{what} was proposed, and has not run."
    if fully_undone(receipts):
        return Mark("Undone", "warn"), f"{what} {'ran' if execution.finished_at else 'began'}, and was undone."
    if receipts.undone:
        return Mark("Partly undone", "bad"), f"{what} began; the last {receipts.undos[-1].direction} did not finish."
    if not execution.finished_at:
        return Mark("Part of an action", "bad"), f"{what} began, and did not finish."
    kept = receipts.plan.keep if receipts.plan and not execution.deviations else ()
    after = f" Put back from the snapshot afterwards: {', '.join(kept)}." if kept else ""
    needed = [fault.action for fault in _faults(receipts) if fault.layer == found.evidence.layer and fault.action]
    if needed and name not in needed:
        after += f" The findings called for `{needed[0]}`."
    return Mark("A reset" if action.is_reset else "A repair", "plain"), f"{what}.{after}"


def _verified(receipts: Receipts, found: Assessment) -> tuple[Mark, str]:
    if found.state in VERIFIED and receipts.verification:
        agents = count(receipts.verification.agents, "agent")
        return Mark("Yes", "good"), f"All checks passed, for {agents}: config, memory files, index, search and outcome."
    if found.state is State.NO_INCIDENT:
        return Mark("Not needed", "plain"), "There was no action to verify."
    if not receipts.execution:
        return Mark("No", "warn"), "No action has run, so there is no recovery to verify."
    if receipts.undone:
        return Mark("No", "bad"), "The install has not been checked since, and the first fault may be back."
    if not receipts.verification:
        return Mark("No", "bad"), "The checks have not run to their end."
    passed = sum(getattr(found.evidence, check) for check in CHECKS)
    return Mark("No", "bad"), f"{passed} of the {len(CHECKS)} checks passed. {_some(found.notes)}"


def _lost(receipts: Receipts, found: Assessment) -> tuple[Mark, str]:
    execution, plan, backup = receipts.execution, receipts.plan, receipts.backup
    if not execution:
        return Mark("Not by the runbook", "good"), "No action ran, so it deleted nothing."
    if not (plan and backup and backup.snapshot and found.evidence.backup_verified):
        return Mark("Not known", "bad"), "The action began, and no verified backup is on record."
    held = f"{count(backup.snapshot.files, 'file')}, {size(backup.snapshot.bytes)}"
    safety = f"A verified snapshot was taken first ({held})."
    if execution.deviations:  # before the undo, which puts back the plan's targets and nothing else
        return Mark("Possibly", "bad"), f"The action did not go as planned. {_some(execution.deviations)} {safety}"
    if fully_undone(receipts):
        restored = count(receipts.undos[-1].put_back, "entry", "entries")
        return Mark("Put back", "plain"), f"The undo restored {restored}. {safety}"
    memory = [loss for loss in plan.losses if loss.code == "memory_lost"]
    if memory and execution.finished_at and not receipts.undone:
        return Mark("The memory, as planned", "bad"), f"The plan said: {_some([*memory, *plan.losses])} {safety}"
    if not found.evidence.memory_files_verified:
        return Mark("Not known", "warn"), f"The memory files have not been shown to be intact. {safety}"
    checked = "The memory files hold what the plan expects, by hash."
    if plan.losses:
        return Mark("Only as planned", "warn"), f"{checked} The plan said: {_some(plan.losses)} {safety}"
    return Mark("Not by the action", "good"), f"{checked} {safety}"


def _open(receipts: Receipts, found: Assessment, items: Sequence[Task]) -> tuple[Mark, str]:
    waiting = sum(not item.done for item in items)
    tasks = f" {count(waiting, 'action item')} to do." if waiting else ""
    if found.state not in RESOLVED:
        why = found.verdict.meaning if found.evidence.executed else _some(found.notes) or found.verdict.meaning
        return Mark("The incident", "warn"), f"{why} Next: {found.next}{tasks}".strip()
    if found.state is State.NO_INCIDENT and _faults(receipts):
        return Mark("The findings", "warn"), f"No action addressed them.{tasks}"
    if found.state is State.NO_INCIDENT and not waiting:
        return Mark("Nothing", "good"), found.next
    if waiting or found.notes:
        return Mark("Follow-up", "warn"), f"{_some(found.notes)}{tasks}".strip()
    return Mark("Nothing urgent", "good"), "No action item is open. Suggestions are at the end of this report."


def _faults(receipts: Receipts) -> list[FindingReceipt]:
    return [f for f in receipts.diagnosis.findings if f.severity == "fault"] if receipts.diagnosis else []


def _some(notes: Sequence[ReasonReceipt], most: int = 2) -> str:
    """The first few; the sections below hold them all."""
    said = sentences(notes)
    rest = len(said) - most
    return " ".join(said[:most]) + (f" And {rest:,} more, below." if rest > 0 else "")
