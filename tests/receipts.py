"""Builds the receipts of an incident in any state, without running one."""

import os
from datetime import UTC, datetime, timedelta

from runbook_lib.gate.reasons import FindingReceipt, ReasonReceipt
from runbook_lib.gate.rules import CHECKS
from runbook_lib.gate.vocabulary import ACTIONS, STAGES, Layer, State
from runbook_lib.incident import receipts as r
from runbook_lib.incident.record import Record
from runbook_lib.incident.store import Store
from runbook_lib.openclaw.install import selector_of

OPENED = datetime(2026, 10, 5, 9, 30, tzinfo=UTC)
NOW = OPENED + timedelta(minutes=20)  # after every step, and before an approval expires
DIGEST = "5f0c1b7e9a24" * 5 + "d3e8"

# The last stage that ran, and the action, for each state.
_COURSE = {
    State.NO_INCIDENT: (1, None),
    State.UNCERTAIN: (1, None),
    State.OVER_SCOPED: (1, "full"),
    State.DRY_RUN_REQUIRED: (1, "full"),
    State.RESET_PLAN_BLOCKED: (2, "full"),
    State.BACKUP_UNVERIFIED: (3, "full"),
    State.WORKSPACE_UNPROTECTED: (3, "full"),
    State.APPROVAL_REQUIRED: (3, "full"),
    State.READY_TO_RESET: (4, "full"),
    State.READY_TO_REPAIR: (4, "reindex"),
    State.MEMORY_UNVERIFIED: (6, "full"),
    State.VERIFIED_RESET: (6, "full"),
    State.VERIFIED_REPAIR: (6, "reindex"),
}
_SECONDS = ((0, 6), (6, 10), (10, 18), (18, 19), (259, 273), (273, 300))  # approval takes four minutes
_FAULTS = {
    Layer.STATE: ("database_damaged", "A database fails SQLite's integrity check."),
    Layer.INDEX: ("index_stale", "The index lacks memory files that are on disk."),
}


def receipts_in(state, *, action=None, opened=OPENED, agents=2, **fields):
    """Receipts that the gate puts in `state` twenty minutes after `opened`. `fields` replace those of `Receipts`."""
    state = State(state)
    stages, usual = _COURSE[state]
    action = action or usual
    layer = ACTIONS[action].permitted_by[0] if action else None
    layer = {State.NO_INCIDENT: Layer.NONE, State.OVER_SCOPED: Layer.INDEX}.get(state, layer)

    def at(seconds):
        return opened + timedelta(seconds=seconds)

    plan = _plan(state, action, layer, at) if stages > 1 else None
    sections = {
        "diagnosis": lambda: _diagnosis(layer, action, agents, at),
        "plan": lambda: plan,
        "backup": lambda: _backup(state, plan, at),
        "approval": lambda: r.ApprovalReceipt(
            decision="approved",
            by="operator",
            at=at(255),
            plan_digest=DIGEST,
            expires_at=at(3855),
            spent_at=at(260) if stages > 4 else None,
        ),
        "execution": lambda: r.ExecutionReceipt(
            started_at=at(260),
            finished_at=at(272),
            journal=(r.Step(name="act", started_at=at(261), finished_at=at(272)),),
            removed_files={target.role: target.files for target in plan.targets if target.effect == "delete"},
        ),
        "verification": lambda: _verification(state, agents, at),
    }
    whole = {
        "incident": f"inc-{opened:%Y%m%d-%H%M%S}-7c1e",
        "install": "3fa91c20",
        "drill": False,
        "opened_at": opened,
        "timeline": [
            r.Step(name=name, started_at=at(start), finished_at=at(end))
            for name, (start, end) in zip(STAGES[:stages], _SECONDS, strict=False)
        ],
        **{name: build() for name, build in list(sections.items())[:stages]},
    }
    return r.Receipts(**whole | fields)


def changed(receipts, section, **fields):
    """A copy in which one section has other values."""
    return receipts.model_copy(update={section: getattr(receipts, section).model_copy(update=fields)})


def undone(receipts, *, finished=True):
    start = receipts.opened_at + timedelta(minutes=12)
    end = start + timedelta(seconds=3) if finished else None
    undo = r.UndoReceipt(direction="undo", started_at=start, finished_at=end, put_back=412, taken_away=9, left_alone=1)
    return receipts.model_copy(update={"undos": (*receipts.undos, undo), "verification": None})


def interrupted(receipts):
    """As if the process had been killed in the middle of the action."""
    journal = (receipts.execution.journal[0].model_copy(update={"finished_at": None}),)
    timeline = (*receipts.timeline[:4], receipts.timeline[4].model_copy(update={"finished_at": None}))
    partial = changed(receipts, "execution", finished_at=None, journal=journal, removed_files={})
    return partial.model_copy(update={"verification": None, "timeline": timeline})


