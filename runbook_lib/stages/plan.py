"""02: turn what an action proposes into a plan, with the checks that every action needs."""

import hashlib
import json
import os
import shutil
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from runbook_lib import actions, snapshot
from runbook_lib.actions.operations import Append, Operation, Remove, Write
from runbook_lib.actions.proposal import Proposal, Situation
from runbook_lib.actions.reset import REFUSED
from runbook_lib.actions.resetting import OPEN_FOR_WRITING
from runbook_lib.errors import RunbookError
from runbook_lib.files import write_atomically
from runbook_lib.gate.choice import Choice
from runbook_lib.gate.reasons import Finding, Reason, ReasonReceipt, reason
from runbook_lib.gate.rules import Rule
from runbook_lib.gate.vocabulary import ACTIONS, Layer, permitted_actions
from runbook_lib.incident.case import Case
from runbook_lib.incident.record import Plan, Record, StoredOperation, Target
from runbook_lib.incident.request import Request
from runbook_lib.incident.store import now, readable_records
from runbook_lib.incident.versions import Versions
from runbook_lib.openclaw.archives import known_to_skip, preview_roots
from runbook_lib.openclaw.host import open_for_writing
from runbook_lib.openclaw.install import Install, connect, existing
from runbook_lib.openclaw.memory import is_canary
from runbook_lib.openclaw.trust import provenance_of
from runbook_lib.paths import contains, owners, within
from runbook_lib.places import runbook_home
from runbook_lib.progress import progress_bar
from runbook_lib.stages.diagnose import choice_for, findings_for
from runbook_lib.stages.exclusion import gateway_outlook, overtaken
from runbook_lib.stages.side_effects import recording_migration
from runbook_lib.stages.verify import disclosures, unusable_checks

HOLDS_CWD = reason(
    "target_holds_working_directory",
    "Your working directory lies inside this target. OpenClaw would refuse it and remove the rest.",
    "Change to another folder, then `runbook resume {id}`.",
)
HOLDS_RUNBOOK = reason(
    "target_holds_the_runbook",
    "The runbook, or the Python that runs it, lies inside this target.",
    "Install the runbook elsewhere, then `runbook resume {id}`.",
)
HOLDS_RECORDS = reason(
    "target_holds_records",
    "The runbook's records, snapshots or reports lie inside this target.",
    "Set RUNBOOK_HOME and RUNBOOK_REPORTS to other folders, and open a new incident.",
)
HOLDS_OPENCLAW = reason(
    "target_holds_openclaw",
    "OpenClaw, or the Node that runs it, lies inside this target, so nothing could be verified afterwards.",
    "Use a repair, or install OpenClaw elsewhere and open a new incident.",
)
READ_ONLY = reason(
    "target_not_removable",
    "You may not delete from some folders, so the action would stop part of the way.",
    "Make them writable (chmod u+w, or chown), then `runbook resume {id}`.",
    unit="folders",
)
MOUNTED = reason(
    "target_holds_a_mount",
    "A file system is mounted here. It cannot be moved aside, and the action would empty it and then fail.",
    "Use a repair, or unmount it, then `runbook resume {id}`.",
    unit="mounts",
)
STAYS_TRUSTED = reason(
    "trust_record_updated",
    "OpenClaw's record of these files gets their new hashes. Otherwise it would stop trusting them.",
    unit="files",
)
STAYS_UNTRUSTED = reason("stays_untrusted", "OpenClaw does not trust these files, and that stays so.", unit="files")
NO_PREVIEW = reason("official_backup_fails", "OpenClaw's own backup does not work here. Our snapshot does not need it.")
HOLDS = reason("official_backup_holds", "OpenClaw's own backup would include this.")
OMITS = reason("official_backup_omits", "OpenClaw's own backup would leave this out.")
SKIPS = reason(
    "official_backup_skips",
    "Without saying so, it would skip at least these transcripts, logs, queues or temporary-looking files.",
    unit="files",
)


def make_plan(case: Case) -> None:
    """All the steps of 02_plan."""
    record, install = begin(case)
    plan = find_obstacles(record, install, draft(case, record, install))
    save(case, beside_official_backup(case, record, install, plan))


def begin(case: Case) -> tuple[Record, Install]:
    case.require_past(Rule.NOT_PERMITTED)
    record = case.read()
    return record, case.resolve(record)


def draft(case: Case, record: Record, install: Install) -> Plan:
    """What the action would do, and to which files. Once it has started, the plan stays as it was."""
    if record.execution:
        return record.planned
    with progress_bar("Dry run"):
        return _draft(case, record, install)


