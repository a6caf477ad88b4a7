"""Plans a reset: our own targets and the dry run's together, what is put back, and what is lost."""

import os
from pathlib import Path

from runbook_lib.actions.base import Preview
from runbook_lib.actions.last_copies import last_copies
from runbook_lib.actions.onboarding import onboarding
from runbook_lib.actions.reset.consequences import losses, survivors
from runbook_lib.actions.reset.known_failures import known_failures
from runbook_lib.actions.reset.reach import overreach
from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.gate.vocabulary import KEEPABLE, Layer
from runbook_lib.incident.case import Case
from runbook_lib.incident.record import Target
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import memory_files
from runbook_lib.openclaw.reset import Doomed, DryRun, config_layer, doomed_paths, is_marker, run_dry_run
from runbook_lib.paths import anchor, owners, route

REFUSED = reason(
    "target_refused",
    "OpenClaw refuses to remove this target as unsafe, and would go on to remove the others.",
    "A refusal is final. Use a repair, or give the agent a workspace folder of its own first.",
)
DRY_RUN_FAILED = reason("dry_run_failed", "OpenClaw's dry run failed.", "Read what it said, and choose a repair.")
NOT_UNDERSTOOD = reason(
    "dry_run_not_understood",
    "The dry run printed lines that the runbook does not know, so it cannot tell what would be deleted.",
    "Use a repair, or a runbook release that knows this OpenClaw.",
    unit="lines",
)
NOT_LISTED = reason(
    "dry_run_disagrees",
    "The dry run does not list this target, so OpenClaw has other files in mind than we have.",
    "Compare `openclaw config file` with --profile and your OPENCLAW_* variables.",
)
UNEXPECTED = reason(
    "unexpected_target",
    "The dry run lists something that does not belong to this scope.",
    "Use a repair, or a narrower scope.",
)
NOTHING_TO_GAIN = reason(
    "nothing_would_change",
    "Everything that this reset removes is absent or would be put back, so it cannot fix anything.",
    "Use the layer's repair, or name fewer layers with --keep.",
)
HOLDS_STATE = reason(
    "workspace_holds_state",
    "The state folder is this workspace, or lies in it. Putting the workspace back would bring the old state back too.",
    "Use `runbook run --layer state --action repair_database`, or give the agent a workspace folder of its own.",
)
ONLY_A_LINK = reason(
    "only_removes_a_link",
    "OpenClaw would only remove a link to the failed layer; the files behind it would stay as they are.",
    "Run again with only --layer: its repair works through the link. Or name the real path in OPENCLAW_STATE_DIR,"
    " OPENCLAW_CONFIG_PATH or OPENCLAW_OAUTH_DIR, and open a new incident.",
)
UNLISTED = reason("unlisted_target", "The dry run does not list this, but the real run deletes it. It is covered.")
STOPS_SERVICE = reason("stops_service", "OpenClaw stops its gateway service, if there is one, before it deletes.")
IGNORE_ONBOARDING = reason(
    "onboarding_not_needed", "OpenClaw will suggest onboarding. Ignore that: the config is kept."
)


