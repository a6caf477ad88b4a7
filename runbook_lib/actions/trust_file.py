"""Has OpenClaw trust a memory file again. That lifts a defence against poisoning, so the plan shows its whole text."""

import os
from pathlib import Path

from runbook_lib.actions.operations import Trust, digest_of
from runbook_lib.actions.proposal import Proposal, Situation, blocked, last_copies
from runbook_lib.gate.reasons import reason
from runbook_lib.openclaw.memory import read_text
from runbook_lib.openclaw.trust import provenance_of

NOTHING_TO_TRUST = reason(
    "nothing_to_trust",
    "OpenClaw trusts these files already, and none has been edited outside the agent.",
    "`runbook check --fact WORDS` says why something does not reach the agent.",
)
UNREADABLE = reason(
    "text_cannot_be_shown",
    "This file cannot be read, so you could not see what you would be trusting.",
    "Make it readable, then `runbook resume {id}`.",
)
READ_IT = reason(
    "defence_lifted",
    "OpenClaw will take every line of this file as your own word. Read it for anything that you did not put there.",
    "If a line is not yours, reject this plan and remove it with `runbook run --wrong-fact WORDS` first.",
)


def propose(situation: Situation) -> Proposal:
    install, request = situation.install, situation.request
    workspaces = [agent.workspace for agent in install.agents if request.agent in (None, agent.id)]
    if request.files:
        wanted = {workspace / name for workspace in workspaces for name in request.files}
    else:
        faulty = {Path(path) for fault in situation.faults for path in fault.paths}
        wanted = faulty or {workspace / name for workspace in workspaces for name in ("MEMORY.md", "USER.md")}
    doubted = [one for one in provenance_of(install) if one.path in wanted and (one.edited_outside or not one.trusted)]
    if not doubted:
        return blocked(NOTHING_TO_TRUST)
    plan = Proposal(losses=last_copies(install, request), protect=[install.database])
    for number, record in enumerate(sorted(doubted, key=lambda one: one.path), 1):
        role = f"<note {number}>"
        if (text := read_text(record.path)) is None:
            plan.blockers.append(UNREADABLE.about(role, record.path))
            continue
        path, shown = os.path.realpath(record.path), digest_of(record.path)
        plan.operations.append(Trust(path=path, role=role, shown=shown, stored=record.stored))
        plan.losses.append(READ_IT.about(role, record.path))
        plan.diff += f"--- {record.path}\n+++ trusted again, whole\n"
        plan.diff += "".join(f"+{line}\n" for line in text.splitlines())
    return plan
