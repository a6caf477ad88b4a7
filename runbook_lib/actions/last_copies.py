"""Text that only the search index still holds. Any indexing drops it, and every verification indexes."""

from collections.abc import Container

from runbook_lib.diagnosis.damage import loss_findings
from runbook_lib.diagnosis.evidence import Memory
from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.incident.case import Case
from runbook_lib.openclaw.install import Install

LAST_COPIES_GO = reason(
    "last_copies_leave_index",
    "The index holds text that these notes have lost, and the checks bring the index up to date.",
    "The opening snapshot keeps that text: `runbook run --layer workspace --file NAME` brings it back later.",
    unit="files",
)


def last_copies(
    case: Case, install: Install | None = None, *, warning: Reason = LAST_COPIES_GO, but: Container[str] = ()
) -> list[Reason]:
    """`warning`, about each workspace with such notes: of the install as it is, or as `install` has it."""
    install, found = install or case.install, []
    for agent in install.agents:
        losses = loss_findings(Memory(install, agent), on_purpose=case.request.removed_on_purpose)
        if paths := [p for loss in losses if loss.action == "repair_memory" for p in loss.paths if p not in but]:
            found.append(warning.listing(paths, agent.workspace_role))
    return found
