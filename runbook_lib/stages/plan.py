"""02: turn the action's own preview into a plan, with the checks that every action needs."""

import os
from concurrent.futures import ThreadPoolExecutor

from runbook_lib import snapshot
from runbook_lib.actions import procedure_for
from runbook_lib.actions.reset.preview import REFUSED
from runbook_lib.gate.rules import Rule
from runbook_lib.incident.case import Case
from runbook_lib.incident.digest import plan_digest
from runbook_lib.incident.record import Plan, Target
from runbook_lib.incident.store import now, readable_records
from runbook_lib.openclaw.archives import preview_roots
from runbook_lib.openclaw.memory import is_canary
from runbook_lib.paths import owners
from runbook_lib.progress import progress_bar
from runbook_lib.stages.hazards import hazards
from runbook_lib.stages.official import describe_preview
from runbook_lib.stages.own_checks import unusable_checks
from runbook_lib.stages.traces import noting_migration
from runbook_lib.stages.verification_notes import disclosures
from runbook_lib.stages.writers import gateway_outlook, overtaken


def make_plan(case: Case) -> None:
    """Preview the action and record the plan. After execution has started, the plan stays as it was."""
    case.require_past(Rule.NOT_PERMITTED)
    if case.read().execution:
        return
    with progress_bar("Dry run"):
        plan = fresh_plan(case, with_official_preview=True)
    with case.lock:
        if not case.read().execution:
            case.write(plan=plan)


def fresh_plan(case: Case, *, with_official_preview: bool) -> Plan:
    action, openclaw, record = case.action, case.openclaw, case.read()
    gateway, in_the_way = gateway_outlook(case)
    with noting_migration(case), ThreadPoolExecutor(openclaw.dialect.commands_at_once) as pool:
        previewed = pool.submit(procedure_for(case).preview)
        official = pool.submit(preview_roots, openclaw) if action.is_reset and with_official_preview else None
    preview, install = previewed.result(), case.install

    closed = preview.overreach or any(blocker.code == REFUSED.code for blocker in preview.blockers)
    tree = snapshot.scan([] if closed else [target.path for target in preview.targets])
    preview.targets = _measured(preview.targets, tree)
    preview.blockers[:0] = overtaken(record, readable_records())
    preview.blockers += [*hazards(case, preview.targets, tree), *in_the_way]
    preview.blockers += unusable_checks(case, is_reset=action.is_reset)
    earlier = record.plan.official_preview if record.plan else ()
    plan = Plan(
        **vars(preview) | {"protect": list(dict.fromkeys(map(str, preview.protect)))},
        digest="",
        made_at=now(),
        gateway=gateway,
        measured=not closed,
        checks=disclosures(record.request, is_reset=action.is_reset),
        official_preview=describe_preview(official, install, preview.targets, tree) if official else earlier,
    )
    return plan.model_copy(update={"digest": plan_digest(record, install, plan)})


def _measured(targets: list[Target], tree: snapshot.Tree) -> list[Target]:
    """Each file counts once, for the innermost target."""
    sizes: dict[str, list[int]] = {target.path: [] for target in targets}
    for path, owner in owners(tree.entries, sizes).items():
        if (entry := tree.entries[path]).kind != "dir" and not is_canary(path):
            sizes[owner].append(entry.size)
    return [
        t.model_copy(
            update={"exists": os.path.lexists(t.path), "files": len(sizes[t.path]), "bytes": sum(sizes[t.path])}
        )
        for t in targets
    ]
