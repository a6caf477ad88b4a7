"""The post-mortem: facts from the receipts, and the operator's own words beside them."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path

from runbook_lib.errors import RunbookError
from runbook_lib.files import write_atomically
from runbook_lib.gate.reasons import ReasonReceipt
from runbook_lib.gate.vocabulary import ACTIONS, LAYER_MEANINGS, SYMPTOMS, Layer, State
from runbook_lib.incident.assessment import Assessment, assess
from runbook_lib.incident.publish import SECTION_FILES
from runbook_lib.incident.receipts import CHECKLIST, Receipts, TargetReceipt
from runbook_lib.incident.store import Store, now
from runbook_lib.report import document as doc
from runbook_lib.report.account import NOTES_FILE, OTHER, TOPICS, action_items, read_notes, start_notes
from runbook_lib.report.answers import answers_of, headline
from runbook_lib.report.document import (
    Block,
    Document,
    Figure,
    Heading,
    Mark,
    Paragraph,
    Quote,
    Section,
    Table,
    Tasks,
    as_html,
    as_markdown,
    as_view,
)
from runbook_lib.report.rows import journal
from runbook_lib.report.timeline import (
    chart_of,
    files_removed,
    fully_undone,
    is_removal,
    seconds_to_verified,
    seconds_waiting,
    seconds_working,
    spans_of,
)
from runbook_lib.report.words import (
    BASES,
    GATEWAY,
    Verbatim,
    View,
    basis_of,
    count,
    duration,
    lower_first,
    sentence,
    sentences,
    size,
    tone_of,
)
from runbook_lib.text import moment

PAGE = "postmortem.html"
TWIN = "postmortem.md"


def write_postmortem(store: Store) -> Path:
    """Publish the receipts, then write the page and its Markdown twin beside them. Returns the page."""
    _write(store)
    return store.reports / PAGE


def write_and_show(store: Store) -> View:
    """The same for a notebook, which must not show a path: it gets the page's first screen."""
    return as_view(_write(store))


def _write(store: Store) -> Document:
    store.publish()
    folder = store.reports
    start_notes(folder)
    try:
        notes, problem = read_notes(folder), ""
    except RunbookError as error:  # a badly saved file must not cost an incident its report
        notes, problem = {}, f"{error.message} {error.next_step}"
    document = account_of(store.read_receipts(), now(), notes, problem)
    for name, text in ((PAGE, as_html(document)), (TWIN, as_markdown(document))):
        write_atomically(folder / name, text.encode(), mode=0o644, durable=False)
    return document


_CHECK_WORDS = {
    "config_valid": "The config is valid",
    "memory_files_verified": "Memory files match their hashes",
    "index_ready": "The index is ready",
    "canary_found": "Search finds the canary",
    "outcome_verified": "The fault is gone and a task succeeds",
}
_RESULTS = {"passed": Mark("passed", "good"), "failed": Mark("failed", "bad"), "not_run": Mark("not run", "warn")}


def impact(receipts: Receipts, found: Assessment) -> Iterator[Block]:
    spans, figures = spans_of(receipts), []
    if (elapsed := seconds_to_verified(receipts, found)) is not None:
        figures.append(Figure(duration(elapsed), "from opening to verified"))
    elif spans:
        figures.append(Figure(duration(seconds_working(spans)), "of work by the runbook"))
    if waited := seconds_waiting(spans):
        figures.append(Figure(duration(waited), "spent waiting"))
    if diagnosis := receipts.diagnosis:
        faults = sum(finding.severity == "fault" for finding in diagnosis.findings)
        figures.append(_figure(diagnosis.agents, "agent", "on the install"))
        figures.append(_figure(faults, "fault", "found"))
    if (removed := files_removed(receipts)) is None:
        figures.append(Figure("Unknown", "number of files removed"))
    elif receipts.execution:
        figures.append(_figure(removed, "file", "removed by the action"))
    if receipts.backup and (snapshot := receipts.backup.snapshot):
        figures.append(Figure(size(snapshot.bytes), f"backed up, in {count(snapshot.files, 'file')}"))
    yield doc.Figures(figures)
    yield Paragraph("The clock starts when the incident was opened; the fault may be older.", quiet=True)