def find_obstacles(record: Record, install: Install, plan: Plan) -> Plan:
    """The plan with its targets counted, and with whatever would stop any action."""
    return record.planned if record.execution else _with_obstacles(record, install, plan)


def beside_official_backup(case: Case, record: Record, install: Install, plan: Plan) -> Plan:
    """For a reset, the plan with what OpenClaw's own backup would hold and miss."""
    if record.execution or not record.action.is_reset:
        return plan
    try:
        with recording_migration(case, install):
            roots = preview_roots(install)
    except RunbookError:
        roots = None
    if roots is None:
        return plan.but(official_preview=(NO_PREVIEW,))
    deleted = [target for target in plan.targets if target.files and target.effect == "delete"]
    held = owners([target.path for target in deleted], map(os.path.realpath, roots))
    found = [(HOLDS if target.path in held else OMITS).about(target.role) for target in deleted]
    entries = snapshot.scan(target.path for target in deleted).entries
    if skipped := known_to_skip(install, [path for path, entry in entries.items() if entry.kind == "file"]):
        found.append(SKIPS.listing(skipped))
    return plan.but(official_preview=tuple(found))


def save(case: Case, plan: Plan) -> None:
    with case.lock:
        if not case.read().execution:
            case.write(plan=plan)


def fresh_plan(case: Case, record: Record, install: Install) -> Plan:
    """The plan as it would be made now, for a comparison with the approved one."""
    plan = _with_obstacles(record, install, _draft(case, record, install))
    return plan.but(official_preview=record.planned.official_preview)


class Preview(NamedTuple):
    install: Install
    findings: list[Finding]
    choice: Choice
    proposal: Proposal | None  # None if the request leads to no repair


def preview(request: Request, environ: Mapping[str, str]) -> Preview:
    """What a repair would propose, with no incident.

    OpenClaw is not started on the install, since no snapshot has been taken. So a reset has no proposal.
    """
    install = connect(environ, request.profile, request.openclaw, request.container)
    if not request.restores:
        existing(install)
    findings = findings_for(request, install, accepted=None)
    layer, action, *_ = choice = choice_for(request, findings)
    if not layer or action not in permitted_actions(layer) or ACTIONS[action].is_reset:
        return Preview(install, findings, choice, None)
    situation = Situation("preview", now(), request, layer, action, findings, install, Versions(install, request))
    return Preview(install, findings, choice, actions.propose(situation))


def digest(record: Record, install: Install, plan: Plan) -> str:
    """What an approval is bound to. Sizes, logs and sidecars are no part of it; they change all the time."""
    request = record.request
    bound = {
        "incident": record.incident,
        "install": [os.path.realpath(install.state), str(install.config.path), install.config_digest],
        "action": record.diagnosed.action,
        "targets": [(target.path, target.effect, target.restored) for target in plan.targets],
        "keep": plan.keep,
        "operations": [(operation.kind, operation.approved()) for operation in actions.operations_of(plan)],
        "verification": [request.canary, request.outcome_check, request.fact, request.wrong_fact],
    }
    return hashlib.sha256(json.dumps(bound, sort_keys=True).encode()).hexdigest()


def _draft(case: Case, record: Record, install: Install) -> Plan:
    gateway, in_the_way = gateway_outlook(record, install)
    with recording_migration(case, install):
        proposal = actions.propose(_situation(record, install))
    for name, data in proposal.contents.items():
        case.staged.mkdir(mode=0o700, exist_ok=True)
        write_atomically(case.staged / name, data)
    operations = proposal.operations
    # Where several operations change one path, the last says what becomes of it.
    targets = list({target.path: target for operation in operations for target in operation.targets()}.values())
    plan = Plan(
        digest="",
        made_at=now(),
        gateway=gateway,
        operations=[StoredOperation(kind=one.kind, fields=one.model_dump()) for one in operations],
        steps=_in_words(operations),
        targets=targets,
        agents=None if record.action.is_reset else _agents_touched(install, targets),
        measured=False,
        keep=proposal.keep,
        overreach=proposal.overreach,
        blockers=[*proposal.blockers, *in_the_way],
        losses=proposal.losses,
        survivors=proposal.survivors,
        remarks=[*proposal.remarks, *_trust(install, operations)],
        protect=list(dict.fromkeys(map(str, proposal.protect))),
        diff=proposal.diff,
        checks=tuple(disclosures(record.request)),
    )
    return plan.but(digest=digest(record, install, plan))


