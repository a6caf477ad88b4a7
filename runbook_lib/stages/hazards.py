"""What blocks any action: targets that we ourselves stand on, and targets that cannot be removed."""

import os
import shutil
import sys
from pathlib import Path

import psutil

from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.incident.case import Case
from runbook_lib.incident.record import Target
from runbook_lib.paths import owners
from runbook_lib.places import runbook_home
from runbook_lib.snapshot import Tree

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
    "A file system is mounted here. The action would empty it and then fail to remove it.",
    "Use a repair, or unmount it, then `runbook resume {id}`.",
    unit="mounts",
)


def hazards(case: Case, targets: list[Target], tree: Tree) -> list[Reason]:
    roles = {target.path: target.role for target in targets}
    program = case.openclaw.host.program
    needed = {
        HOLDS_CWD: [Path.cwd()],
        HOLDS_RUNBOOK: [Path(sys.executable), Path(sys.prefix), Path(__file__)],
        HOLDS_RECORDS: [runbook_home(), case.reports],
        HOLDS_OPENCLAW: [program, program.parent, Path(shutil.which("node") or program)],
    }
    found = [
        problem.about(roles[target], target)
        for problem, paths in needed.items()
        for target in set(owners(map(os.path.realpath, paths), roles).values())
    ]
    removed = list(owners(tree.entries, [t.path for t in targets if t.effect in ("delete", "unlink", "overwrite")]))
    parents = sorted({os.path.dirname(path) for path in removed})
    if stuck := [folder for folder in parents if not os.access(folder, os.W_OK | os.X_OK)]:
        found.append(READ_ONLY.listing(stuck))
    if mounts := sorted({part.mountpoint for part in psutil.disk_partitions(all=True)}.intersection(removed)):
        found.append(MOUNTED.listing(mounts))
    return found
