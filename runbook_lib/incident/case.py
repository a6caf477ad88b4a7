"""An open incident: its record, the way to its install, and its snapshots."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from runbook_lib import snapshot
from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.gate.reasons import Reason
from runbook_lib.incident.receipts import Step
from runbook_lib.incident.record import Record, SavedSnapshot
from runbook_lib.incident.request import Request
from runbook_lib.incident.store import Store, install_id, last_rehearsal, new_id, now
from runbook_lib.openclaw.container import ContainerHost, require_owner
from runbook_lib.openclaw.container_engine import find_container
from runbook_lib.openclaw.host import Host, Owner, owner_if_root
from runbook_lib.openclaw.install import Install, connect, existing, install_on, locate, selector_of
from runbook_lib.openclaw.mounts import PathMap
from runbook_lib.paths import contains
from runbook_lib.places import runbook_home, snapshot_folder
from runbook_lib.progress import progress_bar
from runbook_lib.snapshot import Snapshot


class Case(Store):
    def __init__(self, incident: str) -> None:
        super().__init__(incident)
        self.stage: Step | None = None  # the entry of the timeline that a notebook began with this object
        self._index: Snapshot | None = None
        recorded, current = self.read().selector, selector_of(os.environ)
        if recorded != current and not self.read().request.container:
            raise UsageError(
                "other_install",
                "This incident belongs to another install than the one that this environment selects.",
                "Use the HOME and OPENCLAW_* variables that it was opened with, or open a new incident.",
                detail="It was opened with " + " ".join(f"{name}={value}" for name, value in recorded.items()),
            )

    @classmethod
    def open(cls, request: Request) -> "Case":
        """Open a new incident. Bad input is refused before anything is written."""
        if not request.restores:
            existing(locate(os.environ, request.profile, container=request.container))
        install = connect(os.environ, request.profile, request.openclaw, request.container)
        host = install.host
        if host.address:
            require_owner(install.state)
        agent = install.agent(request.agent).id if request.agent else None
        incident = new_id()
        record = Record(
            incident=incident,
            install=install_id(install.state),
            drill=bool(os.environ.get("RUNBOOK_DRILL")),
            opened_at=now(),
            request=request.but(
                openclaw=str(host.program), agent=agent, container=host.address, profile=install.profile
            ),
            selector=dict(install.selector),
            mounts=_mounts_of(host),
            state_folder=str(install.state),
            working_folder=os.getcwd(),
            owner=owner_if_root(next(filter(os.path.exists, (install.state, *install.state.parents)))),
            last_rehearsal=last_rehearsal(install.state),
            reports_folder=str(reports_root(install) / incident),
        )
        cls.create(record)
        return cls(incident)

    def resolve(self, record: Record | None = None) -> Install:
        """The install as it is now, with its host. A stage does this once, and passes it on."""
        record = record or self.read()
        host = self.host(record)
        said = record.diagnosis.version if record.diagnosis else None
        return install_on(replace(host, said_release=said), record.request.profile, said or host.release)

    def host(self, record: Record) -> Host:
        """The one that it was opened on, whatever the environment names now."""
        host = Host(dict(os.environ))
        if name := record.request.container:
            found = ContainerHost.of(find_container(name, os.environ))
            host = replace(found, paths=_recorded_paths(record, found), user_of=Path(record.state_folder))
        owner = record.owner and Owner(*record.owner, since_ns=int(record.opened_at.timestamp() - 1) * 10**9)
        return replace(host, program=Path(record.request.openclaw or "openclaw"), owner=owner or None)

    def open_snapshot(self, saved: SavedSnapshot) -> Snapshot:
        """Reading a large index takes a while, and one action asks for it many times."""
        archive = Path(saved.archive)
        if not self._index or self._index.archive != archive or not archive.exists():
            self._index = snapshot.load(archive)
        return self._index

    def error(self, why: Reason) -> RunbookError:
        return RunbookError(why.code, why.text, why.next.replace("{id}", self.id), detail=why.detail)

    def take_snapshot(
        self, record: Record, roots: Iterable[str | Path], label: str, *, live: bool, skip_unreadable: bool = False
    ) -> SavedSnapshot:
        plan, self._index = record.plan, None
        with progress_bar("Snapshot") as progress:
            self._index = taken = snapshot.create(
                roots,
                snapshot_folder(record.request.backup_dir),
                label=f"{self.id}-{label}",
                live=live,
                in_use=plan.kept if plan else (),
                skip_unreadable=skip_unreadable,
                boundary=plan.paths if plan else (),
                displaced=plan.displaced if plan and not record.undos else {},
                progress=progress,
            )
        self.write(archives=(*self.read().archives, str(taken.archive)))
        return SavedSnapshot(archive=str(taken.archive), taken_at=taken.created, files=taken.files, bytes=taken.bytes)


def _mounts_of(host: Host) -> dict[str, str]:
    return {str(mount.inside): str(mount.outside) for mount in host.paths.mounts or ()}


def _recorded_paths(record: Record, host: Host) -> PathMap:
    """A killed reset may have left a link in a mounted folder's place, which must not pass for another mount."""
    if _mounts_of(host) != {inside: os.path.realpath(outside) for inside, outside in record.mounts.items()}:
        raise UsageError(
            "other_install",
            "The container now has other mounts than when this incident was opened.",
            "Create it again with those, or open a new incident.",
            detail="\n".join(f"{outside} at {inside}" for inside, outside in record.mounts.items()),
        )
    mounts = host.paths.mounts or ()
    return PathMap(tuple(mount._replace(outside=Path(record.mounts[str(mount.inside)])) for mount in mounts))


def reports_root(install: Install) -> Path:
    if chosen := os.environ.get("RUNBOOK_REPORTS", "").strip():
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    default = Path.cwd() / "reports"
    inside = any(contains(os.path.realpath(root), default) for root in install.roots)
    return runbook_home() / "reports" if inside or not os.access(default.parent, os.W_OK) else default