def _situation(record: Record, install: Install) -> Situation:
    diagnosis = record.diagnosed
    assert diagnosis.layer and diagnosis.action
    # This incident's own backups are no source, so that making one cannot change its plan.
    own = set(record.archives) - {diagnosis.opening_snapshot.archive}
    return Situation(
        incident=record.incident,
        opened_at=record.opened_at,
        request=record.request,
        layer=diagnosis.layer,
        action=diagnosis.action,
        findings=diagnosis.findings,
        install=install,
        versions=Versions(install, record.request, but=own),
        config_accepted=diagnosis.config_accepted if diagnosis.config_digest == install.config_digest else None,
        version=diagnosis.version,
        version_tested=diagnosis.version_tested,
        earlier=actions.operations_of(record.plan),
    )


def _in_words(operations: list[Operation]) -> list[ReasonReceipt]:
    counts = Counter(type(operation) for operation in operations)
    return [
        ReasonReceipt(code=kind.kind, text=f"{kind.words}.", amount=times if times > 1 else None, unit="times")
        for kind, times in counts.items()
    ]


def _agents_touched(install: Install, targets: list[Target]) -> list[str] | None:
    """None if the plan changes something that all of them share."""
    touched = []
    for target in targets:
        users = [
            agent.id
            for agent in install.agents
            for own in map(os.path.realpath, (agent.workspace, agent.database.parent, agent.sessions))
            if within(target.path, own) or within(own, target.path)
        ]
        if not users or target.layer is Layer.CONFIG:
            return None
        touched += users
    return list(dict.fromkeys(touched))


def _trust(install: Install, operations: list[Operation]) -> list[Reason]:
    written = {os.path.realpath(one.path) for one in operations if isinstance(one, Write | Append)}
    known = [one for one in provenance_of(install) if os.path.realpath(one.path) in written]
    groups = {
        STAYS_TRUSTED: [str(one.path) for one in known if one.trusted],
        STAYS_UNTRUSTED: [str(one.path) for one in known if not one.trusted],
    }
    return [remark.listing(paths) for remark, paths in groups.items() if paths]


def _with_obstacles(record: Record, install: Install, plan: Plan) -> Plan:
    # Such targets may include a whole home, which is not worth the time to count.
    unbounded = bool(plan.overreach) or any(blocker.code == REFUSED.code for blocker in plan.blockers)
    tree = snapshot.scan([] if unbounded else [target.path for target in plan.targets])
    blockers = (
        *overtaken(record, readable_records()),
        *plan.blockers,
        *_holding_what_we_need(record, install, plan),
        *_not_removable(plan, tree),
        *unusable_checks(record, install),
    )
    return plan.but(targets=_counted(plan.targets, tree), measured=not unbounded, blockers=blockers)


def _counted(targets: tuple[Target, ...], tree: snapshot.Tree) -> tuple[Target, ...]:
    """Each file counts once, for the innermost target."""
    sizes: dict[str, list[int]] = {target.path: [] for target in targets}
    for path, owner in owners(tree.entries, sizes).items():
        if (entry := tree.entries[path]).kind != "dir" and not is_canary(path):
            sizes[owner].append(entry.size)
    return tuple(
        target.but(exists=os.path.lexists(target.path), files=len(sizes[target.path]), bytes=sum(sizes[target.path]))
        for target in targets
    )


def _holding_what_we_need(record: Record, install: Install, plan: Plan) -> list[Reason]:
    roles, program = {target.path: target.role for target in plan.targets}, install.host.program
    needed = {
        HOLDS_CWD: [Path.cwd()],
        HOLDS_RUNBOOK: [Path(sys.executable), Path(sys.prefix), Path(__file__)],
        HOLDS_RECORDS: [runbook_home(), Path(record.reports_folder)],
        HOLDS_OPENCLAW: [program, program.parent, Path(shutil.which("node") or program)],
    }
    return [
        problem.about(role, target)
        for problem, paths in needed.items()
        for target, role in roles.items()
        if any(contains(target, path) for path in paths)
    ]


def _not_removable(plan: Plan, tree: snapshot.Tree) -> list[Reason]:
    going = [target.path for target in plan.targets if target.effect in ("delete", "unlink", "overwrite")]
    removed, found = list(owners(tree.entries, going)), []
    parents = sorted({os.path.dirname(path) for path in removed})
    if stuck := [folder for folder in parents if not os.access(folder, os.W_OK | os.X_OK)]:
        found.append(READ_ONLY.listing(stuck))
    mounts = sorted({part.mountpoint for part in psutil.disk_partitions(all=True)}.intersection(removed))
    # A program that holds a replaced file open would go on writing to the old one.
    replaced = [str(one.real) for one in actions.operations_of(plan) if isinstance(one, Write | Remove)]
    if (mounts or replaced) and (in_use := open_for_writing([*mounts, *replaced])):
        found.append(OPEN_FOR_WRITING.listing(in_use))
    if mounts:
        found.append(MOUNTED.listing(mounts))
    return found
