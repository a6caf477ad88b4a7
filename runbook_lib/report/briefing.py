"""What an approver has to read, with or without the real paths. For the terminal and the controls only."""

from collections.abc import Iterable
from typing import NamedTuple

from runbook_lib.gate.reasons import ReasonReceipt
from runbook_lib.gate.vocabulary import ACTIONS, Layer
from runbook_lib.incident.record import Record
from runbook_lib.report import tables
from runbook_lib.report.words import BASES, basis_of, count, lower_first, sentence, size
from runbook_lib.text import at_most

_DETAIL_LINES = 25


class Line(NamedTuple):
    text: str
    private: str = ""
    is_diff: bool = False


Briefing = dict[str, list[Line]]


def line_for(note: ReasonReceipt) -> Line:
    lines = getattr(note, "detail", "").splitlines()
    return Line(sentence(note), "\n".join(at_most(_DETAIL_LINES, lines)))


def diagnosis_briefing(record: Record) -> Briefing:
    if not (diagnosis := record.diagnosis):
        return {}
    lines = []
    if diagnosis.action in ACTIONS and diagnosis.layer:
        failed = "No layer" if diagnosis.layer is Layer.NONE else f"The `{diagnosis.layer}` layer"
        lines.append(Line(f"{failed} has failed: {BASES[basis_of(diagnosis)]}."))
        asked = ", as the operator asked" if record.request.action else ""
        summary = lower_first(ACTIONS[diagnosis.action].summary)
        lines.append(Line(f"The action is `{diagnosis.action}`{asked}: {summary}."))
        names = "\n".join(f"<agent {number}> is {name}" for number, name in enumerate(diagnosis.agent_ids, 1))
        lines.append(Line("Agents and their workspaces are numbered, so that reports can be shared.", names))
    if not diagnosis.version_tested:
        lines.append(Line(f"OpenClaw {diagnosis.version} is an untested version. It is judged by what it prints."))
    for finding in diagnosis.findings:
        line = line_for(finding)
        beside = finding.action and finding.severity == "fault" and finding.action != diagnosis.action
        lines.append(Line(line.text + (f" `{finding.action}` alone would mend this." if beside else ""), line.private))
    return {"Diagnosis": lines} if lines else {}


def plan_briefing(record: Record) -> Briefing:
    briefing = diagnosis_briefing(record)
    if not (plan := record.plan):
        return briefing
    for target in plan.targets:
        amount = f" {count(target.files, 'file')}, {size(target.bytes)}" if target.files else ""
        briefing.setdefault(tables.fate(target).capitalize(), []).append(Line(f"`{target.role}`{amount}", target.path))
    if plan.diff:
        about = "Lines marked `-` go, and lines marked `+` come. Secrets in a config are masked."
        briefing["The change"] = [Line(about, plan.diff, is_diff=True)]
    for heading, reasons in tables.plan_reasons(plan):
        briefing[heading] = list(map(line_for, reasons))
    if (backup := record.backup) and (saved := backup.snapshot):
        briefing["Backup"] = [
            Line(f"{count(saved.files, 'file')}, {size(saved.bytes)}", saved.archive),
            *map(Line, tables.checklist(record).text.splitlines()[1:]),
            *map(line_for, backup.remarks),
        ]
    return briefing


def trouble_briefing(notes: Iterable[ReasonReceipt]) -> Briefing:
    lines = [line for line in map(line_for, notes) if line.private]
    return {"Why the gate is closed": lines} if lines else {}
