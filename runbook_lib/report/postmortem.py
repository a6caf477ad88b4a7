"""The post-mortem: what the receipts show, and the operator's own account beside it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path

from runbook_lib.errors import RunbookError
from runbook_lib.files import write_atomically
from runbook_lib.gate.reasons import ReasonReceipt
from runbook_lib.gate.rules import Rule
from runbook_lib.gate.vocabulary import ACTIONS, STAGES, SYMPTOMS, Layer, State, permitted_actions
from runbook_lib.incident.assessment import Assessment, assess
from runbook_lib.incident.receipts import Receipts
from runbook_lib.incident.store import Store, now
from runbook_lib.report import document as doc
from runbook_lib.report import tables, timeline
from runbook_lib.report.account import ACCOUNT_FILE, OTHER, TOPICS, action_items, read_account, start_account
from runbook_lib.report.answers import answers_of, headline
from runbook_lib.report.document import Block, Figure, Heading, Paragraph, Section, Table
from runbook_lib.report.words import (
    BASES,
    LAYERS,
    Mark,
    View,
    basis_of,
    count,
    duration,
    is_wish,
    listed,
    sentences,
    size,
    standing,
)
from runbook_lib.text import moment

PAGE = "postmortem.html"
TWIN = "postmortem.md"
STALE_REHEARSAL = timedelta(days=90)
_LONG_WAIT = timedelta(minutes=30)
_REHEARSE = "Rehearse a restore: `runbook snapshot verify ARCHIVE --rehearse`."
_ADVICE_TO_THE_APPROVER = {"defence_lifted"}  # it comes too late once the action has run
_AFTER_A_FAULT_IN = {
    Layer.SESSION: "Save decisions to memory as they are made, so that a new chat costs nothing.",
    Layer.INDEX: "Run `runbook check` on a schedule, to catch an index fault before a search misses.",
    Layer.WORKSPACE: "Keep the workspace under version control, or run `runbook snapshot create` on a schedule.",
    Layer.CREDENTIALS: "Write down how each credential is issued again, and who can do it.",
    Layer.CONFIG: "Run `openclaw config validate` after every edit, and keep a copy of the last good config.",
    Layer.STATE: "Check the disk's health and free space, and run `runbook snapshot create` on a schedule.",
}


def write_postmortem(store: Store) -> Path:
    """Bring the report folder up to date with the record: receipts, page and Markdown twin. Returns the page.

    Every stage, command and control that changes the record ends here.
    """
    with store.lock:
        store.publish()
        write_pages(store.read_receipts(), store.reports, now())
    return store.reports / PAGE


def refresh_postmortems(stores: Iterable[Store]) -> None:
    """After housekeeping has changed these records. A report folder that its owner took away stays away."""
    for store in stores:
        if store.reports.is_dir():
            write_postmortem(store)


def write_and_show(store: Store) -> View:
    """The same for a notebook, which must not show a path: it gets the page's first screen."""
    write_postmortem(store)
    return doc.first_screen(_with_account(store.read_receipts(), store.reports, now()))


def write_pages(receipts: Receipts, folder: Path, as_of: datetime) -> None:
    start_account(folder)
    document = _with_account(receipts, folder, as_of)
    for name, text in ((PAGE, doc.as_html(document)), (TWIN, doc.as_markdown(document))):
        write_atomically(folder / name, text.encode(), mode=0o644, durable=False)


def _with_account(receipts: Receipts, folder: Path, as_of: datetime) -> doc.Document:
    try:
        return postmortem_of(receipts, as_of, read_account(folder))
    except RunbookError as error:  # a badly saved file must not cost an incident its report
        document = postmortem_of(receipts, as_of, {})
        return document._replace(cautions=[*document.cautions, f"{error.message} {error.next_step}"])


def postmortem_of(receipts: Receipts, as_of: datetime, account: Mapping[str, str]) -> doc.Document:
    """From the receipts and the account, and nothing else. A stage that was not reached has no section."""
    found = assess(receipts, as_of)
    sections = {
        "Impact": _impact(receipts, found),
        "What the diagnosis found": _evidence(receipts),
        "Other actions": _other_actions(receipts, found),
        "Planned against actual" if receipts.execution else "The plan, which has not run": _changes(receipts),
        "Backup": _backup(receipts),
        "Approval": _approval(receipts),
        "Checks": _checks(receipts),
        "Timeline": _timeline(receipts),
        "How to undo": _undoing(receipts),
        "The operator's account": _own_words(account),
        "Action items": _to_do(receipts, found, account),
    }
    version = f" · OpenClaw {receipts.diagnosis.version}" if receipts.diagnosis else ""
    return doc.Document(
        kind="Post-mortem",
        title=headline(receipts, found),
        state=Mark(found.state, standing(receipts, found).tone),
        byline=f"{receipts.incident} · opened {moment(receipts.opened_at)}{version}",
        cautions=list(_cautions(receipts)),
        opening=[answers_of(receipts, found, action_items(account))],
        sections=[Section(title, blocks) for title, made in sections.items() if (blocks := list(made))],
        footer=f"As of {moment(as_of)}, for install `{receipts.install}`. The facts come from the receipts beside "
        "this file, which hold roles such as `<state>` in place of paths, and no memory text. "
        "`runbook report --check FOLDER` tests whether the result follows from them.",
    )


