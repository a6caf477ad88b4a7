"""Gives notes that OpenClaw skips a name that it reads. Their text does not change, and no file is replaced."""

import os
from pathlib import Path

from runbook_lib.actions.operations import Move
from runbook_lib.actions.proposal import NOT_TEXT, TRUST_FIRST, Proposal, Situation, blocked, last_copies
from runbook_lib.files import bytes_in
from runbook_lib.gate.reasons import reason
from runbook_lib.openclaw.memory import is_oversized, proper_name
from runbook_lib.openclaw.trust import untrusted_files
from runbook_lib.paths import anchor
from runbook_lib.text import utf8_text

NOTHING_MISNAMED = reason(
    "nothing_misnamed", "No note has a name that OpenClaw skips.", "`runbook check` says what else is wrong with them."
)


def propose(situation: Situation) -> Proposal:
    install = situation.install
    untrusted, taken = untrusted_files(install), set[Path]()
    plan = Proposal(losses=last_copies(install, situation.request))
    misnamed = {path: install.agent(fault.agent or "") for fault in situation.faults for path in fault.paths}
    for path, agent in misnamed.items():
        if not (name := proper_name(agent.workspace, os.path.relpath(path, agent.workspace), taken)):
            continue
        taken.add(to := agent.workspace / name)
        role = f"<note {len(taken)}>"
        if Path(path) in untrusted:
            plan.blockers.append(TRUST_FIRST.about(role, path))
        if not is_oversized(path) and utf8_text(bytes_in(Path(path))) is None:  # no name would make it readable
            plan.blockers.append(NOT_TEXT.about(role, path))
        plan.operations.append(Move(path=anchor(path), to=anchor(to), role=role))
        plan.diff += f"--- {path}\n+++ {to}\n"
    return plan if taken else blocked(NOTHING_MISNAMED)
