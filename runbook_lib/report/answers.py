"""A post-mortem's first screen: what failed, what was done, is it verified, was anything lost, what is still open."""

from collections import Counter
from collections.abc import Iterator, Sequence

from runbook_lib.gate.choice import first_failing
from runbook_lib.gate.reasons import FindingReceipt, ReasonReceipt
from runbook_lib.gate.rules import Rule
from runbook_lib.gate.vocabulary import ACTIONS, RESOLVED, SYMPTOMS, VERIFIED, Layer, State
from runbook_lib.incident.assessment import Assessment
from runbook_lib.incident.receipts import PlanReceipt, Receipts, UndoReceipt
from runbook_lib.report.document import Answer, Answers, Task
from runbook_lib.report.timeline import fully_undone
from runbook_lib.report.words import (
    BASES,
    CHECKS,
    LAYERS,
    Mark,
    basis_of,
    count,
    is_wish,
    listed,
    lower_first,
    sentences,
    size,
    standing,
    upper_first,
)

_QUALIFIERS = {"observed": "A fault", "suspected": "A suspected fault", "asserted": "A reported fault"}
_FILES = {Layer.WORKSPACE: "note", Layer.CONFIG: "config file", Layer.STATE: "database"}
_WRITES = ("write", "append", "restore_database")  # the steps that an origin tells of
_ORIGINS = {
    "snapshot": "a snapshot",
    "index": "the search index",
    "dreaming": "OpenClaw's own backup of it",
}


def headline(receipts: Receipts, found: Assessment) -> str:
    diagnosis, outcome = receipts.diagnosis, standing(receipts, found).word
    if found.state is State.NO_INCIDENT and _faults(receipts):
        return "No layer was named as failing"
    if not diagnosis or diagnosis.layer not in LAYERS:
        return outcome
    if is_wish(diagnosis):
        ending = "Done and verified" if found.state in VERIFIED else outcome
        return f"A request: {lower_first(ACTIONS[diagnosis.action or ''].summary)}. {ending}"
    return f"{_QUALIFIERS[basis_of(diagnosis)]} in {LAYERS[diagnosis.layer]}. {outcome}"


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
        return Mark("Not known", "warn"), "The diagnosis has not finished."
    if not diagnosis.layer:
        fault = first_failing(diagnosis.findings)
        return Mark("Not known", "warn"), _some([*filter(None, [fault]), *diagnosis.doubts])
    if diagnosis.layer is Layer.NONE and _faults(receipts):
        return Mark("Not settled", "warn"), f"No layer was named, yet there is a finding: {_some(_faults(receipts), 1)}"
    if diagnosis.layer is Layer.NONE and diagnosis.basis == "asserted":
        return Mark("Not settled", "warn"), "The operator said that nothing is broken."
    if diagnosis.layer is Layer.NONE:
        return Mark("Nothing found", "good"), "The diagnosis found no fault in what it could examine."
    if is_wish(diagnosis):
        also = f" The diagnosis also found: {_some(_faults(receipts), 1)}" if _faults(receipts) else ""
        return Mark("No fault was named", "plain"), f"The operator asked for this change.{also}"
    name, basis = upper_first(LAYERS[diagnosis.layer]), basis_of(diagnosis)
    if basis == "asserted":
        symptom = SYMPTOMS.get(diagnosis.symptom or "")
        said = f" The symptom given: “{symptom.words}”." if symptom else ""
        return Mark(name, "warn"), f"{upper_first(BASES[basis])}.{said}"
    faults = sorted((f for f in _faults(receipts) if f.layer is diagnosis.layer), key=lambda f: not f.certain)
    return Mark(name, "plain"), f"{'Suspected: ' if basis == 'suspected' else ''}{_some(faults, 1)}"