def _cautions(receipts: Receipts) -> Iterator[str]:
    if receipts.drill:
        yield "This was a drill: a throwaway install of the real OpenClaw, whose model was scripted."
        yield "Its commands are for that install. At your own terminal they would see your real one."
    if receipts.diagnosis and not receipts.diagnosis.version_tested:
        yield f"OpenClaw {receipts.diagnosis.version} is untested with this runbook."
    work = [step for step in receipts.timeline if step.name != STAGES[-1]]
    if work and not work[-1].finished_at and not receipts.undos:
        yield (
            f"{work[-1].name} had begun and not ended when this was written, so more may have happened. "
            f"`runbook report {receipts.incident}` brings the page up to date."
        )


def _impact(receipts: Receipts, found: Assessment) -> Iterator[Block]:
    spans, figures = timeline.spans_of(receipts), []
    if (elapsed := timeline.seconds_to_verified(receipts, found)) is not None:
        figures.append(Figure(duration(elapsed), "from opening to verified"))
    elif spans:
        figures.append(Figure(duration(timeline.seconds_working(spans)), "of work by the runbook"))
    if waited := timeline.seconds_waiting(spans):
        figures.append(Figure(duration(waited), "spent waiting"))
    if diagnosis := receipts.diagnosis:
        faults = sum(finding.severity == "fault" for finding in diagnosis.findings)
        figures.append(_figure(diagnosis.agents, "agent", "on the install"))
        figures.append(_figure(faults, "fault", "found or suspected"))
    removed, execution = timeline.files_removed(receipts), receipts.execution
    if execution and removed:
        figures.append(_figure(removed, "file", "removed by the action"))
    elif execution and removed is None and (execution.deviations or not execution.finished_at):
        figures.append(Figure("Unknown", "number of files removed"))
    if receipts.backup and (snapshot := receipts.backup.snapshot) and found.evidence.backup_verified:
        figures.append(Figure(size(snapshot.bytes), f"backed up, in {count(snapshot.files, 'file')}"))
    if figures:
        yield doc.Figures(figures)
        yield Paragraph("The clock starts when the incident was opened; its cause may be older.", quiet=True)


def _figure(amount: int, noun: str, rest: str) -> Figure:
    number, name = count(amount, noun).split(" ", 1)
    return Figure(number, f"{name} {rest}")


def _evidence(receipts: Receipts) -> Iterator[Block]:
    if not (diagnosis := receipts.diagnosis):
        return
    if diagnosis.layer in LAYERS and not is_wish(diagnosis):
        where = f"{LAYERS[diagnosis.layer]} (the `{diagnosis.layer}` layer)"
        yield Paragraph(f"The fault was placed in {where}: {BASES[basis_of(diagnosis)]}.")
    if symptom := SYMPTOMS.get(diagnosis.symptom or ""):
        yield Paragraph(f"The operator reported: “{symptom.words}” (`{diagnosis.symptom}`).")
    yield tables.findings(receipts)
    yield from _listed("Doubts", diagnosis.doubts)
    accepted = {True: "accepted the config", False: "rejected the config", None: "gave no verdict on the config"}
    opening = diagnosis.opening_snapshot
    yield Paragraph(
        f"OpenClaw {accepted[diagnosis.config_accepted]}. Before it was asked anything, an opening snapshot took "
        f"{count(opening.files, 'file')} ({size(opening.bytes)}).",
        quiet=True,
    )


