"""OpenClaw takes seconds to start before it deletes. What another program writes meanwhile is in no snapshot."""

import filecmp
import os
import shutil
import stat
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from runbook_lib import snapshot
from runbook_lib.files import own_like, write_atomically
from runbook_lib.gate.reasons import reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.case import Case
from runbook_lib.incident.inventory import fingerprint
from runbook_lib.paths import owners

NOT_BACK = reason(
    "written_during_reset",
    "Another program wrote files after the last snapshot, and they are not back in their place.",
    "Copy what could be saved from `incidents/{id}/staged/late/` in RUNBOOK_HOME.",
    unit="files",
)
_PAUSE_SECONDS = 0.02


class LateWrites:
    """Saves such files from the kept layers and the workspaces. Until they are back, they count as a deviation."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._folder = str(case.staged / "late")

    @contextmanager
    def saving(self) -> Iterator[None]:
        shutil.rmtree(self._folder, ignore_errors=True)  # an earlier try's, which the snapshot now holds
        self._note([])
        plan, over = self._case.plan, threading.Event()
        roots = [*plan.restore, *(target.path for target in plan.targets if target.layer is Layer.WORKSPACE)]
        with ExitStack() as held, ThreadPoolExecutor(1) as background:
            watch = background.submit(self._watch, {root: _hold(root, held) for root in set(roots)}, over)
            try:
                yield
            finally:
                over.set()
        watch.result()

    def saved(self) -> list[str]:
        """Those that belong to a kept layer."""
        copies = (entry.path for entry in snapshot.walk([self._folder], []) if entry.kind == "file")
        return list(owners((copy.removeprefix(self._folder) for copy in copies), self._case.plan.restore))

    def put_back(self) -> None:
        """Nothing is overwritten. Memory is then expected to be as it was last written."""
        back = {path for path in self.saved() if _copy_to_free_name(self._folder + path, path)}
        if not back:
            return
        memories = []
        for memory in self._case.execution.memory:
            paths = {name: os.path.realpath(Path(memory.workspace, name)) for name in memory.files}
            newer = {name: fingerprint(Path(path).read_bytes()) for name, path in paths.items() if path in back}
            memories.append(memory.model_copy(update={"files": memory.files | newer}))
        self._case.update_execution(memory=tuple(memories))
        noted = [one.detail for one in self._case.execution.deviations if one.code == NOT_BACK.code]
        lines_back = {line for path in back for line in path.split("\n")}
        self._note([line for detail in noted for line in detail.split("\n") if line not in lines_back])

    def _watch(self, roots: dict[str, int | None], over: threading.Event) -> None:
        known = self._case.snapshot.entries
        late: dict[str, snapshot.Entry] = {}
        while not over.wait(_PAUSE_SECONDS):
            noted = len(late)
            roots = {root: held for root, held in roots.items() if _still_stands(root, held)}
            for root, held in roots.items():
                for now in snapshot.walk([root], []):
                    was = late.get(now.path) or known.get(now.path)
                    unchanged = was and (was.size, was.mtime_ns) == (now.size, now.mtime_ns)
                    if now.kind == "file" and not unchanged and _still_stands(root, held):
                        late[now.path] = now
                        self._save(now.path)
            if len(late) > noted:
                self._note(list(late))

    def _save(self, path: str) -> None:
        with suppress(OSError):  # it stays a deviation
            self._case.staged.mkdir(mode=0o700, exist_ok=True)
            (copy := Path(self._folder + path)).parent.mkdir(parents=True, exist_ok=True)
            _copy(path, copy)

    def _note(self, paths: list[str]) -> None:
        deviations = self._case.execution.deviations
        others = [one for one in deviations if one.code != NOT_BACK.code]
        if paths or len(others) < len(deviations):
            self._case.update_execution(deviations=(*others, *([NOT_BACK.listing(paths)] if paths else ())))


def _hold(folder: str, held: ExitStack) -> int | None:
    """While a folder is open, no new one can have its inode."""
    with suppress(OSError):
        held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW))
        return descriptor
    return None


def _still_stands(root: str, held: int | None) -> bool:
    """What is written after the deletion is in no danger, and may be a template rather than memory."""
    with suppress(OSError):
        return os.path.samestat(os.lstat(root), os.lstat(root) if held is None else os.fstat(held))
    return False


def _copy_to_free_name(source: str, path: str) -> bool:
    if not os.path.lexists(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        _copy(source, Path(path))
    return os.path.isfile(path) and filecmp.cmp(source, path, shallow=False)


def _copy(source: str, to: Path) -> None:
    with open(source, "rb") as file:
        status = os.fstat(file.fileno())
        write_atomically(to, file, mode=stat.S_IMODE(status.st_mode))
    os.utime(to, ns=(status.st_atime_ns, status.st_mtime_ns))
    own_like(to, status)
