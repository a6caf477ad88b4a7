"""Keeps everyone else off an install while we change it: other incidents, and the gateway."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from runbook_lib import snapshot
from runbook_lib.errors import RunbookError
from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.incident.assessment import OVERTAKEN
from runbook_lib.incident.case import Case
from runbook_lib.incident.receipts import GatewayOutlook
from runbook_lib.incident.record import Record
from runbook_lib.incident.store import Store, readable_records
from runbook_lib.openclaw.gateway import active_service, start_service, stop_service, writers
from runbook_lib.openclaw.install import Install
from runbook_lib.waiting import wait_until

# After a kill, the dying kernel or an OpenClaw command that it started holds the lock a little longer.
_LOCK_WAIT_SECONDS = 20

IN_THE_WAY = reason(
    "gateway_running",
    "A gateway or another OpenClaw command is using this install. It is no managed service, so it is yours to stop.",
    "Stop it where you started it (Ctrl-C), then `runbook resume {id}`.",
)


def gateway_outlook(record: Record, install: Install) -> tuple[GatewayOutlook, list[Reason]]:
    present = writers(install)
    if not record.action.stops_gateway:
        return "left_running" if present else "not_running", []
    # A crash may have come before the stop, or a reboot after it, so whoever runs now may still be the service.
    service = None if record.service_stopped and not present else active_service(install, present)
    if strangers := [str(writer.pid) for writer in present if writer.pid not in (service or ())]:
        return "in_the_way", [IN_THE_WAY.about(detail="Process " + ", ".join(strangers))]
    return "stopped_and_restarted" if record.service_stopped or service is not None else "not_running", []


def require_no_writers(install: Install) -> None:
    if present := writers(install):
        pids = ", ".join(str(writer.pid) for writer in present)
        raise RunbookError(IN_THE_WAY.code, IN_THE_WAY.text, "Stop it, then try again.", detail=f"Process {pids}")


@contextlib.contextmanager
def service_stopped(case: Case, install: Install) -> Iterator[None]:
    """Stop a managed gateway, and start it again whatever happens. The record remembers that across a crash."""
    try:
        _stop_service(case, install)
        yield
    finally:
        restart_service(case, install)


def _stop_service(case: Case, install: Install) -> None:
    present, service = writers(install), None
    with contextlib.suppress(RunbookError):  # undo has to work without OpenClaw; writers are checked later
        service = active_service(install, present)
    if service is None or any(writer.pid not in service for writer in present):
        return
    case.write(service_stopped=True)
    if (refusal := stop_service(install)) and writers(install):
        raise RunbookError(
            "service_not_stopped",
            "OpenClaw could not stop its gateway service.",
            "Stop it with systemctl, launchctl or the container engine, run the same command again, then start it.",
            detail=refusal,
        )


def restart_service(case: Case, install: Install) -> None:
    with contextlib.suppress(RunbookError):  # the record keeps the debt, and verification reports it
        # The gateway must not inherit our lock.
        if case.read().service_stopped and start_service(install.reread().on(replace(install.host, locks=()))):
            case.write(service_stopped=False)


@contextlib.contextmanager
def sole_actor(case: Case) -> Iterator[Install]:
    """One incident at a time. The lock is on the folder above the state folder, which no reset removes.

    Yields the install as it stands once the lock is ours, on a host whose commands keep the lock if they outlive us.
    """
    state, host = Path(case.read().state_folder), case.host(case.read())
    descriptor = os.open(next(folder for folder in state.parents if folder.is_dir()), os.O_RDONLY)
    try:
        if not wait_until(lambda: _locks(descriptor) and not host.is_still_acting(), _LOCK_WAIT_SECONDS):
            message = "Another incident is acting on this install."
            raise RunbookError("install_busy", message, "Let it finish, then try again.")
        record = case.read()
        if unfinished := _unfinished_neighbour(record):
            raise RunbookError(
                "install_busy",
                f"Incident {unfinished} stopped in the middle of changing this install.",
                f"That comes first. {Store(unfinished).assess().next}",
            )
        install = case.resolve(record)
        yield install.on(replace(install.host, locks=(descriptor,)))
    finally:
        os.close(descriptor)


def _locks(descriptor: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def overtaken(record: Record, others: list[Record]) -> list[Reason]:
    """Two incidents about one fault must not both reset."""
    return [
        OVERTAKEN.about(detail=other.incident)
        for other in _neighbours(record, others)
        if other.execution and other.execution.started_at > record.opened_at and not other.undone
    ]


def tell_neighbours(record: Record) -> None:
    """After an action or its undo, so that a plan that waits for approval shows what its execution would find."""
    records = readable_records()
    for neighbour in _neighbours(record, records):
        if neighbour.execution or neighbour.closed:
            continue
        with contextlib.suppress(RunbookError, OSError), (store := Store(neighbour.incident)).lock:
            waiting = store.read()
            if (plan := waiting.plan) and not waiting.execution:
                blockers = (*overtaken(waiting, records), *(one for one in plan.blockers if one.code != OVERTAKEN.code))
                if blockers != plan.blockers:
                    store.write(plan=plan.but(blockers=blockers))


def _unfinished_neighbour(record: Record) -> str | None:
    others = () if record.interrupted else _neighbours(record, readable_records())
    return next((other.incident for other in others if other.interrupted and _can_be_finished(other)), None)


def _can_be_finished(record: Record) -> bool:
    """Without its snapshot an incident can be neither resumed nor undone, and would hold the install for ever."""
    with contextlib.suppress(snapshot.SnapshotError):
        return bool(snapshot.verify(Path(record.relies_on.archive)))
    return False


def _neighbours(record: Record, others: list[Record]) -> list[Record]:
    """The other incidents on this install."""
    return [
        other for other in others if other.incident != record.incident and other.state_folder == record.state_folder
    ]
