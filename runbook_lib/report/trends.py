"""Finds report folders, and turns each into one row. A folder that cannot be trusted is named and left out."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.gate.choice import first_failing
from runbook_lib.gate.vocabulary import ACTIONS, RESOLVED, VERIFIED, Layer, State
from runbook_lib.incident.publish import FILE_MODELS, read_published
from runbook_lib.report.postmortem import PAGE, TWIN
from runbook_lib.report.replay import Replay, replay
from runbook_lib.report.timeline import files_removed, fully_undone, seconds_to_verified, seconds_waiting, spans_of
from runbook_lib.report.words import is_wish
from runbook_lib.text import printable

UNKNOWN = "unknown"
REQUESTED = "requested"  # the basis of an incident that had no fault behind it
_TELLTALES = {*FILE_MODELS, PAGE, TWIN}  # any one of these makes a folder a report


class Row(NamedTuple):
    """One incident: the columns of the table and of the CSV file."""

    incident: str
    install: str
    drill: bool
    opened_at: datetime
    stated_at: datetime
    version: str
    layer: str
    basis: str
    finding: str
    action: str
    state: str
    gate_rule: int
    reason: str
    resolved: bool
    executed: bool
    undone: bool  # to the end
    seconds_to_verified: float | None
    seconds_waiting: float
    files_removed: int | None
    last_rehearsal: datetime | None
    folder: str


class LeftOut(NamedTuple):
    folder: str
    problem: str  # `damaged`, `does_not_follow`, `duplicate` or `unreadable`
    why: str


def gather(roots: Sequence[Path]) -> tuple[list[Row], list[LeftOut]]:
    """Of several copies of an incident, the one stated last counts."""
    if absent := [str(root) for root in roots if not root.is_dir()]:
        raise UsageError("no_such_folder", "There is no such folder.", "Name folders of reports.", detail=absent[0])
    rows: dict[tuple[str, str], Row] = {}
    left_out: list[LeftOut] = []
    for path, name in _report_folders(roots, left_out):
        row = _read(path, name)
        if isinstance(row, LeftOut):
            left_out.append(row)
            continue
        if other := rows.get((row.incident, row.install)):
            row, older = (row, other) if row.stated_at > other.stated_at else (other, row)
            left_out.append(LeftOut(older.folder, "duplicate", "A copy that is at least as new was counted."))
        rows[row.incident, row.install] = row
    return sorted(rows.values(), key=lambda row: (row.opened_at, row.incident)), left_out


def _labels(roots: Sequence[Path]) -> dict[str, str]:
    """For each root, as few of its last names as tell it from the others. The path above that is private."""
    home, tops = Path.home(), [Path(os.path.abspath(root)) for root in roots]
    names = {str(top): ("~", *top.relative_to(home).parts) if top.is_relative_to(home) else top.parts for top in tops}
    endings = Counter(parts[start:] for parts in names.values() for start in range(len(parts)))
    return {
        top: os.path.join(*next((parts[-n:] for n in range(1, len(parts)) if endings[parts[-n:]] == 1), parts))
        for top, parts in names.items()
    }


def _report_folders(roots: Sequence[Path], left_out: list[LeftOut]) -> Iterator[tuple[str, str]]:
    """Each folder once, with a name that may be shared."""
    seen = set()
    for top, label in _labels(roots).items():
        errors: list[OSError] = []
        for path, folders, files in os.walk(top, onerror=errors.append, followlinks=True):
            status = os.stat(path)
            if (identity := (status.st_dev, status.st_ino)) in seen:
                folders.clear()
                continue
            seen.add(identity)
            folders[:] = sorted(folder for folder in folders if not folder.startswith("."))
            if not _TELLTALES.isdisjoint(files) or (os.path.basename(path).startswith("inc-") and not folders):
                yield path, printable(path.replace(top, label, 1))
        names = (printable(error.filename.replace(top, label, 1)) for error in errors)
        left_out += [LeftOut(name, "unreadable", "The folder cannot be listed.") for name in names]


def _read(path: str, name: str) -> Row | LeftOut:
    try:
        replayed = replay(read_published(path))
        if replayed.flaws:
            return LeftOut(name, "does_not_follow", " ".join(flaw.text for flaw in replayed.flaws[:2]))
        return _row(replayed, name)
    except RunbookError as error:
        return LeftOut(name, "damaged", error.message)
    except OverflowError:
        return LeftOut(name, "damaged", "A time is out of range.")


def _row(replayed: Replay, folder: str) -> Row:
    receipts, found = replayed.receipts, replayed.found
    diagnosis = receipts.diagnosis
    fault = first_failing([f for f in diagnosis.findings if f.layer is diagnosis.layer]) if diagnosis else None
    return Row(
        incident=receipts.incident,
        install=receipts.install,
        drill=receipts.drill,
        opened_at=receipts.opened_at.astimezone(UTC),
        stated_at=receipts.stated_at.astimezone(UTC),
        version=diagnosis.version if diagnosis else UNKNOWN,
        layer=str(found.evidence.layer or UNKNOWN),
        basis=REQUESTED if is_wish(diagnosis) else diagnosis.basis if diagnosis else UNKNOWN,
        finding=fault.code if fault else "",
        action=found.evidence.action or "none",
        state=found.state.value,
        gate_rule=found.verdict.rule,
        reason=found.reasons[0],
        resolved=found.state in RESOLVED,
        executed=found.evidence.executed,
        undone=fully_undone(receipts),
        seconds_to_verified=seconds_to_verified(receipts, found),
        seconds_waiting=seconds_waiting(spans_of(receipts)),
        files_removed=files_removed(receipts),
        last_rehearsal=receipts.last_rehearsal and receipts.last_rehearsal.astimezone(UTC),
        folder=folder,
    )


_TIME = "datetime64[us, UTC]"
_TYPES = {
    **dict.fromkeys(("opened_at", "stated_at", "last_rehearsal"), _TIME),
    **dict.fromkeys(("drill", "resolved", "executed", "undone"), "bool"),
    **dict.fromkeys(("seconds_to_verified", "seconds_waiting"), "float"),
    "files_removed": "Int64",
}
_RESETS = [name for name, action in ACTIONS.items() if action.is_reset]

Records = list[dict[Any, Any]]


class Trends(NamedTuple):
    incidents: int
    installs: int
    verified: int
    undone: int
    resets_run: int
    resets_avoided: int  # ended well with a repair, or with no action
    resets_refused: int  # asked for, and stopped as too wide or blocked
    by_layer: dict[Any, int]
    by_action: dict[Any, int]
    by_state: dict[Any, int]
    by_version: dict[Any, int]
    by_month: dict[Any, int]
    median_seconds_to_verified: float | None
    time_to_verified: Records  # by action
    gates_closed: Records  # before any action ran
    repeat_offenders: Records
    left_unverified: Records  # the gate says the same of an undone action, but nothing of that is left to verify
    rehearsals: Records  # by install, the longest without one first


def table_of(rows: Sequence[Row]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=Row._fields).astype(_TYPES)


def trends_of(table: pd.DataFrame, now: datetime) -> Trends:
    verified = table[table.state.isin(VERIFIED)]
    reset = table.action.isin(_RESETS)
    unverified = table[(table.state == State.MEMORY_UNVERIFIED) & ~table.undone]
    return Trends(
        incidents=len(table),
        installs=table.install.nunique(),
        verified=len(verified),
        undone=int(table.undone.sum()),
        resets_run=int((reset & table.executed).sum()),
        resets_avoided=int((table.resolved & ~reset).sum()),
        resets_refused=int((reset & table.state.isin((State.OVER_SCOPED, State.RESET_PLAN_BLOCKED))).sum()),
        by_layer=table.layer.value_counts().to_dict(),
        by_action=table.action.value_counts().to_dict(),
        by_state=table.state.value_counts().to_dict(),
        by_version=table.version.value_counts().to_dict(),
        by_month=_by_month(table),
        median_seconds_to_verified=float(verified.seconds_to_verified.median()) if len(verified) else None,
        time_to_verified=_time_to_verified(verified),
        gates_closed=_gates_closed(table[~table.resolved & ~table.executed]),
        repeat_offenders=_repeat_offenders(
            table[~table.layer.isin((Layer.NONE, UNKNOWN)) & (table.basis != REQUESTED)]
        ),
        left_unverified=_records(unverified[["incident", "install", "opened_at", "action", "reason"]]),
        rehearsals=_rehearsals(table, now),
    )


def _by_month(table: pd.DataFrame) -> dict[Any, int]:
    if table.empty:
        return {}
    counts = table.opened_at.dt.tz_localize(None).dt.to_period("M").value_counts()
    counts = counts.reindex(pd.period_range(counts.index.min(), counts.index.max()), fill_value=0)
    return {str(month): int(amount) for month, amount in counts.items()}


def _time_to_verified(verified: pd.DataFrame) -> Records:
    times = verified.assign(working=verified.seconds_to_verified - verified.seconds_waiting).groupby("action")
    summary = times.agg(
        incidents=("incident", "size"),
        median_seconds=("seconds_to_verified", "median"),
        median_seconds_without_waits=("working", "median"),
        longest_seconds=("seconds_to_verified", "max"),
    )
    return _records(summary.reset_index().sort_values("median_seconds"))


def _gates_closed(stopped: pd.DataFrame) -> Records:
    return _records(stopped.groupby(["gate_rule", "state", "reason"]).agg(incidents=("incident", "size")).reset_index())


def _repeat_offenders(faults: pd.DataFrame) -> Records:
    """One layer of one install that failed again after it was mended."""
    repeated = [
        {
            "install": install,
            "layer": layer,
            "failures": failures,
            "incidents": len(tries),
            "last_opened_at": tries.opened_at.max(),
        }
        for (install, layer), tries in faults.groupby(["install", "layer"])
        if (failures := _failures(tries)) > 1
    ]
    return sorted(repeated, key=itemgetter("failures", "last_opened_at"), reverse=True)


def _failures(tries: pd.DataFrame) -> int:
    """Whatever was opened before a fault was verified as mended is a try at that same fault."""
    failures, mended = 1, list[datetime]()
    for opened_at, seconds in zip(tries.opened_at, tries.seconds_to_verified, strict=True):
        if mended and opened_at > min(mended):
            failures, mended = failures + 1, []
        if pd.notna(seconds):
            mended.append(opened_at + timedelta(seconds=seconds))
    return failures


def _rehearsals(table: pd.DataFrame, now: datetime) -> Records:
    installs = table.groupby("install").agg(last_rehearsal=("last_rehearsal", "max"), as_of=("opened_at", "max"))
    installs["age_days"] = (-installs.last_rehearsal.sub(now)).dt.days.astype("Int64")
    return _records(installs.sort_values("last_rehearsal", na_position="first", kind="stable").reset_index())


def _records(table: pd.DataFrame) -> Records:
    return [
        {name: None if pd.isna(value) else value for name, value in row.items()} for row in table.to_dict("records")
    ]
