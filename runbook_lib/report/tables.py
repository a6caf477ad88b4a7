"""Each stage's evidence as a table, built once for the terminal, the notebooks and the post-mortem."""

from collections.abc import Iterator, Sequence

from runbook_lib.gate.reasons import FindingReceipt, ReasonReceipt
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.receipts import CHECKLIST, PlanReceipt, Receipts, TargetReceipt
from runbook_lib.report.document import Cell, Table
from runbook_lib.report.words import CHECKS, GATEWAY, LAYERS, Mark, Verbatim, duration, sentence, sentences, size
from runbook_lib.text import moment

_EFFECTS = {
    "delete": "deleted",
    "unlink": "link removed",
    "overwrite": "replaced",
    "create": "created",
    "modify": "changed",
}
_RESULTS = {
    "passed": Mark("passed", "good"),
    "failed": Mark("failed", "bad"),
    "not_run": Mark("not run", "warn"),
    "not_applicable": Mark("does not apply", "plain"),
}


def findings(receipts: Receipts) -> Table:
    """Faults first, and among them those of the failing layer."""
    if not (diagnosis := receipts.diagnosis):
        return Table((), (), empty="There is no diagnosis yet.")
    alike: dict[tuple[str, Mark], list[FindingReceipt]] = {}
    for finding in sorted(diagnosis.findings, key=lambda f: (f.severity, f.layer is not diagnosis.layer)):
        alike.setdefault((finding.code, _weight(finding)), []).append(finding)
    rows = [
        (weight, LAYERS.get(group[0].layer, ""), f"{' '.join(sentences(group))} `{code}`")
        for (code, weight), group in alike.items()
    ]
    return Table(("Finding", "Where", "What was seen"), rows, empty="The files show nothing wrong.")


def _weight(finding: FindingReceipt) -> Mark:
    if finding.severity == "notice":
        return Mark("notice", "plain")
    return Mark("fault", "bad") if finding.certain else Mark("suspected", "warn")


def steps(receipts: Receipts) -> Table:
    rows = [
        (str(number), sentence(step)) for number, step in enumerate(receipts.plan.steps if receipts.plan else (), 1)
    ]
    return Table(("Step", "What is done"), rows, empty="Nothing would be done.")


def fate(target: TargetReceipt) -> str:
    if target.restored:
        return "kept"
    return "absent already" if target.effect in ("delete", "unlink") and not target.exists else _EFFECTS[target.effect]


def targets(receipts: Receipts) -> Table:
    if not (plan := receipts.plan):
        return Table((), (), empty="There is no plan yet.")
    rows = []
    for target in plan.targets:  # a blocked plan cannot promise what would become of them
        amounts = (f"{target.files:,}", size(target.bytes)) if plan.measured else ("not counted", "")
        rows.append(
            (f"`{target.role}`", "" if plan.blockers else fate(target), *(amounts if target.exists else ("", "")))
        )
    return Table(("Target", "In the plan", "Files", "Size"), rows, numeric=(2, 3), empty="The plan names no file.")


def plan_reasons(plan: PlanReceipt) -> Iterator[tuple[str, Sequence[ReasonReceipt]]]:
    """What a plan says beside its targets, under headings. Of one that cannot run, only what stops it."""
    if plan.overreach or plan.blockers:
        sections = {"Reaches too far": plan.overreach, "Blocks the plan": plan.blockers}
    else:
        sections = {
            "What it costs": plan.losses,
            "Stays": plan.survivors,
            "Also": (ReasonReceipt(code="gateway", text=GATEWAY[plan.gateway]), *plan.remarks),
            "To verify": plan.checks,
        }
    return ((heading, reasons) for heading, reasons in sections.items() if reasons)


def consequences(receipts: Receipts) -> Table:
    sections = plan_reasons(receipts.plan) if receipts.plan else ()
    rows = [
        ("" if place else heading, text)
        for heading, reasons in sections
        for place, text in enumerate(sentences(reasons))
    ]
    return Table(("Kind", "Consequence"), rows, empty="There is no plan yet.")


