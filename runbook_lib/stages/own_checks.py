"""The operator's own canary and command cannot be changed after approval, so a typo must show before it."""

import re
import subprocess

from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.incident.inventory import take_inventory
from runbook_lib.incident.record import Record
from runbook_lib.openclaw.install import Install
from runbook_lib.stages.canary import find_own

CANARY_ABSENT = reason(
    "canary_not_in_memory",
    "Your canary is in no agent's memory files, so it could not be found afterwards.",
    "Run again with a phrase that stands on one line of a note, spelt exactly.",
)
COMMAND_UNKNOWN = reason(
    "outcome_check_unusable",
    "The shell cannot parse your outcome check, or cannot find its program.",
    "Run again with a command that works from this folder.",
)


def unusable_checks(record: Record, install: Install) -> list[Reason]:
    is_reset, found = record.action.is_reset, []
    canary, command = record.request.canary, record.request.outcome_check
    # A repair may be what brings the phrase back.
    if is_reset and canary and not any(find_own(memory, canary) for memory in take_inventory(install.agents)):
        found.append(CANARY_ABSENT)
    if command:
        program = re.match(r"\s*([\w./-]+)(\s|$)", command)
        test = '/bin/sh -n -c "$1" && cd "$2" && command -v "$3"'
        arguments = [command, record.working_folder, program[1] if program else "cd"]
        if subprocess.run(["/bin/sh", "-c", test, "sh", *arguments], capture_output=True).returncode:
            found.append(COMMAND_UNKNOWN.about(detail=command))
    return found
