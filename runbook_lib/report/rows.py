"""The evidence of each stage as rows of words, for a notebook's tables, the approval view and the terminal."""

from collections.abc import Iterator

from runbook_lib.gate.reasons import ReasonReceipt
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.receipts import CHECKLIST, PlanReceipt, Receipts, TargetReceipt
from runbook_lib.report.words import GATEWAY, Verbatim, duration, sentence, size
from runbook_lib.text import moment

Row = dict[str, str]

_EFFECTS = {
    "delete": "deleted",
    "unlink": "link removed",
    "overwrite": "replaced",
    "create": "created",
    "modify": "changed",
}


def findings(receipts: Receipts) -> list[Row]:
    return [
        {
            "finding": finding.code,
            "layer": finding.layer,
            "kind": finding.severity if finding.certain else f"suspected {finding.severity}",
            "evidence": sentence(finding),
            "next step": finding.next,
        }
        for finding in (receipts.diagnosis.findings if receipts.diagnosis else ())
    ]


def target(one: TargetReceipt) -> Row:
    fate = _EFFECTS[one.effect] + (", then restored" if one.restored else "")
    return {
        "target": f"`{one.role}`",
        "what happens": fate if one.exists or one.effect in ("create", "modify", "overwrite") else "absent already",
        "files": f"{one.files:,}",
        "size": size(one.bytes),
    }


def targets(receipts: Receipts) -> list[Row]:
    if not (plan := receipts.plan):
        return []
    return [target(one) | ({} if plan.measured else {"files": "not counted", "size": ""}) for one in plan.targets]


def plan_notes(plan: PlanReceipt) -> Iterator[tuple[str, ReasonReceipt]]:
    sections = {
        "Reaches too far": plan.overreach,
        "Blocks the plan": plan.blockers,
        "Lost, except in the snapshot": plan.losses,
        "Stays": plan.survivors,
        "Also": (ReasonReceipt(code="gateway", text=GATEWAY[plan.gateway]), *plan.remarks),
        "To verify": () if plan.overreach or plan.blockers else plan.checks,
    }
    return ((heading, note) for heading, notes in sections.items() for note in notes)


def consequences(receipts: Receipts) -> list[Row]:
    notes = plan_notes(receipts.plan) if receipts.plan else ()
    return [{"kind": heading, "consequence": sentence(note)} for heading, note in notes]


def official_preview(receipts: Receipts) -> list[Row]:
    return [{"OpenClaw's backup": sentence(n)} for n in receipts.plan.official_preview] if receipts.plan else []


def checklist(receipts: Receipts) -> list[Row]:
    done = receipts.backup.checklist if receipts.backup else {}
    return [{"proven": "✓ yes" if done.get(key) else "✗ no", "item": words} for key, words in CHECKLIST.items()]


def coverage(receipts: Receipts) -> list[Row]:
    return [
        {
            "layer": "other" if row.layer is Layer.NONE else row.layer,
            "files": f"{row.files:,}",
            "size": size(row.bytes),
            "in our snapshot": f"{row.in_snapshot:,}",
        }
        | ({} if row.in_official_archive is None else {"in OpenClaw's archive": f"{row.in_official_archive:,}"})
        for row in (receipts.backup.coverage if receipts.backup else ())
    ]


def decision(receipts: Receipts) -> list[Row]:
    if not (approval := receipts.approval):
        return []
    row = {
        "decision": approval.decision,
        "by": Verbatim(approval.by),
        "at": moment(approval.at),
        "plan": approval.plan_digest[:12],
    }
    if approval.spent_at:
        return [row | {"used": moment(approval.spent_at)}]
    return [row | {"expires": moment(approval.expires_at)} if approval.decision == "approved" else row]


def journal(receipts: Receipts) -> list[Row]:
    return [
        {
            "step": step.name,
            "result": "done" if step.finished_at else step.error or "cut short",
            "took": duration((step.finished_at - step.started_at).total_seconds()) if step.finished_at else "",
        }
        for step in (receipts.execution.journal if receipts.execution else ())
    ]


def removals(receipts: Receipts) -> list[Row]:
    seen = receipts.execution.removed_files if receipts.execution else {}
    return [
        {"target": f"`{one.role}`", "files planned": f"{one.files:,}", "files removed": f"{seen[one.role]:,}"}
        for one in (receipts.plan.targets if receipts.plan else ())
        if one.role in seen
    ]


def checks(receipts: Receipts) -> list[Row]:
    marks = {"passed": "✓ passed", "failed": "✗ failed", "not_run": "? could not run"}
    return [
        {"check": c.check, "for": f"`{c.subject}`", "result": marks[c.result], "why": c.reason.text if c.reason else ""}
        for c in (receipts.verification.checks if receipts.verification else ())
    ]