def evidence(receipts: Receipts, found: Assessment) -> Iterator[Block]:
    if not (diagnosis := receipts.diagnosis):
        return
    if diagnosis.layer and diagnosis.layer is not Layer.NONE:
        meaning = lower_first(LAYER_MEANINGS[diagnosis.layer])
        yield Paragraph(f"The `{diagnosis.layer}` layer ({meaning}), {BASES[basis_of(diagnosis)]}.")
    if symptom := SYMPTOMS.get(diagnosis.symptom or ""):
        yield Paragraph(f"The operator reported: “{symptom.words}” (`{diagnosis.symptom}`).")
    rows: list[Sequence[doc.Cell]] = []
    for finding in sorted(diagnosis.findings, key=lambda f: (f.severity, f.layer is not diagnosis.layer)):
        fault = Mark("fault", "bad") if finding.certain else Mark("suspected", "warn")
        weight = fault if finding.severity == "fault" else Mark("notice", "plain")
        rows.append((weight, finding.layer, sentence(finding), f"`{finding.code}`"))
    yield (
        Table(("Finding", "Layer", "What was seen", "Code"), rows) if rows else Paragraph("The files gave no finding.")
    )
    yield from _listed("Doubts", diagnosis.doubts)
    accepted = {True: "accepted the config", False: "rejected the config", None: "gave no verdict on the config"}
    opening = diagnosis.opening_snapshot
    yield Paragraph(
        f"OpenClaw {accepted[diagnosis.config_accepted]}. Before it was asked anything, an opening snapshot took "
        f"{count(opening.files, 'file')} ({size(opening.bytes)}).",
        quiet=True,
    )


def wider_actions(receipts: Receipts, found: Assessment) -> Iterator[Block]:
    layer, chosen = found.evidence.layer, found.evidence.action
    if not layer:
        yield Paragraph("While the failing layer is not known, the gate refuses every action.")
        return
    names = list(ACTIONS)
    wider = names[names.index(chosen) + 1 :] if chosen in ACTIONS and found.verdict.rule > 2 else names
    rows: list[Sequence[doc.Cell]] = []
    for name, action in ACTIONS.items():
        needs = f"Needs a fault in {' or '.join(action.permitted_by)}."
        if name == chosen and found.state is State.OVER_SCOPED:
            outcome, why = Mark("refused", "bad"), needs if found.verdict.rule == 2 else found.verdict.meaning
        elif name == chosen and found.state is State.RESET_PLAN_BLOCKED:
            outcome, why = Mark("blocked", "bad"), found.verdict.meaning
        elif name not in wider or not action.is_reset:
            continue
        elif layer in action.permitted_by:
            outcome, why = Mark("not chosen", "plain"), "This layer permits it."
        else:
            outcome, why = Mark("ruled out", "plain"), needs
        rows.append((f"`{name}`", action.summary, outcome, why))
    if rows:
        yield Table(("Action", "What it would do", "Outcome", "Why"), rows)
    else:
        yield Paragraph(f"No action is wider than `{chosen}`.")
    if narrower := [
        f"`{name}`" for name in names if name not in (*wider, chosen) and layer in ACTIONS[name].permitted_by
    ]:
        yield Paragraph(f"Narrower actions that this layer also permits: {', '.join(narrower)}.")


def changes(receipts: Receipts, found: Assessment) -> Iterator[Block]:
    if not (plan := receipts.plan):
        return
    rows = [
        (
            f"`{target.role}`",
            target.layer,
            f"{target.effect}, then restore" if target.restored else target.effect,
            "absent" if not target.exists else f"{target.files:,}" if plan.measured else "not counted",
            size(target.bytes) if target.exists and plan.measured else "",
            _removed(receipts, target),
        )
        for target in plan.targets
    ]
    yield Table(("Target", "Layer", "Planned", "Files", "Size", "Files removed"), rows, numeric=(3, 4, 5))
    yield Paragraph(f"{'' if rows else 'The plan has no targets. '}{GATEWAY[plan.gateway]}", quiet=True)
    yield from _listed("Where the plan reaches too far", plan.overreach)
    yield from _listed("What blocks the plan", plan.blockers)
    if execution := receipts.execution:
        yield from _listed("Where the result differs from the plan", execution.deviations)
        if not execution.finished_at and execution.journal:
            yield doc.Heading("How far the action got")
            steps = [
                (f"`{row['step']}`", Mark(row["result"], "good" if row["result"] == "done" else "bad"))
                for row in journal(receipts)
            ]
            yield Table(("Step", "Result"), steps)
    yield from _listed("What the plan gives up", plan.losses)
    yield from _listed("What survives it", plan.survivors)
    yield from _listed("Remarks on the plan", plan.remarks)


