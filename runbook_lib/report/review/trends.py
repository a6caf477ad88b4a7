"""What a table of incidents says, as plain values. The page, the terminal and `--json` all show these."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import pandas as pd

from runbook_lib.gate.vocabulary import ACTIONS, VERIFIED, Layer, State
from runbook_lib.report.review.gather import UNKNOWN, Row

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
        repeat_offenders=_repeat_offenders(table[~table.layer.isin((Layer.NONE, UNKNOWN))]),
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
    """One layer of one install, more than once. Several tries at one fault count once: the one that ended it."""
    groups = faults.groupby(["install", "layer"])
    summary = groups.agg(
        incidents=("incident", "size"),
        mended=("resolved", "sum"),
        last_is_mended=("resolved", "last"),
        last_opened_at=("opened_at", "max"),
    )
    summary["failures"] = summary.mended + ~summary.last_is_mended.astype(bool)
    repeated = summary[summary.failures > 1].sort_values(["failures", "last_opened_at"], ascending=False)
    return _records(repeated[["failures", "incidents", "last_opened_at"]].reset_index())


def _rehearsals(table: pd.DataFrame, now: datetime) -> Records:
    installs = table.groupby("install").agg(last_rehearsal=("last_rehearsal", "max"), as_of=("opened_at", "max"))
    installs["age_days"] = (-installs.last_rehearsal.sub(now)).dt.days.astype("Int64")
    return _records(installs.sort_values("last_rehearsal", na_position="first", kind="stable").reset_index())


def _records(table: pd.DataFrame) -> Records:
    return [
        {name: None if pd.isna(value) else value for name, value in row.items()} for row in table.to_dict("records")
    ]
