"""01: copy first, read the files, and only then ask OpenClaw."""

from dataclasses import replace
from typing import NamedTuple

from runbook_lib.diagnosis import diagnose
from runbook_lib.diagnosis.reach import provider_findings
from runbook_lib.gate.choice import Choice, choose, heeding, implied_action
from runbook_lib.gate.reasons import Finding
from runbook_lib.gate.rules import Rule
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.case import Case
from runbook_lib.incident.record import Diagnosis, SavedSnapshot
from runbook_lib.incident.request import Request
from runbook_lib.openclaw.gateway import gateway_runs
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.mounts import shown
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.openclaw.snapshot_paths import rewritable_paths
from runbook_lib.progress import progress_bar
from runbook_lib.stages.side_effects import recording_migration

# With a fault here, OpenClaw cannot reach its embedding provider, or should not be let near the index.
_BEFORE_THE_PROVIDER = (Layer.WORKSPACE, Layer.CONFIG, Layer.STATE)


class Opening(NamedTuple):
    """Proof that the opening snapshot exists. Nothing may ask OpenClaw without it."""

    snapshot: SavedSnapshot

    def __repr__(self) -> str:
        return f"Opening snapshot: {self.snapshot.files:,} files, read back and matched by hash."


def copy_first(case: Case) -> Opening:
    record = case.read()
    if record.diagnosis:
        return Opening(record.diagnosis.opening_snapshot)
    paths = rewritable_paths(case.resolve(record))
    return Opening(case.take_snapshot(record, paths, "opening", live=True, skip_unreadable=True))


def name_the_layer(case: Case, opening: Opening) -> None:
    """An incident is diagnosed once: its later receipts rest on this one."""
    record = case.read()
    if record.diagnosis:
        return
    request, unasked = record.request, case.resolve(record)
    version = unasked.version()
    install = unasked.on(replace(unasked.host, said_release=version)).reread(version)
    digest = install.config_digest
    # The files come first, because asking OpenClaw can change the evidence.
    findings = findings_for(request, install)
    accepted = None
    if not request.restores:
        with progress_bar("Asking OpenClaw"), recording_migration(case, install):
            accepted, complaint = install.validate()
            if not accepted:
                findings = findings_for(request, install, accepted, complaint)
            elif not any(found.severity == "fault" and found.layer in _BEFORE_THE_PROVIDER for found in findings):
                findings += provider_findings(install)
    diagnosis = Diagnosis(
        version=version,
        version_tested=version in TESTED,
        agents=len(install.agents),
        agent_ids=tuple(agent.id for agent in install.agents),
        workspaces=tuple(shown(agent.workspace) for agent in install.agents),
        gateway_running=gateway_runs(install),
        config_accepted=accepted,
        config_digest=digest,
        opening_snapshot=opening.snapshot,
        findings=tuple(findings),
        symptom=request.symptom,
        **choice_for(request, findings)._asdict(),
    )
    case.write(diagnosis=diagnosis)
    if case.assess().verdict.rule <= Rule.NOT_PERMITTED:  # it ends here
        case.write(request=request.without_secrets())


def findings_for(
    request: Request, install: Install, accepted: bool | None = True, complaint: str = ""
) -> list[Finding]:
    """`accepted` and `complaint` are OpenClaw's verdict on the config."""
    if request.restores and not install.exists:
        return []
    return diagnose(
        install,
        agent=request.agent,
        session=request.session if request.fact else None,
        fact=request.fact,
        wrong_fact=request.wrong_fact,
        backup_dir=request.backup_dir,
        removed_on_purpose=request.removed_on_purpose,
        config_accepted=accepted,
        config_complaint=complaint,
    ).findings


def choice_for(request: Request, findings: list[Finding]) -> Choice:
    choice = choose(findings, symptom=request.symptom, layer=request.layer, action=request.action)
    # Beside a fact, the session says whose trail to follow, whatever the action.
    given = [name for name, value in request if value and not (name == "session" and request.fact)]
    if not (request.action or request.layer or request.symptom) and (action := implied_action(choice, given)):
        choice = choose(findings, action=action)
    return heeding(choice, given)