def _removed(receipts: Receipts, target: TargetReceipt) -> doc.Cell:
    if not receipts.execution:
        return "not run"
    removed = receipts.execution.removed_files.get(target.role)
    if removed is None:
        return "not recorded" if is_removal(target) else "none planned"
    as_planned = target.effect != "delete" or removed == target.files
    return f"{removed:,}" if as_planned else Mark(f"{removed:,} ({removed - target.files:+,})", "warn")


def backup(receipts: Receipts, found: Assessment) -> Iterator[Block]:
    if not (receipt := receipts.backup):
        return
    if not receipts.plan or receipt.plan_digest != receipts.plan.digest:
        yield Paragraph("This backup was made for an earlier plan, so it does not count.")
    official = any(row.in_official_archive is not None for row in receipt.coverage)
    rows = [
        (
            "other" if row.layer is Layer.NONE else row.layer,
            f"{row.files:,}",
            size(row.bytes),
            _covered(row.in_snapshot, row.files),
            *([_covered(row.in_official_archive, row.files)] if official else []),
        )
        for row in receipt.coverage
    ]
    header = ("Layer", "Files", "Size", "In our snapshot", *(["In OpenClaw's archive"] if official else []))
    yield Table(header, rows, numeric=(1, 2, 3, 4))
    proven = [
        (words, Mark("yes", "good") if receipt.checklist.get(item) else Mark("no", "bad"))
        for item, words in CHECKLIST.items()
    ]
    yield Table(("Checklist", "Proven"), proven, numeric=(1,))
    yield from _listed("Problems", receipt.problems)
    yield from _listed("Remarks on the backup", receipt.remarks)
    yield from _listed("What OpenClaw's own backup would hold", receipts.plan.official_preview if receipts.plan else ())


def _covered(held: int | None, files: int) -> doc.Cell:
    if held is None:
        return "not checked"
    return Mark("all", "good") if held >= files else Mark(f"{held:,} of {files:,}", "bad")


def approval(receipts: Receipts, found: Assessment) -> Iterator[Block]:
    if not (receipt := receipts.approval):
        return
    current = receipts.plan and receipts.plan.digest == receipt.plan_digest
    plan = f"`{found.evidence.action}`, exactly as planned above" if current else "An earlier plan"
    answers = [
        doc.Answer(f"{receipt.decision.title()} by", Verbatim(receipt.by), f"on {moment(receipt.at)}"),
        doc.Answer("Plan", f"{plan} (digest `{receipt.plan_digest[:12]}`)"),
    ]
    if receipt.spent_at:
        answers.append(doc.Answer("Used", f"Once, on {moment(receipt.spent_at)}"))
    elif receipt.decision == "approved":
        answers.append(doc.Answer("Used", f"No. Valid until {moment(receipt.expires_at)}"))
    yield doc.Answers(answers)
    yield Paragraph("The name is as it was typed. Approval guards against mistakes; it is not authentication.", True)


def checks(receipts: Receipts, found: Assessment) -> Iterator[Block]:
    if not (verification := receipts.verification):
        return
    rows: list[Sequence[doc.Cell]] = []
    for check, words in _CHECK_WORDS.items():
        alike: dict[tuple[str, str], list[str]] = {}
        for result in (result for result in verification.checks if result.check == check):
            why = sentence(result.reason.model_copy(update={"subject": ""})) if result.reason else ""
            alike.setdefault((result.result, why), []).append(f"`{result.subject}`")
        for (outcome, why), subjects in (alike or {("not_run", ""): []}).items():
            rows.append((words, ", ".join(subjects), _RESULTS[outcome], why))
    width = 4 if any(row[3] for row in rows) else 3
    yield Table(("Check", "Of", "Result", "Why")[:width], [row[:width] for row in rows])
    route = "through the running gateway" if verification.through == "gateway" else "locally, without a gateway"
    yield Paragraph(f"Checked {route}, on {moment(verification.at)}.", quiet=True)
    yield from _listed("Remarks on the checks", verification.remarks)


def timeline(receipts: Receipts, found: Assessment) -> Iterator[Block]:
    if not (spans := spans_of(receipts)):
        return
    working, waiting = duration(seconds_working(spans)), seconds_waiting(spans)
    waited = f"waited for {duration(waiting)}" if waiting else "never waited"
    scale = " Gaps are hatched, and long ones are not to scale." if any(s.tone == "wait" for s in spans) else ""
    yield Paragraph(f"The runbook worked for {working} and {waited}.{scale}")
    yield doc.Charts([chart_of(spans)])


