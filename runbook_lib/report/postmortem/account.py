"""Puts a post-mortem together, from receipts and the operator's notes and nothing else. No I/O."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from runbook_lib.incident.assessment import Assessment, assess
from runbook_lib.incident.publish import SECTION_FILES
from runbook_lib.incident.receipts import Receipts
from runbook_lib.report.postmortem import facts
from runbook_lib.report.postmortem.answers import answers_of, headline
from runbook_lib.report.postmortem.document import (
    Block,
    Document,
    Heading,
    Mark,
    Paragraph,
    Quote,
    Section,
    Table,
    Tasks,
)
from runbook_lib.report.postmortem.notes import NOTES_FILE, OTHER, TOPICS, action_items
from runbook_lib.report.postmortem.suggestions import suggestions_for
from runbook_lib.report.words import tone_of
from runbook_lib.text import moment

_FACTS = {
    "Impact": facts.impact,
    "The layer and its evidence": facts.evidence,
    "Wider actions": facts.wider_actions,
    "Planned against actual": facts.changes,
    "Backup": facts.backup,
    "Approval": facts.approval,
    "Checks": facts.checks,
    "Timeline": facts.timeline,
    "How to undo": facts.undoing,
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