def _done(receipts: Receipts, found: Assessment) -> tuple[Mark, str]:
    name, plan, execution = found.evidence.action, receipts.plan, receipts.execution
    if name not in ACTIONS:
        return Mark("No action", "plain"), "None was chosen."
    action = ACTIONS[name]
    what = f"`{name}` ({lower_first(action.summary)})"
    if not (plan and execution):
        return Mark("No action", "plain"), f"{what} {_why_not_run(receipts, found)}."
    if fully_undone(receipts):
        return Mark("Undone", "warn"), f"{what} {'ran' if execution.finished_at else 'began'}, and was undone."
    if receipts.undone:
        return Mark("Partly undone", "bad"), f"{what} began; the last {receipts.undos[-1].direction} did not finish."
    if not execution.finished_at:
        return Mark("Part of an action", "bad"), f"{what} began, and has not finished."
    said = [f"{what} ran."]
    if execution.deviations:
        said.append("It did not go as planned.")
    elif not action.is_reset:
        said += _mended(plan)
    elif plan.keep:
        said.append(f"It was told to keep {listed(LAYERS[layer] for layer in plan.keep)}.")
    needed = [fault.action for fault in _faults(receipts) if fault.layer == found.evidence.layer and fault.action]
    if needed and name not in needed and not is_wish(receipts.diagnosis):
        said.append(f"The findings called for `{needed[0]}`.")
    kind = "A reset" if action.is_reset else "What was asked" if is_wish(receipts.diagnosis) else "A repair"
    return Mark(kind, "plain"), " ".join(said)


def _why_not_run(receipts: Receipts, found: Assessment) -> str:
    if receipts.rejected:
        return "was planned, and rejected"
    if found.state is State.OVER_SCOPED:
        return "was refused"
    if receipts.closed:
        return "never ran, as the incident was closed"
    if found.verdict.rule is Rule.BLOCKED:
        return "was planned, and cannot run"
    return "is planned, and has not run" if receipts.plan else "has not been planned or run"


def _mended(plan: PlanReceipt) -> Iterator[str]:
    """What a repair did. Only for one that ran to its end as planned."""
    files_written = plan.targets if any(step.code in _WRITES for step in plan.steps) else ()  # others may be folders
    written = Counter((_FILES[t.layer], t.origin) for t in files_written if t.origin and t.layer in _FILES)
    for (noun, origin), amount in written.items():
        files, were = (f"One {noun}", "was") if amount == 1 else (count(amount, noun), "were")
        if origin == "operator":
            yield f"{files} {were} written as the operator asked."
        else:
            yield f"{files} came back, from {_ORIGINS.get(origin, origin)}."
    if untold := [step for step in plan.steps if not (written and step.code in _WRITES)]:
        yield f"{'Its other steps' if written else 'Its steps'}: {_some(untold, 4)}"


def _verified(receipts: Receipts, found: Assessment) -> tuple[Mark, str]:
    if found.state in VERIFIED and receipts.verification:
        agents = count(receipts.verification.agents, "agent")
        if left_out := [one.reason for one in receipts.verification.checks if one.result != "passed" and one.reason]:
            return Mark("Yes", "good"), f"Every check that applies passed, for {agents}. {_some(left_out, 1)}"
        return Mark("Yes", "good"), f"Every check passed, for {agents}."
    if not receipts.execution:
        return Mark("Nothing to verify", "plain"), "No action has run."
    if receipts.undone:
        return Mark("No", "warn"), "The install has not been checked since the undo began."
    if not receipts.execution.finished_at:
        return Mark("No", "bad"), "The checks come after the action, which has not finished."
    if not receipts.verification:
        answer = Mark("No", "warn") if receipts.closed else Mark("Not yet", "wait")
        return answer, "The checks have not run to their end."
    passed = sum(getattr(found.evidence, check) for check in CHECKS)
    return Mark("No", "bad"), f"{passed} of the {len(CHECKS)} checks passed. {_some(found.notes)}"


