"""The gate: one pure function from evidence to a verdict. The first rule that applies wins."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

from runbook_lib.gate.vocabulary import ACTIONS, Layer, State

CHECKS = ("config_valid", "memory_files_verified", "index_ready", "canary_found", "outcome_verified")


class Evidence(NamedTuple):
    """What is known about an incident. What nobody has shown is false."""

    layer: str | None = None
    action: str | None = None
    dry_run_completed: bool = False
    plan_within_scope: bool = False
    targets_resolved: bool = False
    backup_verified: bool = False
    backup_covers_workspace: bool = False
    approved: bool = False
    executed: bool = False
    config_valid: bool = False
    memory_files_verified: bool = False
    index_ready: bool = False
    canary_found: bool = False
    outcome_verified: bool = False


FLAGS = Evidence._fields[2:]


class Rule(IntEnum):
    """Named for what each one stops at, and numbered in the order in which they are tried."""

    NOTHING_BROKEN = 0
    UNDIAGNOSED = 1
    NOT_PERMITTED = 2
    UNPLANNED = 3
    OUT_OF_SCOPE = 4
    BLOCKED = 5
    NO_BACKUP = 6
    WORKSPACE_EXPOSED = 7
    UNAPPROVED = 8
    NOT_EXECUTED = 9
    UNVERIFIED = 10
    VERIFIED = 11


class Verdict(NamedTuple):
    state: State
    rule: Rule
    reasons: tuple[str, ...]
    meaning: str
    next: str


class Row(NamedTuple):
    rule: Rule
    when: str
    applies: Callable[[Evidence], bool]
    state: State
    reason: str
    meaning: str
    next: str
    state_for_repair: State | None = None


_LAYERS = frozenset(Layer)


def _failed_checks(evidence: Evidence) -> list[str]:
    return [check for check in CHECKS if getattr(evidence, check) is not True]


def _permitted(evidence: Evidence) -> bool:
    return evidence.action in ACTIONS and evidence.layer in ACTIONS[evidence.action].permitted_by


RULES = (
    Row(
        Rule.NOTHING_BROKEN,
        "`layer` is `none` and no action is asked for",
        lambda e: e.layer == Layer.NONE and not e.action,
        State.NO_INCIDENT,
        "nothing_is_broken",
        "There is nothing to repair or reset.",
        "If the agent should know something, ask it to save that to memory.",
    ),
    Row(
        Rule.UNDIAGNOSED,
        "`layer` or `action` is missing or unknown",
        lambda e: e.layer not in _LAYERS or e.action not in ACTIONS,
        State.UNCERTAIN,
        "layer_or_action_unknown",
        "Nothing is changed until it is known what has failed, and what would mend it.",
        "Diagnose again, and say what you noticed.",
    ),
    Row(
        Rule.NOT_PERMITTED,
        "The layer does not permit the action",
        lambda e: not _permitted(e),
        State.OVER_SCOPED,
        "action_not_permitted",
        "This action is not a remedy for what has failed, so it will not run.",
        "Choose the smallest action that mends what has failed.",
    ),
    Row(
        Rule.UNPLANNED,
        "Not `dry_run_completed` (for a repair: its own preview)",
        lambda e: e.dry_run_completed is not True,
        State.DRY_RUN_REQUIRED,
        "no_dry_run",
        "A plan first shows what the action would change. Making one changes nothing.",
        "Make the plan (02_plan).",
    ),
    Row(
        Rule.OUT_OF_SCOPE,
        "Not `plan_within_scope`: the plan reaches another layer, another install, a home or a shared folder",
        lambda e: e.plan_within_scope is not True,
        State.OVER_SCOPED,
        "plan_out_of_scope",
        "The plan would change more than what has failed, so it will not run.",
        "Choose a narrower action.",
    ),
    Row(
        Rule.BLOCKED,
        "Not `targets_resolved`: a target was refused or is ambiguous, or the real run is known to fail",
        lambda e: e.targets_resolved is not True,
        State.RESET_PLAN_BLOCKED,
        "targets_unresolved",
        "It cannot be carried out safely as it stands, so it will not run.",
        "Remove what blocks it, then plan again (02_plan).",
    ),
    Row(
        Rule.NO_BACKUP,
        "Not `backup_verified`",
        lambda e: e.backup_verified is not True,
        State.BACKUP_UNVERIFIED,
        "backup_not_verified",
        "Nothing is changed until a backup of it has been made and read back.",
        "Make the backup (03_backup).",
    ),
    Row(
        Rule.WORKSPACE_EXPOSED,
        "The action is `full`, and not `backup_covers_workspace`",
        lambda e: e.action == "full" and e.backup_covers_workspace is not True,
        State.WORKSPACE_UNPROTECTED,
        "workspace_not_in_backup",
        "A full reset deletes the workspace, and the backup does not hold it.",
        "Make a backup that includes every workspace (03_backup).",
    ),
    Row(
        Rule.UNAPPROVED,
        "Not `approved`",
        lambda e: e.approved is not True,
        State.APPROVAL_REQUIRED,
        "not_approved",
        "The plan and its backup are ready. A person has to approve them.",
        "Read the plan, then approve or reject it (04_approve).",
    ),
    Row(
        Rule.NOT_EXECUTED,
        "Not `executed`",
        lambda e: e.executed is not True,
        State.READY_TO_RESET,
        "not_executed",
        "Nothing has been changed yet.",
        "Carry out the plan (05_execute).",
        State.READY_TO_REPAIR,
    ),
    Row(
        Rule.UNVERIFIED,
        "Any of " + ", ".join(f"`{check}`" for check in CHECKS) + " is not true",
        lambda e: bool(_failed_checks(e)),
        State.MEMORY_UNVERIFIED,
        "checks_not_passed",
        "An action counts as a success only once all its checks have passed.",
        "Mend what the failed checks name and verify again (06_verify), or undo.",
    ),
    Row(
        Rule.VERIFIED,
        "Otherwise",
        lambda e: True,
        State.VERIFIED_RESET,
        "all_checks_passed",
        "The action ran, and the checks passed afterwards.",
        "Read the post-mortem (07_postmortem).",
        State.VERIFIED_REPAIR,
    ),
)


def judge(evidence: Evidence, rules: Sequence[Row] = RULES) -> Verdict:
    """The verdict of the first rule that applies."""
    row = next(row for row in rules if row.applies(evidence))
    is_repair = evidence.action in ACTIONS and not ACTIONS[evidence.action].is_reset
    state = row.state_for_repair if is_repair and row.state_for_repair else row.state
    failed = _failed_checks(evidence) if state is State.MEMORY_UNVERIFIED else []
    return Verdict(state, row.rule, (row.reason, *(f"not_{check}" for check in failed)), row.meaning, row.next)
