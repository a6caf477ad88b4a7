"""OpenClaw's three reset scopes: plan it, run it once, compare the disk with the plan, put back what is kept."""

import os
from collections.abc import Callable

from runbook_lib import snapshot
from runbook_lib.actions.base import Preview, Procedure
from runbook_lib.actions.reset.late_writes import LateWrites
from runbook_lib.actions.reset.preview import preview_reset
from runbook_lib.gate.reasons import reason
from runbook_lib.incident.record import AgentMemory
from runbook_lib.openclaw.reset import is_marker, run_reset
from runbook_lib.paths import anchor, owners
from runbook_lib.progress import progress_bar
from runbook_lib.snapshot.database import SIDECARS

_UNDO = "See what `runbook undo {id}` would put back."
RESET_FAILED = reason("reset_failed", "OpenClaw reported an error while it reset.", _UNDO)
NOT_REMOVED = reason("planned_not_removed", "Files that the plan removes are still there.", _UNDO, unit="files")
UNPLANNED = reason(
    "removed_not_planned",
    "Files outside the plan disappeared during the reset.",
    "Look for them in this incident's snapshots: `runbook snapshot list`.",
    unit="files",
)
NOT_RESTORED = reason(
    "restore_conflict",
    "Other files stood where kept ones belong, and were not overwritten.",
    _UNDO,
    unit="files",
)


class Reset(Procedure):
    def preview(self) -> Preview:
        return preview_reset(self.case)

    def steps(self) -> dict[str, Callable[[], None]]:
        return {"reset": self._reset, "compare_with_plan": self._compare, "restore_kept_layers": self._restore}

    def expected_memory(self) -> tuple[AgentMemory, ...]:
        """A workspace that the approved plan does not keep is expected to be gone."""
        memories = super().expected_memory()
        if self.case.plan.keeps_memory:
            return memories
        return tuple(memory.model_copy(update={"files": {}}) for memory in memories)

    def has_begun(self) -> bool:
        journal = self.case.execution.journal
        return any(step.finished_at for step in journal) or (bool(journal) and self._something_is_gone())

    def _something_is_gone(self) -> bool:
        removed = snapshot.changes(self.case.snapshot, self.case.plan.paths).removed
        return bool(set(removed) - set(self.case.execution.planted))  # an undo takes the canary away

    def _reset(self) -> None:
        case = self.case
        if len(case.execution.journal) > 1 and self._something_is_gone():
            return  # it was cut short, and a reset is never run twice
        watched = self._bystanders()
        with progress_bar("Reset"), LateWrites(case).saving():
            output = run_reset(case.openclaw, case.diagnosis.action or "")
        if output.code:
            self.deviate(RESET_FAILED.about(detail=output.complaint))
        if gone := [path for path in watched if not os.path.lexists(path)]:
            self.deviate(UNPLANNED.listing(gone))

    def _bystanders(self) -> list[str]:
        """The rest of the install, and whatever lies beside a target."""
        targets = self.case.plan.paths
        roots = [root for root in self.case.install.roots if not owners([anchor(root)], targets)]
        parents = {os.path.dirname(path) for path in targets}
        beside = [entry.path for parent in parents if os.access(parent, os.R_OK) for entry in os.scandir(parent)]
        paths = [*snapshot.scan(roots).entries, *beside]
        planned = owners(paths, targets)
        return [path for path in dict.fromkeys(paths) if path not in planned and not path.endswith(SIDECARS)]

    def _compare(self) -> None:
        case = self.case
        roles = {target.path: target.role for target in case.plan.targets}
        removed = dict.fromkeys(roles.values(), 0)
        left: dict[str, list[str]] = {}
        standing = snapshot.scan(roles).entries
        files = [path for path, entry in case.snapshot.entries.items() if entry.kind != "dir"]
        planted = set(case.execution.planted)
        for path, target in owners(files, roles).items():
            if path in standing:
                left.setdefault(roles[target], []).append(path)
            elif path not in planted:
                removed[roles[target]] += 1
        case.update_execution(removed_files=removed)
        # A marker that OpenClaw does not recognise as its own is rightly left alone.
        surprises = {role: paths for role, paths in left.items() if not is_marker(role)}
        self.deviate(*(NOT_REMOVED.listing(ps, role) for role, ps in surprises.items()))

    def _restore(self) -> None:
        case, late = self.case, LateWrites(self.case)
        with progress_bar("Restore") as progress:
            conflicts = snapshot.put_back(case.snapshot, case.plan.restore, exclude=late.saved(), progress=progress)
        late.put_back()
        if conflicts:
            self.deviate(NOT_RESTORED.listing(conflicts))


PROCEDURE = Reset