def _other_actions(receipts: Receipts, found: Assessment) -> Iterator[Block]:
    """Every reset, and the repairs that this fault calls for."""
    layer, chosen = found.evidence.layer, found.evidence.action
    if not (layer and receipts.diagnosis) or is_wish(receipts.diagnosis):
        return
    fitting = {fault.action for fault in receipts.diagnosis.findings if fault.layer is layer and fault.action}
    fitting = fitting or set(permitted_actions(Layer(layer))[:1])
    rows: list[Sequence[doc.Cell]] = []
    for name, action in ACTIONS.items():
        needs = f"It is for a fault in {listed((LAYERS[one] for one in action.permitted_by), 'or')}."
        if name == chosen and found.verdict.rule is Rule.NOT_PERMITTED:
            rows.append((f"`{name}`", action.summary, Mark("refused", "bad"), needs))
        elif name != chosen and layer in action.permitted_by and (action.is_reset or name in fitting):
            rows.append((f"`{name}`", action.summary, Mark("allowed, not chosen", "plain"), ""))
        elif name != chosen and action.is_reset:
            rows.append((f"`{name}`", action.summary, Mark("ruled out", "plain"), needs))
    yield Table(("Action", "What it would do", "Outcome", "Why"), rows)


def _changes(receipts: Receipts) -> Iterator[Block]:
    if not (plan := receipts.plan):
        return
    yield tables.targets(receipts)
    if plan.steps and not (plan.blockers or plan.overreach):
        yield tables.steps(receipts)
    for heading, reasons in tables.plan_reasons(plan):
        yield from _listed(heading, reasons)
    if not (execution := receipts.execution):
        return
    if (removals := tables.removals(receipts)).rows:
        yield from (Heading("What was removed"), removals)
    yield from _listed("Where the result differs from the plan", execution.deviations)
    yield from _listed("Remarks on the action", [one for one in execution.remarks if one not in plan.survivors])
    if not execution.finished_at:
        yield from (Heading("How far the action got"), tables.journal(receipts))


def _backup(receipts: Receipts) -> Iterator[Block]:
    if not (backup := receipts.backup):
        return
    if not receipts.plan or backup.plan_digest != receipts.plan.digest:
        yield Paragraph("This backup was made for an earlier plan, so it does not count.")
    if receipts.forgotten and receipts.execution:
        yield Paragraph("This backup has been deleted since.")
    yield from (tables.coverage(receipts), tables.checklist(receipts))
    yield from _listed("Problems", backup.problems)
    yield from _listed("Remarks on the backup", backup.remarks)
    yield from _listed("What OpenClaw's own backup would hold", receipts.plan.official_preview if receipts.plan else ())


def _approval(receipts: Receipts) -> Iterator[Block]:
    if receipts.approval:
        yield tables.decision(receipts)
        yield Paragraph("The name is as it was given. Approval guards against mistakes; it is not a login.", quiet=True)


def _checks(receipts: Receipts) -> Iterator[Block]:
    if not (verification := receipts.verification):
        return
    if receipts.undone:
        yield Paragraph("These are from before the undo, and say nothing of the install as it is now.")
    yield tables.checks(receipts)
    route = "through the running gateway" if verification.through == "gateway" else "locally, without a gateway"
    yield Paragraph(f"Checked {route}, on {moment(verification.at)}.", quiet=True)
    yield from _listed("Remarks on the checks", verification.remarks)


def _timeline(receipts: Receipts) -> Iterator[Block]:
    if not (spans := timeline.spans_of(receipts)):
        return
    working, waiting = duration(timeline.seconds_working(spans)), timeline.seconds_waiting(spans)
    waited = f", and waited for {duration(waiting)} between stages" if waiting else ""
    scale = " Gaps are hatched, and long ones are not to scale." if any(s.tone == "wait" for s in spans) else ""
    yield Paragraph(f"The runbook worked for {working}{waited}.{scale}")
    yield doc.Charts([timeline.chart_of(spans)])


def _undoing(receipts: Receipts) -> Iterator[Block]:
    if not receipts.execution:
        return
    rows = [
        (
            undo.direction if undo.finished_at else Mark(f"{undo.direction}, not finished", "bad"),
            moment(undo.started_at),
            *(f"{n:,}" if undo.finished_at else "" for n in (undo.put_back, undo.taken_away, undo.left_alone)),
        )
        for undo in receipts.undos
    ]
    if rows:
        yield Table(("So far", "When", "Put back", "Taken away", "Left alone"), rows, numeric=(2, 3, 4))
    if receipts.forgotten:
        yield Paragraph("Nothing can be taken back any more: the snapshots that it needs have been deleted.")
        return
    undo = f"runbook undo {receipts.incident}"
    if timeline.fully_undone(receipts):
        yield Paragraph("The action has been undone. To see what taking the undo back would change:")
        yield doc.Commands([f"{undo} --redo"])
        return
    yield Paragraph(
        "Run these on the machine where it happened. The first previews what would change. The second "
        "snapshots what is there now, then puts the action's targets back as they were, with any fault that they had."
    )
    yield doc.Commands([undo, f"{undo} --yes"])
    yield Paragraph("Without the runbook, stock `tar` unpacks the snapshot; the steps are written beside it.", True)