def official_preview(receipts: Receipts) -> Table:
    rows = [(text,) for text in sentences(receipts.plan.official_preview if receipts.plan else ())]
    return Table(("OpenClaw's own backup",), rows, empty="OpenClaw's own backup is previewed only for a reset.")


def checklist(receipts: Receipts) -> Table:
    if not (backup := receipts.backup):
        return Table((), (), empty="There is no backup yet.")
    rows = [
        (Mark("yes", "good") if backup.checklist.get(item) else Mark("no", "bad"), words)
        for item, words in CHECKLIST.items()
    ]
    return Table(("Proven", "What a backup must show"), rows)


def coverage(receipts: Receipts) -> Table:
    rows = [
        (
            "the databases and other state" if row.layer is Layer.STATE else LAYERS.get(row.layer, "other files"),
            f"{row.files:,}",
            size(row.bytes),
            _covered(row.in_snapshot, row.files),
            _covered(row.in_official_archive, row.files),
        )
        for row in (receipts.backup.coverage if receipts.backup else ())
    ]
    header = ("What", "Files", "Size", "In our snapshot", "In OpenClaw's archive")
    return Table(header, rows, numeric=(1, 2, 3, 4), empty="The backup holds no file.")


def _covered(held: int | None, files: int) -> Cell:
    if held is None:
        return ""
    return Mark("all", "good") if held >= files else Mark(f"{held:,} of {files:,}", "bad")


def decision(receipts: Receipts) -> Table:
    if not (approval := receipts.approval):
        return Table((), (), empty="Nobody has decided yet.")
    current = receipts.plan and receipts.plan.digest == approval.plan_digest
    row = (
        approval.decision,
        Verbatim(approval.by),
        moment(approval.at),
        f"{'this' if current else 'an earlier'} plan (`{approval.plan_digest[:12]}`)",
        moment(approval.spent_at) if approval.spent_at else "",
        moment(approval.expires_at) if approval.decision == "approved" and not approval.spent_at else "",
    )
    return Table(("Decision", "By", "On", "For", "Used on", "Not usable after"), [row])


def journal(receipts: Receipts) -> Table:
    rows: list[Sequence[Cell]] = []
    for step in receipts.execution.journal if receipts.execution else ():
        if step.finished_at:
            took = duration((step.finished_at - step.started_at).total_seconds())
            rows.append((f"`{step.name}`", Mark("done", "good"), took))
        else:
            rows.append((f"`{step.name}`", Mark(step.error or "not finished", "bad"), ""))
    return Table(("Step", "Result", "Took"), rows, numeric=(2,), empty="No step has run.")


def removals(receipts: Receipts) -> Table:
    seen = receipts.execution.removed_files if receipts.execution else {}
    rows = [
        (f"`{target.role}`", f"{target.files:,}", _against_plan(seen[target.role], target))
        for target in (receipts.plan.targets if receipts.plan else ())
        if target.role in seen and not target.restored
    ]
    header = ("Target", "Files planned", "Files removed")
    return Table(header, rows, numeric=(1, 2), empty="No removed files were counted: only a reset counts them.")


def _against_plan(removed: int, target: TargetReceipt) -> Cell:
    as_planned = target.effect != "delete" or removed == target.files
    return f"{removed:,}" if as_planned else Mark(f"{removed:,} ({removed - target.files:+,})", "warn")


def checks(receipts: Receipts) -> Table:
    """Agents with the same result share a row. A check that has no receipt has not run."""
    if not (verification := receipts.verification):
        return Table((), (), empty="No check has run.")
    rows = []
    for check, words in CHECKS.items():
        alike: dict[tuple[str, str], list[str]] = {}
        for result in (result for result in verification.checks if result.check == check):
            why = sentence(result.reason.model_copy(update={"subject": ""})) if result.reason else ""
            alike.setdefault((result.result, why), []).append(f"`{result.subject}`")
        for (outcome, why), subjects in (alike or {("not_run", ""): []}).items():
            rows.append((_RESULTS[outcome], words, ", ".join(subjects), why))
    return Table(("Result", "Check", "For", "Why"), rows)
