"""Keeps everyone else off an install while we change it: other incidents, and the gateway."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from runbook_lib.errors import RunbookError
from runbook_lib.incident.case import Case
from runbook_lib.incident.store import Store, incident_ids
from runbook_lib.openclaw import gateway
from runbook_lib.rules.notes import Note, note

# After a kill, the dying kernel or an OpenClaw command that it started holds the lock a little longer.
_LOCK_WAIT_SECONDS = 20

IN_THE_WAY = note(
    "gateway_running",
    "A gateway or another OpenClaw command is using this install. It is no managed service, so it is yours to stop.",
    "Stop it where you started it (Ctrl-C), then `runbook resume {id}`.",
)

Outlook = Literal["not_running", "left_running", "stopped_and_restarted", "in_the_way"]


def gateway_outlook(case: Case, *, must_stop: bool) -> tuple[Outlook, list[Note]]:
    present = gateway.writers(case.install)
    if not must_stop:
        return "left_running" if present else "not_running", []
    stopped_by_us = case.record.service_stopped
    service = None if stopped_by_us else gateway.active_service(case.openclaw, present)
    if strangers := [str(writer.pid) for writer in present if writer.pid not in (service or ())]:
        return "in_the_way", [IN_THE_WAY.about(detail="Process " + ", ".join(strangers))]
    return "stopped_and_restarted" if stopped_by_us or service is not None else "not_running", []


def require_no_writers(case: Case) -> None:
    if present := gateway.writers(case.install):
        pids = ", ".join(str(writer.pid) for writer in present)
        raise RunbookError(IN_THE_WAY.code, IN_THE_WAY.text, "Stop it, then try again.", detail=f"Process {pids}")


@contextlib.contextmanager
def service_stopped(case: Case) -> Iterator[None]:
    """Stop a managed gateway, and start it again whatever happens. The record remembers that across a crash."""
    try:
        outlook: Outlook = "not_running"
        with contextlib.suppress(RunbookError):  # undo has to work without OpenClaw; writers are checked later
            outlook, _ = gateway_outlook(case, must_stop=True)
        if outlook == "stopped_and_restarted":
            case.update(service_stopped=True)
            gateway.stop_service(case.openclaw)
        yield
    finally:
        restart_service(case)


def restart_service(case: Case) -> None:
    with contextlib.suppress(RunbookError):  # the record keeps the debt, and verification reports it
        if case.record.service_stopped and gateway.start_service(replace(case.openclaw, held_locks=())):
            case.update(service_stopped=False)


@contextlib.contextmanager
def sole_actor(case: Case) -> Iterator[None]:
    """One incident at a time. The lock is on the folder above the state folder, which no reset removes."""
    state = Path(case.record.state_folder)
    descriptor = os.open(next(folder for folder in state.parents if folder.is_dir()), os.O_RDONLY)
    try:
        _lock(descriptor)
        if unfinished := _unfinished_neighbour(case):
            raise RunbookError(
                "install_busy",
                f"Incident {unfinished} stopped in the middle of changing this install.",
                f"First run `runbook resume {unfinished}` or `runbook undo {unfinished}`.",
            )
        case.held_locks = (descriptor,)
        yield
    finally:
        case.held_locks = ()
        os.close(descriptor)


def _lock(descriptor: int) -> None:
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.1)
    raise RunbookError("install_busy", "Another incident is acting on this install.", "Let it finish, then try again.")


def _unfinished_neighbour(case: Case) -> str | None:
    own = case.record
    for incident in () if own.interrupted else incident_ids():
        with contextlib.suppress(RunbookError):
            other = Store(incident).record
            if incident != own.incident and other.state_folder == own.state_folder and other.interrupted:
                return incident
    return None
