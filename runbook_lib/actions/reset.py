"""Plans one of OpenClaw's three resets: our own targets beside the dry run's, what is kept, and what is lost."""

import os
from pathlib import Path

from runbook_lib.actions.proposal import Proposal, Situation, last_copies, onboarding, trust_regained
from runbook_lib.actions.reach import known_failures, overreach
from runbook_lib.actions.resetting import Aside, Reset
from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.gate.vocabulary import KEEPABLE, Layer
from runbook_lib.incident.record import Target
from runbook_lib.openclaw.chats import chat_store, sessions_of
from runbook_lib.openclaw.config import copies_of
from runbook_lib.openclaw.databases import holdings
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import memory_files
from runbook_lib.openclaw.reset import (
    Doomed,
    DryRun,
    config_layer,
    doomed_paths,
    emptied_behind_link,
    retired_files,
    run_dry_run,
)
from runbook_lib.paths import anchor, outermost, owners, route, within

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
    "Everything that this reset removes is absent or would be kept, so it cannot fix anything.",
    "Use the layer's repair, or name fewer layers with --keep.",
)
HOLDS_STATE = reason(
    "workspace_holds_state",
    "The state folder is this workspace, or lies in it. Keeping the workspace would keep the old state too.",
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
CHATS_GO = reason("chats_lost", "The chat history goes.", unit="chats")
KEYS_GO = reason("stored_keys_lost", "API keys stored in this database go, and must be entered again.", unit="keys")
UNREADABLE_GOES = reason("unreadable_database_lost", "This damaged database goes, with any chats or keys in it.")
_LAYER_GOES = {
    Layer.STATE: reason(
        "state_lost", "The rest of the state goes: scheduled jobs, paired devices, plugins, media, logs."
    ),
    Layer.CONFIG: reason("config_lost", "The config goes, with its gateway token and any keys written in it."),
    Layer.CREDENTIALS: reason("credentials_lost", "The credentials go, so channels must be linked again."),
    Layer.WORKSPACE: reason("memory_lost", "This workspace goes, and the agent's durable memory with it."),
}
CHATS_STAY = reason(
    "chats_survive",
    "This agent's chats lie where this scope does not reach. They are not reset.",
    "To clear a chat, use `runbook run --symptom drifted`.",
    unit="chats",
)
KEYS_STAY = reason("stored_keys_survive", "API keys stored in this database stay.", unit="keys")
COPIES_STAY = reason("config_copies_survive", "Earlier copies of the config stay, with any keys in them.", unit="files")
BEHIND_LINK = reason("link_target_survives", "Only a link is removed. What it points at stays as it is.")
AGENT_FOLDER_STAYS = reason("agent_folder_survives", "This agent's folder lies outside the state folder, and stays.")


def propose(situation: Situation) -> Proposal:
    install, scope, asked = situation.install, situation.action, situation.request.keep
    keep = [layer for layer in KEEPABLE if (layer != situation.layer if asked is None else layer in asked)]
    plan = Proposal(keep=keep)
    output, dry_run = run_dry_run(install, scope)
    doomed = doomed_paths(install, scope)
    targets = _targets(install, doomed)
    failures = known_failures(install, scope, accepted=situation.config_accepted)
    if not output.code and not failures:  # where the two are known to differ, the cause is the reason
        targets += _compare(plan, doomed, dry_run)

    # A link on the way to a kept layer is kept as a link, so the layers are told apart by real paths.
    wanted = [step for layer in keep for path in _paths_of(install, layer) for step in route(path)]
    kept = [path for path in owners(wanted, [target.path for target in targets]) if os.path.lexists(path)]
    inside_kept = owners([target.path for target in targets], kept)
    targets = [target.model_copy(update={"restored": target.path in inside_kept}) for target in targets]
    markers = [anchor(item.path) for item in doomed if item.is_marker]
    reset = Reset(scope=scope, doomed=targets, aside=_aside(targets, kept, situation.incident), optional=markers)
    plan.operations.append(reset)
    plan.protect = [step for path in config_layer(install) for step in route(path)]
    if not situation.version_tested:
        plan.protect += install.roots  # its real run may reach further than its dry run admits

    refused = {anchor(path) for path in dry_run.refused}
    plan.overreach += overreach(install, [target for target in targets if target.path not in refused])
    refusals = [REFUSED.about(target.role, target.path) for target in targets if target.path in refused]
    plan.blockers = [*failures, *refusals, *plan.blockers]
    if output.code:
        plan.blockers.append(DRY_RUN_FAILED.about(detail=output.complaint))
    plan.blockers += _futility(install, reset, situation.layer)
    plan.losses = [*_losses(install, reset), *last_copies(install, situation.request)]
    plan.survivors = _survivors(install, reset)
    if dry_run.stops_gateway:
        plan.remarks.append(STOPS_SERVICE)
    if Layer.CONFIG not in keep or install.config.problem == "missing":
        plan.remarks.append(onboarding(install))
    elif dry_run.suggests_onboarding:
        plan.remarks.append(IGNORE_ONBOARDING)
    return plan


def _targets(install: Install, doomed: list[Doomed]) -> list[Target]:
    targets: dict[str, Target] = {}
    for item in doomed:
        real = anchor(item.path)
        if owners(route(item.path.parent)[:-1], targets) and not owners([real], targets):
            continue  # it lies behind a link that goes first
        is_link = os.path.islink(real)
        target = Target(role=item.role, layer=item.layer, path=real, effect="unlink" if is_link else "delete")
        targets.setdefault(real, target)
        if is_link and (behind := emptied_behind_link(install, item.path)):
            targets[behind] = Target(role="<state behind its link>", layer=item.layer, path=behind, effect="delete")
    return list(targets.values())


def _compare(plan: Proposal, doomed: list[Doomed], dry_run: DryRun) -> list[Target]:
    """Adds to the plan's reasons, and returns the targets that only the dry run knows."""
    listed = dict.fromkeys([*dry_run.removes, *dry_run.refused])
    ours, unexpected = [str(item.path) for item in doomed], []
    for number, path in enumerate((path for path in listed if not owners([path], ours)), 1):
        role = f"<unexpected {number}>"
        unexpected.append(Target(role=role, layer=Layer.STATE, path=anchor(path), effect="delete"))
        if path not in dry_run.refused:
            plan.overreach.append(UNEXPECTED.about(role, path))
    for item in doomed:
        if item.always_listed and str(item.path) not in listed:
            plan.blockers.append(NOT_LISTED.about(item.role, item.path))
        elif item.layer is Layer.WORKSPACE and not owners([str(item.path)], listed):
            plan.remarks.append(UNLISTED.about(item.role, item.path))
    if strange := dry_run.not_understood:
        plan.blockers.append(NOT_UNDERSTOOD.listing(strange))
    return unexpected


def _paths_of(install: Install, layer: Layer) -> list[Path]:
    if layer is Layer.WORKSPACE:
        linked = [p for w in install.workspaces for p in (w / "memory", *memory_files(w)) if p.is_symlink()]
        # The config may have lost an agent, or this release may look elsewhere. Its memory is kept all the same.
        unnamed = [folder for folder in sorted(install.state.glob("workspace*")) if memory_files(folder)]
        return [*install.workspaces, *linked, *unnamed]
    return config_layer(install) if layer is Layer.CONFIG else [install.credentials]


def _aside(targets: list[Target], kept: list[str], incident: str) -> list[Aside]:
    """What moves out of the reset's way. That includes whatever OpenClaw would reach through a kept folder's link."""
    reached = [target.path for target in targets if target.restored]
    reached += [path for folder in kept for path in retired_files(folder)]
    staying = {*outermost(kept), *filter(os.path.lexists, reached)}
    states = [target.path for target in targets if target.layer is Layer.STATE and not target.restored]
    dropped = {
        target.path
        for target in targets
        if target.layer is Layer.WORKSPACE and target.effect == "delete" and not target.restored
        if os.path.isdir(target.path) and not any(within(state, target.path) for state in states)
    }
    tops = owners(staying | dropped, outermost(target.path for target in targets))
    aside = []
    for number, path in enumerate(sorted(tops, reverse=True), 1):
        place = os.path.join(os.path.dirname(tops[path]), f"runbook-kept-{incident}", f"{number}-{Path(path).name}")
        aside.append(Aside(path=path, place=place, kept=path in staying))
    return aside


def _futility(install: Install, reset: Reset, failed: Layer) -> list[Reason]:
    targets = reset.doomed
    for agent in install.agents if targets[0].restored and targets[0].layer is Layer.STATE else ():
        if install.state.resolve().is_relative_to(os.path.realpath(agent.workspace)):
            return [HOLDS_STATE.about(agent.workspace_role, agent.workspace)]
    own = [target for target in targets if target.layer is failed and target.path not in reset.optional]
    if own and all(target.effect == "unlink" for target in own):
        return [ONLY_A_LINK.about(own[0].role, own[0].path)]
    if all(target.restored or not os.path.lexists(target.path) for target in targets):
        return [NOTHING_TO_GAIN]
    return []


def _losses(install: Install, reset: Reset) -> list[Reason]:
    gone = [t for t in reset.doomed if not t.restored and os.path.exists(t.path) and t.path not in reset.optional]
    found = [_LAYER_GOES[target.layer].about(target.role) for target in gone if target.layer in _LAYER_GOES]
    for agent in install.agents:
        if _goes(chat_store(install, agent), reset) and (chats := sessions_of(install, agent)):
            found.append(CHATS_GO.about(agent.role, amount=len(chats)))
    for database, role in install.databases.items():
        if not database.exists() or not _goes(database, reset):
            continue
        if not (held := holdings(database)):
            found.append(UNREADABLE_GOES.about(role))
        elif held.keys:
            found.append(KEYS_GO.about(role, amount=held.keys))
    if _goes(install.database, reset) and Layer.WORKSPACE not in (target.layer for target in gone):
        found += trust_regained(install)
    return found


def _survivors(install: Install, reset: Reset) -> list[Reason]:
    links = [t for t in reset.doomed if t.effect == "unlink" and not _is_target(Path(t.path), reset)]
    found = [BEHIND_LINK.about(target.role, os.path.realpath(target.path)) for target in links]
    if copies := [copy for copy in copies_of(install.config.path) if not _goes(copy, reset)]:
        found.append(COPIES_STAY.about(amount=len(copies)))
    if reset.scope == "config":
        return found
    for agent in install.agents:
        if reset.scope == "full" and agent.directory.exists() and not _is_target(agent.directory, reset):
            found.append(AGENT_FOLDER_STAYS.about(agent.role, agent.directory))
        if not _goes(chat_store(install, agent), reset) and (chats := sessions_of(install, agent)):
            found.append(CHATS_STAY.about(agent.role, amount=len(chats)))
    for database, role in install.databases.items():
        if not _goes(database, reset) and (held := holdings(database)) and held.keys:
            found.append(KEYS_STAY.about(role, amount=held.keys))
    return found


def _is_target(path: Path, reset: Reset) -> bool:
    return bool(owners([os.path.realpath(path)], [target.path for target in reset.doomed]))


def _goes(path: Path, reset: Reset) -> bool:
    kept = [aside.path for aside in reset.aside if aside.kept]
    return _is_target(path, reset) and not owners([os.path.realpath(path)], kept)
