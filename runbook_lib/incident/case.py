"""An incident together with the install that it is about: what every stage and action works on."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from runbook_lib import snapshot
from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.gate.reasons import Reason
from runbook_lib.gate.vocabulary import ACTIONS, Action
from runbook_lib.incident.receipts import Step
from runbook_lib.incident.record import Diagnosis, Execution, Plan, Record, SavedSnapshot
from runbook_lib.incident.request import Request
from runbook_lib.incident.store import Store, install_id, last_rehearsal, new_id, now
from runbook_lib.openclaw.host import Host, find_program, packaged_version
from runbook_lib.openclaw.install import Install, locate, require_install, selector_of
from runbook_lib.paths import within
from runbook_lib.places import runbook_home, snapshot_folder
from runbook_lib.progress import progress_bar
from runbook_lib.snapshot import Snapshot


class Case(Store):
    def __init__(self, incident: str) -> None:
        super().__init__(incident)
        self.held_locks: tuple[int, ...] = ()
        self.stage: Step | None = None  # the entry of the timeline that a notebook began with this object
        self._index: Snapshot | None = None
        recorded, current = self.read().selector, selector_of(os.environ)
        if recorded != current:
            raise UsageError(
                "other_install",
                "This incident belongs to another install than the one that this environment selects.",
                "Use the HOME and OPENCLAW_* variables that it was opened with, or open a new incident.",
                detail="It was opened with " + " ".join(f"{name}={value}" for name, value in recorded.items()),
            )

    @classmethod
    def open(cls, request: Request) -> "Case":
        """Open a new incident. Bad input is refused before anything is written."""
        install = require_install(os.environ, request.profile)
        program = find_program(request.openclaw, os.environ)
        install = locate(os.environ, request.profile, packaged_version(program))
        agent = install.agent(request.agent).id if request.agent else None
        incident = new_id()
        record = Record(
            incident=incident,
            install=install_id(install.state),
            drill=bool(os.environ.get("RUNBOOK_DRILL")),
            opened_at=now(),
            request=request.model_copy(update={"openclaw": str(program), "agent": agent}),
            selector=dict(install.selector),
            state_folder=str(install.state),
            working_folder=os.getcwd(),
            last_rehearsal=last_rehearsal(install.state),
            reports_folder=str(reports_root(install) / incident),
        )
        cls.create(record)
        return cls(incident)

    @property
    def request(self) -> Request:
        return self.read().request

    @property
    def install(self) -> Install:
        """The install as it is now."""
        record = self.read()
        version = record.diagnosis.version if record.diagnosis else packaged_version(self._program)
        return locate(os.environ, record.request.profile, version)

    @property
    def openclaw(self) -> Install:
        return self.install.on(Host(os.environ, self._program, locks=self.held_locks))

    @property
    def _program(self) -> Path:
        return Path(self.request.openclaw or "openclaw")

    @property
    def diagnosis(self) -> Diagnosis:
        return self.read().diagnosis or self._lacks("diagnosis")

    @property
    def action(self) -> Action:
        return ACTIONS[self.diagnosis.action or self._lacks("action")]

    @property
    def plan(self) -> Plan:
        return self.read().plan or self._lacks("plan")

    @property
    def execution(self) -> Execution:
        return self.read().execution or self._lacks("execution")

    @property
    def snapshot(self) -> Snapshot:
        """The snapshot that the action relies on."""
        backup = self.read().backup
        saved = (backup and backup.snapshot) or self._lacks("snapshot")
        return self.index_of(saved)

    def index_of(self, saved: SavedSnapshot) -> Snapshot:
        """Reading a large index takes a while, and one action asks for it many times."""
        archive = Path(saved.archive)
        if not self._index or self._index.archive != archive or not archive.exists():
            self._index = snapshot.load(archive)
        return self._index

    def update_execution(self, **changes: object) -> None:
        self.write(execution=self.execution.model_copy(update=changes))

    def error(self, note: Reason) -> RunbookError:
        return RunbookError(note.code, note.text, note.next.replace("{id}", self.id), detail=note.detail)

    def take_snapshot(
        self, roots: Iterable[str | Path], label: str, *, live: bool, skip_unreadable: bool = False
    ) -> SavedSnapshot:
        plan, self._index = self.read().plan, None
        with progress_bar("Snapshot") as progress:
            self._index = taken = snapshot.create(
                roots,
                snapshot_folder(self.request.backup_dir),
                label=f"{self.id}-{label}",
                live=live,
                skip_unreadable=skip_unreadable,
                boundary=plan.paths if plan else (),
                progress=progress,
            )
        self.write(archives=(*self.read().archives, str(taken.archive)))
        return SavedSnapshot(archive=str(taken.archive), taken_at=taken.created, files=taken.files, bytes=taken.bytes)

    def _lacks(self, what: str) -> NoReturn:
        raise RunbookError("stage_missing", f"This incident has no {what} yet.", self.assess().next)


def reports_root(install: Install) -> Path:
    if chosen := os.environ.get("RUNBOOK_REPORTS", "").strip():
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    default = Path.cwd() / "reports"
    inside = any(within(os.path.realpath(default), os.path.realpath(root)) for root in install.roots)
    return runbook_home() / "reports" if inside or not os.access(default.parent, os.W_OK) else default
