"""The faults that remain after the checks."""

from runbook_lib.actions import operations_of
from runbook_lib.actions.operations import Job
from runbook_lib.actions.proposal import LAST_COPIES_GO
from runbook_lib.diagnosis import diagnose, fact_failures
from runbook_lib.gate.reasons import Finding, Reason
from runbook_lib.incident.case import Case
from runbook_lib.openclaw.install import Install
from runbook_lib.stages.verification_notes import OTHER_FAULTS, SERVICE_DOWN


def what_remains(case: Case, install: Install) -> tuple[list[Reason], list[Reason]]:
    """Reasons that fail the outcome, and remarks that do not."""
    record = case.read()
    request, layer = record.request, record.diagnosed.layer
    if install.config.problem:
        return [], []  # the first check has failed, and everything else would only echo it
    findings = diagnose(install, removed_on_purpose=request.removed_on_purpose, config_accepted=True).findings
    faults = [finding for finding in findings if finding.severity == "fault"]
    opening = {finding.code for finding in record.diagnosed.findings if finding.layer is layer}
    known = {finding.code for finding in record.diagnosed.findings} - opening
    # A fault that the action brought about counts against it as much as one that it left.
    unmended = [fault for fault in faults if fault.code in opening or (_is_serious(fault) and fault.code not in known)]
    unmended += fact_failures(install, agent=request.agent, fact=request.fact, wrong_fact=request.wrong_fact)
    failures = [Reason.model_validate(finding.model_dump(), extra="ignore") for finding in unmended]
    failures += [why for operation in operations_of(record.plan) for why in operation.unmet(Job(case, record, install))]
    if case.read().service_stopped:
        failures.append(SERVICE_DOWN)
    others = [fault for fault in faults if fault not in unmended]
    # Our own indexing has erased the evidence for these, so no later check would find them.
    unrestored = [loss for loss in record.planned.losses if loss.code == LAST_COPIES_GO.code]
    return failures, [*unrestored, *([OTHER_FAULTS.about(amount=len(others))] if others else [])]


def _is_serious(fault: Finding) -> bool:
    """One that only the operator can mend, such as an overlong note, was merely hidden by the fault in hand."""
    return fault.certain and fault.action is not None