def preview_reset(case: Case) -> Preview:
    openclaw, diagnosis = case.openclaw, case.diagnosis
    install, scope, asked = openclaw, diagnosis.action or "", case.request.keep
    keep = [layer for layer in KEEPABLE if (layer != diagnosis.layer if asked is None else layer in asked)]
    output, dry_run = run_dry_run(openclaw, scope)
    doomed = doomed_paths(install, scope)
    plan = Preview(keep=keep, targets=_targets(install, doomed))
    failures = known_failures(case, install, scope)
    if not output.code and not failures:  # where the two are known to differ, the cause is the reason
        _compare(plan, doomed, dry_run)

    kept = [step for layer in keep for path in _paths_of(install, layer) for step in route(path)]
    # A link on the way to a kept layer is put back as a link, so the layers are told apart by real paths.
    plan.restore = [path for path in owners(kept, [t.path for t in plan.targets]) if os.path.lexists(path)]
    restored = owners([target.path for target in plan.targets], plan.restore)
    plan.targets = [target.model_copy(update={"restored": target.path in restored}) for target in plan.targets]
    plan.protect = [step for path in config_layer(install) for step in route(path)]
    if not diagnosis.version_tested:
        plan.protect += install.roots  # its real run may reach further than its dry run admits

    refused = {anchor(path) for path in dry_run.refused}
    plan.overreach += overreach(install, [target for target in plan.targets if target.path not in refused])
    plan.blockers[:0] = [REFUSED.about(target.role, target.path) for target in plan.targets if target.path in refused]
    plan.blockers[:0] = failures
    if output.code:
        plan.blockers.append(DRY_RUN_FAILED.about(detail=output.complaint))
    plan.blockers += _futility(install, plan, diagnosis.layer)
    plan.losses, plan.survivors = [*losses(install, plan), *last_copies(case)], survivors(install, plan, scope)
    plan.remarks += [STOPS_SERVICE] if dry_run.stops_gateway else []
    if Layer.CONFIG not in keep or install.config.problem == "missing":
        plan.remarks.append(onboarding(install))
    elif dry_run.suggests_onboarding:
        plan.remarks.append(IGNORE_ONBOARDING)
    return plan


def _targets(install: Install, doomed: list[Doomed]) -> list[Target]:
    state = os.path.realpath(install.state)
    targets: dict[str, Target] = {}
    for path, role, layer, _ in doomed:
        real = anchor(path)
        if owners(route(path.parent)[:-1], targets) and not owners([real], targets):
            continue  # it lies behind a link that goes first
        link = os.path.islink(real)
        targets.setdefault(real, Target(role=role, layer=layer, path=real, effect="unlink" if link else "delete"))
        if link and path == install.state and install.dialect.reset_follows_state_link:
            targets[state] = Target(role="<state behind its link>", layer=layer, path=state, effect="delete")
    return list(targets.values())


def _compare(plan: Preview, doomed: list[Doomed], dry_run: DryRun) -> None:
    listed = dict.fromkeys([*dry_run.removes, *dry_run.refused])
    ours = [str(item.path) for item in doomed]
    for number, path in enumerate((path for path in listed if not owners([path], ours)), 1):
        extra = Target(role=f"<unexpected {number}>", layer=Layer.STATE, path=anchor(path), effect="delete")
        plan.targets.append(extra)
        plan.overreach += [] if path in dry_run.refused else [UNEXPECTED.about(extra.role, path)]
    for item in doomed:
        if item.always_listed and str(item.path) not in listed:
            plan.blockers.append(NOT_LISTED.about(item.role, item.path))
        elif item.layer is Layer.WORKSPACE and not owners([str(item.path)], listed):
            plan.remarks.append(UNLISTED.about(item.role, item.path))
    if strange := dry_run.not_understood:
        plan.blockers.append(NOT_UNDERSTOOD.listing(strange))


def _paths_of(install: Install, layer: Layer) -> list[Path]:
    if layer is Layer.WORKSPACE:
        linked = [p for w in install.workspaces for p in (w / "memory", *memory_files(w)) if p.is_symlink()]
        # The config may have lost an agent, or this release may look elsewhere. Its memory is kept all the same.
        unnamed = [folder for folder in sorted(install.state.glob("workspace*")) if memory_files(folder)]
        return [*install.workspaces, *linked, *unnamed]
    return config_layer(install) if layer is Layer.CONFIG else [install.credentials]


def _futility(install: Install, plan: Preview, failed: Layer | None) -> list[Reason]:
    targets = plan.targets
    for agent in install.agents if targets[0].restored and targets[0].layer is Layer.STATE else ():
        if install.state.resolve().is_relative_to(os.path.realpath(agent.workspace)):
            return [HOLDS_STATE.about(agent.workspace_role, agent.workspace)]
    own = [target for target in targets if target.layer is failed and not is_marker(target.role)]
    if own and all(target.effect == "unlink" for target in own):
        return [ONLY_A_LINK.about(own[0].role, own[0].path)]
    if all(target.restored or not os.path.lexists(target.path) for target in targets):
        return [NOTHING_TO_GAIN]
    return []
