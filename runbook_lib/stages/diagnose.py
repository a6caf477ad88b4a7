"""01: copy first, read the files, and only then ask OpenClaw."""

import os
from typing import NamedTuple

from runbook_lib.diagnosis import diagnose
from runbook_lib.diagnosis.reach import provider_findings
from runbook_lib.gate.choice import choose, heeding
from runbook_lib.gate.reasons import Finding
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.case import Case
from runbook_lib.incident.digest import config_digest
from runbook_lib.incident.record import Diagnosis, SavedSnapshot
from runbook_lib.openclaw.gateway import gateway_runs
from runbook_lib.openclaw.install import locate
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.openclaw.snapshot_paths import rewritable_paths
from runbook_lib.progress import progress_bar
from runbook_lib.stages.traces import noting_migration

# With a fault here, OpenClaw cannot reach its embedding provider, or should not be let near the index.
_BEFORE_THE_PROVIDER = (Layer.WORKSPACE, Layer.CONFIG, Layer.STATE)


class Opening(NamedTuple):
    """Proof that the opening snapshot exists. Nothing may ask OpenClaw without it."""

    snapshot: SavedSnapshot

    def __repr__(self) -> str:
        return f"Opening snapshot: {self.snapshot.files:,} files, read back and matched by hash."


def copy_first(case: Case) -> Opening:
    if diagnosis := case.read().diagnosis:
        return Opening(diagnosis.opening_snapshot)
    return Opening(case.take_snapshot(rewritable_paths(case.install), "opening", live=True, skip_unreadable=True))


def name_the_layer(case: Case, opening: Opening) -> None:
    """An incident is diagnosed once: its later receipts rest on this one."""
    if case.read().diagnosis:
        return
    request, openclaw = case.request, case.openclaw
    version = openclaw.version()
    install = locate(os.environ, request.profile, version)
    digest = config_digest(install)

    def findings_given(accepted: bool | None, complaint: str = "") -> list[Finding]:
        return diagnose(
            install,
            agent=request.agent,
            fact=request.fact,
            wrong_fact=request.wrong_fact,
            removed_on_purpose=request.removed_on_purpose,
            config_accepted=accepted,
            config_complaint=complaint,
        ).findings

    # The files come first, because asking OpenClaw can change the evidence.
    findings = findings_given(True)
    openclaw = install.on(openclaw.host)
    with progress_bar("Asking OpenClaw"), noting_migration(case):
        accepted, complaint = openclaw.validate()
        if not accepted:
            findings = findings_given(accepted, complaint)
        elif not any(finding.severity == "fault" and finding.layer in _BEFORE_THE_PROVIDER for finding in findings):
            findings += provider_findings(openclaw)
    choice = choose(findings, symptom=request.symptom, layer=request.layer, action=request.action)
    choice = heeding(choice, [name for name, value in request if value])
    diagnosis = Diagnosis(
        version=version,
        version_tested=version in TESTED,
        agents=len(install.agents),
        agent_ids=tuple(agent.id for agent in install.agents),
        gateway_running=gateway_runs(install),
        config_accepted=accepted,
        config_digest=digest,
        opening_snapshot=opening.snapshot,
        findings=tuple(findings),
        symptom=request.symptom,
        **choice._asdict(),
    )
    case.write(diagnosis=diagnosis)