def _listed(title: str, reasons: Sequence[ReasonReceipt]) -> Iterator[Block]:
    if reasons:
        yield from (Heading(title), doc.Bullets(sentences(reasons)))


def _own_words(account: Mapping[str, str]) -> Iterator[Block]:
    titles = {key: topic.title for key, topic in TOPICS.items() if key != "action_items"}
    for key, title in (titles | {OTHER: "Also written"}).items():
        if key in account:
            yield from (Heading(title), doc.Quote(account[key]))
    if missing := [title.lower() for key, title in titles.items() if key not in account]:
        yield Paragraph(
            f"Not written yet: {', '.join(missing)}. The runbook can show what broke, but only a person can say why. "
            f"Write it in `{ACCOUNT_FILE}` beside this report, or in the 07_postmortem notebook.",
            quiet=True,
        )


def _to_do(receipts: Receipts, found: Assessment, account: Mapping[str, str]) -> Iterator[Block]:
    items = action_items(account)
    yield doc.Tasks(items) if items else Paragraph("The operator has listed none.", quiet=True)
    because: dict[str, list[str]] = {}
    for suggestion, fact in (*_suggested_by_findings(receipts), *_suggested_by_events(receipts, found)):
        because.setdefault(suggestion.replace("{id}", receipts.incident), []).append(fact)
    if because:
        yield Heading("Suggestions from the runbook")
        yield Table(("Because", "Consider"), [(" ".join(facts), what) for what, facts in because.items()])


def _next_steps(reasons: Sequence[ReasonReceipt]) -> Iterator[tuple[str, str]]:
    for step in dict.fromkeys(
        reason.next for reason in reasons if reason.next and not reason.next.startswith("Nothing")
    ):
        yield step, " ".join(sentences(reason for reason in reasons if reason.next == step))


def _suggested_by_findings(receipts: Receipts) -> Iterator[tuple[str, str]]:
    """What to do, and because of what. No suggestion claims a cause."""
    if not (diagnosis := receipts.diagnosis):
        return
    for other in sentences(f for f in diagnosis.findings if f.severity == "fault" and f.layer is not diagnosis.layer):
        yield "Run `runbook check` to see whether this other fault remains.", other
    notices = [finding for finding in diagnosis.findings if finding.severity == "notice"]
    if receipts.execution:  # the action may have changed where the fact is, and anything in its own layer
        notices = [one for one in notices if one.layer is not diagnosis.layer and not one.code.startswith("fact_")]
    yield from _next_steps(notices)
    by_choice = diagnosis.action in ACTIONS and ACTIONS[diagnosis.action].by_choice
    if diagnosis.layer in _AFTER_A_FAULT_IN and not (by_choice or is_wish(diagnosis)):
        yield _AFTER_A_FAULT_IN[diagnosis.layer], f"The fault was placed in {LAYERS[diagnosis.layer]}."
        if diagnosis.basis == "asserted":
            yield "Watch for the symptom to come back.", "Files that did not show the fault cannot show it gone."
    if not diagnosis.version_tested:
        yield "Run `runbook drill` on this release.", f"OpenClaw {diagnosis.version} is untested with the runbook."


def _suggested_by_events(receipts: Receipts, found: Assessment) -> Iterator[tuple[str, str]]:
    plan, execution = receipts.plan, receipts.execution
    if found.state is State.OVER_SCOPED:
        yield "Go through `runbook learn`, on choosing the narrowest action.", "An action was refused."
    if found.state is State.RESET_PLAN_BLOCKED:
        yield "Clear what blocks the plan now, so that it cannot block a more urgent one.", "The plan was blocked."
    if plan and execution and execution.finished_at and not receipts.undone:
        yield from _next_steps([loss for loss in plan.losses if loss.code not in _ADVICE_TO_THE_APPROVER])
        yield from _next_steps(execution.remarks)
    if execution and execution.deviations:
        yield "Find out why before running this action again.", "The result differed from the plan."
    if receipts.undos:
        yield "Write down what made the undo necessary.", "An undo was started."
    if receipts.verification and any(check.result == "not_run" for check in receipts.verification.checks):
        yield "Make sure that every check can run before the next incident.", "At least one check could not run."
    if (waited := timeline.seconds_waiting(timeline.spans_of(receipts))) > _LONG_WAIT.total_seconds():
        yield "Agree on who can approve and resume, and how to reach them.", f"Waiting took {duration(waited)}."
    if receipts.drill:
        return
    if not receipts.last_rehearsal:
        yield _REHEARSE, "No rehearsal was on record."
    elif (age := receipts.opened_at - receipts.last_rehearsal) > STALE_REHEARSAL:
        yield _REHEARSE, f"The last rehearsal was {count(age.days, 'day')} old."