def _lost(receipts: Receipts, found: Assessment) -> tuple[Mark, str]:
    execution, plan, backup = receipts.execution, receipts.plan, receipts.backup
    if not execution:
        return Mark("Not by the runbook", "good"), "No action ran, so it deleted nothing."
    if not (plan and backup and backup.snapshot and found.evidence.backup_verified):
        return Mark("Not known", "bad"), "The action began, and no verified backup is on record."
    held = f"{count(backup.snapshot.files, 'file')}, {size(backup.snapshot.bytes)}"
    safety = f"A backup was made and read back first ({held})." if backup.snapshot.files else ""
    if safety and receipts.forgotten:
        safety += " It has been deleted since."
    if execution.deviations:  # before the undo, which puts back the plan's targets and nothing else
        return Mark("Possibly", "bad"), f"The action did not go as planned. {_some(execution.deviations)} {safety}"
    if fully_undone(receipts):
        return _undone(receipts.undos[-1], held=not receipts.forgotten)
    memory = [loss for loss in plan.losses if loss.code == "memory_lost"]
    if memory and execution.finished_at and not receipts.undone:
        return Mark("The memory, as planned", "bad"), f"The plan said: {_some([*memory, *plan.losses])} {safety}"
    if not found.evidence.memory_files_verified:
        return Mark("Not known", "warn"), f"The memory files have not been shown to be intact. {safety}"
    checked = "The memory files passed their check."
    if plan.losses:
        return Mark("Only as planned", "warn"), f"{checked} The plan said: {_some(plan.losses)} {safety}"
    return Mark("Not by the action", "good"), f"{checked} {safety}"


def _undone(undo: UndoReceipt, *, held: bool) -> tuple[Mark, str]:
    def entries(amount: int) -> str:
        return count(amount, "file or folder", "files or folders")

    did = []
    if undo.put_back:
        did.append(f"put back {entries(undo.put_back)}")
    if undo.taken_away:
        fate = "which a snapshot now holds" if held else "whose snapshot has been deleted since"
        did.append(f"took away {entries(undo.taken_away)}, {fate}")
    if not did:
        return Mark("Nothing to put back", "plain"), "The undo changed no file."
    return Mark("Put back" if undo.put_back else "Taken away again", "plain"), f"The undo {listed(did)}."


def _open(receipts: Receipts, found: Assessment, items: Sequence[Task]) -> tuple[Mark, str]:
    waiting = sum(not item.done for item in items)
    tasks = f" {count(waiting, 'action item')} to do." if waiting else ""
    if is_wish(receipts.diagnosis) and (fully_undone(receipts) or (receipts.closed and not receipts.execution)):
        return Mark("The request", "plain"), f"The change was {'undone' if receipts.execution else 'not made'}.{tasks}"
    if fully_undone(receipts):
        return Mark("The fault", "warn"), f"Whatever the action had mended, the undo took back. {found.next}{tasks}"
    if receipts.rejected:
        return Mark("The fault", "warn"), f"This incident mended nothing, as its plan was rejected.{tasks}"
    if receipts.closed and found.state not in RESOLVED and not receipts.undone:
        what = "The request" if is_wish(receipts.diagnosis) else "The fault"
        return Mark(what, "warn"), f"The incident was closed with no proof that anything was put right.{tasks}"
    if found.state not in RESOLVED:
        why = "" if receipts.execution else _some(found.notes)
        return Mark("The incident", "warn"), f"{why or standing(receipts, found).word + '.'} Next: {found.next}{tasks}"
    if found.state is State.NO_INCIDENT and _faults(receipts):
        return Mark("The findings", "warn"), f"No action addressed them.{tasks}"
    if found.state is State.NO_INCIDENT and not waiting:
        return Mark("Nothing", "good"), found.next
    stays = receipts.plan.survivors if receipts.plan else ()
    notes = [note for note in found.notes if note.next or note not in stays]  # what merely stays needs no follow-up
    notes += [one for one in (receipts.plan.remarks if receipts.plan else ()) if one.code.endswith("_by_hand")]
    if waiting or notes:
        return Mark("Follow-up", "warn"), f"{_some(notes)}{tasks}".strip()
    return Mark("Nothing urgent", "good"), "No action item is open."


def _faults(receipts: Receipts) -> list[FindingReceipt]:
    return [f for f in receipts.diagnosis.findings if f.severity == "fault"] if receipts.diagnosis else []


def _some(reasons: Sequence[ReasonReceipt], most: int = 2) -> str:
    """The first few; the sections below hold them all."""
    said = sentences(reasons)
    rest = len(said) - most
    return " ".join(said[:most]) + (f" And {rest:,} more, in the full report." if rest > 0 else "")