def undoing(receipts: Receipts, found: Assessment) -> Iterator[Block]:
    if not receipts.execution:
        yield Paragraph("No action has run, so there is nothing to undo.")
        return
    rows = [
        (
            undo.direction if undo.finished_at else Mark(f"{undo.direction}, not finished", "bad"),
            moment(undo.started_at),
            *(f"{amount:,}" for amount in (undo.put_back, undo.taken_away, undo.left_alone)),
        )
        for undo in receipts.undos
    ]
    if rows:
        yield Table(("So far", "When", "Put back", "Taken away", "Left alone"), rows, numeric=(2, 3, 4))
    undo = f"runbook undo {receipts.incident}"
    if fully_undone(receipts):
        yield Paragraph("The action has been undone. What stood there before is in a snapshot. To preview its return:")
        yield doc.Commands([f"{undo} --redo"])
        return
    yield Paragraph(
        "Run these on the machine where it happened. The first previews what would change. The second "
        "snapshots what is there now, then puts the action's targets back as they were, the fault included."
    )
    yield doc.Commands([undo, f"{undo} --yes"])
    yield Paragraph("Without the runbook, stock `tar` unpacks the snapshot; the steps are written beside it.", True)


def _figure(amount: int, noun: str, rest: str) -> Figure:
    number, name = count(amount, noun).split(" ", 1)
    return Figure(number, f"{name} {rest}")


def _listed(title: str, notes: Sequence[ReasonReceipt]) -> Iterator[Block]:
    if notes:
        yield doc.Heading(title)
        yield doc.Bullets(sentences(notes))


_FACTS = {
    "Impact": impact,
    "The layer and its evidence": evidence,
    "Wider actions": wider_actions,
    "Planned against actual": changes,
    "Backup": backup,
    "Approval": approval,
    "Checks": checks,
    "Timeline": timeline,
    "How to undo": undoing,
}


def account_of(receipts: Receipts, now: datetime, notes: Mapping[str, str], notes_problem: str = "") -> Document:
    found = assess(receipts, now)
    sections = [Section(title, blocks) for title, make in _FACTS.items() if (blocks := list(make(receipts, found)))]
    version = f" · OpenClaw {receipts.diagnosis.version}" if receipts.diagnosis else ""
    return Document(
        kind="Post-mortem",
        title=headline(receipts, found),
        state=Mark(found.state, tone_of(found.state)),
        byline=f"{receipts.incident} · opened {moment(receipts.opened_at)}{version}",
        cautions=[*_cautions(receipts), *filter(None, [notes_problem])],
        opening=[answers_of(receipts, found, action_items(notes.get("action_items", ""))), *_not_reached(receipts)],
        sections=[
            *sections,
            Section("The operator's account", list(_own_words(notes))),
            Section("Action items", list(_to_do(receipts, found, notes))),
        ],
        footer=f"Written on {moment(now)} for install `{receipts.install}`. The facts come from the receipts beside "
        "this file, which hold roles such as `<state>` in place of paths, and no memory text. "
        "`runbook report --check FOLDER` replays the gate over them.",
    )


def _cautions(receipts: Receipts) -> Iterator[str]:
    if receipts.drill:
        yield "This was a drill: a throwaway install of the real OpenClaw, whose model was scripted."
        yield "Its commands are for that install. At your own terminal they would see your real one."
    if receipts.diagnosis and not receipts.diagnosis.version_tested:
        yield f"OpenClaw {receipts.diagnosis.version} is untested with this runbook."


def _not_reached(receipts: Receipts) -> Iterator[Block]:
    if absent := [section for section in SECTION_FILES if not getattr(receipts, section)]:
        yield Paragraph(f"These have no receipt, so the report does not show them: {', '.join(absent)}.", quiet=True)


def _own_words(notes: Mapping[str, str]) -> Iterator[Block]:
    titles = {key: topic.title for key, topic in TOPICS.items() if key != "action_items"}
    for key, title in (titles | {OTHER: "Other notes"}).items():
        if key in notes:
            yield from (Heading(title), Quote(notes[key]))
    if missing := [title.lower() for key, title in titles.items() if key not in notes]:
        yield Paragraph(
            f"Not written yet: {', '.join(missing)}. The runbook can show what broke, but only a person can say why. "
            f"Write it in `{NOTES_FILE}` beside this report, or in the 07_postmortem notebook.",
            quiet=True,
        )


def _to_do(receipts: Receipts, found: Assessment, notes: Mapping[str, str]) -> Iterator[Block]:
    items = action_items(notes.get("action_items", ""))
    yield Tasks(items) if items else Paragraph("The operator has listed none.", quiet=True)
    if suggestions := suggestions_for(receipts, found):
        yield Heading("Suggestions from the runbook")
        yield Table(("Consider", "Because"), suggestions)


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