def every_kind():
    """One incident in each state, and those that a state alone does not tell apart."""
    reset = receipts_in(State.VERIFIED_RESET)
    return {state.value: receipts_in(state) for state in State} | {
        "undiagnosed": receipts_in(State.UNCERTAIN, diagnosis=None, timeline=()),
        "interrupted": interrupted(reset),
        "undone": undone(reset),
        "half_undone": undone(reset, finished=False),
        "rejected": changed(receipts_in(State.READY_TO_RESET), "approval", decision="rejected"),
        "closed": receipts_in(State.MEMORY_UNVERIFIED, closed_at=NOW),
        "asserted": changed(
            receipts_in(State.VERIFIED_REPAIR, action="new_session", drill=True),
            "diagnosis",
            basis="asserted",
            symptom="drifted",
            findings=(),
            version="2027.1.1",
            version_tested=False,
        ),
    }


def stored(receipts, reports):
    """An incident under RUNBOOK_HOME with these receipts. Its private paths all start with /private-marker."""
    data = receipts.model_dump()
    saved = {"archive": "/private-marker/snapshot.tar.gz"}
    if data["diagnosis"]:
        data["diagnosis"]["opening_snapshot"] |= saved
        data["diagnosis"]["config_digest"] = DIGEST
    for target in data["plan"]["targets"] if data["plan"] else ():
        target["path"] = "/private-marker/target"
    if data["backup"]:
        data["backup"]["snapshot"] |= saved
    if data["approval"]:
        data["approval"]["nonce"] = "0"
    if data["execution"]:
        data["execution"]["memory"] = ()
    for undo in data["undos"]:
        undo["before"] = data["backup"]["snapshot"]
    folder = str(reports / receipts.incident)
    private = {"state_folder": "/private-marker", "working_folder": "/private-marker"}
    Store.create(Record(**data, **private, request={}, selector=selector_of(os.environ), reports_folder=folder))
    return Store(receipts.incident)


def _diagnosis(layer, action, agents, at):
    findings = []
    if layer not in (None, Layer.NONE):
        code, text = _FAULTS.get(layer, (f"{layer}_fault", f"The {layer} layer has a fault."))
        fields = {"layer": layer, "severity": "fault", "certain": True, "action": action}
        findings.append(FindingReceipt(code=code, text=text, subject="<agent 1>", **fields))
    return r.DiagnosisReceipt(
        version="2026.9.6",
        version_tested=True,
        agents=agents,
        gateway_running=False,
        config_accepted=True,
        opening_snapshot=r.SnapshotReceipt(taken_at=at(1), files=38, bytes=2_400_000),
        findings=findings,
        symptom=None,
        layer=layer,
        action=action,
        basis="observed",
    )


def _plan(state, action, layer, at):
    fields = {"targets": [r.TargetReceipt(role="<target>", layer=layer, effect="modify", files=1, bytes=1_200_000)]}
    if action == "full":
        fields = {
            "targets": [
                r.TargetReceipt(role="<state>", layer=Layer.STATE, effect="delete", files=340, bytes=48_000_000),
                r.TargetReceipt(
                    role="<workspace 1>", layer=Layer.WORKSPACE, effect="delete", restored=True, files=72, bytes=910_000
                ),
            ],
            "keep": (Layer.WORKSPACE, Layer.CONFIG),
            "losses": [ReasonReceipt(code="chats_lost", text="Chat history is deleted.", amount=14, unit="chats")],
        }
    if state is State.RESET_PLAN_BLOCKED:
        words = {"text": "OpenClaw refuses to delete a target.", "next": "Choose a narrower action."}
        fields["blockers"] = [ReasonReceipt(code="target_refused", subject="<workspace 1>", **words)]
    return r.PlanReceipt(digest=DIGEST, made_at=at(9), gateway="not_running", **fields)


def _backup(state, plan, at):
    coverage = [r.Coverage(layer=t.layer, files=t.files, bytes=t.bytes, in_snapshot=t.files) for t in plan.targets]
    return r.BackupReceipt(
        plan_digest=DIGEST,
        snapshot=r.SnapshotReceipt(
            taken_at=at(12), files=sum(row.files for row in coverage), bytes=sum(row.bytes for row in coverage)
        ),
        checklist=dict.fromkeys(r.CHECKLIST, True) | {"read_back": state is not State.BACKUP_UNVERIFIED},
        covers_workspace=state is not State.WORKSPACE_UNPROTECTED,
        coverage=coverage,
    )


def _verification(state, agents, at):
    checks = [r.CheckReceipt(check=CHECKS[0], subject="<install>", result="passed")]
    checks += [
        r.CheckReceipt(check=check, subject=f"<agent {number}>", result="passed")
        for check in CHECKS[1:]
        for number in range(1, agents + 1)
    ]
    if state is State.MEMORY_UNVERIFIED:
        reason = ReasonReceipt(code="task_failed", text="The agent did not write the token.", next="Verify again.")
        checks[-1] = checks[-1].model_copy(update={"result": "failed", "reason": reason})
    return r.VerificationReceipt(at=at(300), through="local", agents=agents, checks=checks)
