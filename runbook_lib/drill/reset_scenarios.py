"""Drills of a reset: one that succeeds, and one for each way in which the gate stops it."""

import json
from pathlib import Path

from runbook_lib.drill.sandbox import Sandbox
from runbook_lib.drill.scenario import Scenario
from runbook_lib.rules.vocabulary import State

_FULL = {"action": "full"}


def ruin_agent_databases(sandbox: Sandbox) -> None:
    for agent in sandbox.workspaces:
        with sandbox.agent_database(agent).open("r+b") as database:
            database.write(b"\xa5" * 4096)


def _workspace_is_home(sandbox: Sandbox) -> None:
    ruin_agent_databases(sandbox)
    text = sandbox.config.read_text()
    sandbox.config.write_text(text.replace(json.dumps(str(sandbox.workspaces["main"])), '"~"'))
    for path in sandbox.workspaces["main"].iterdir():
        path.rename(sandbox.home / path.name)


def _official_archive(sandbox: Sandbox, *options: str) -> Path:
    archive = sandbox.root / "official.tar.gz"
    sandbox.openclaw("backup", "create", "--output", str(archive), *options).check_returncode()
    ruin_agent_databases(sandbox)
    return archive


def _archive_cut_short(sandbox: Sandbox) -> dict[str, str]:
    archive = _official_archive(sandbox)
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 2])
    return {"openclaw_backup": str(archive)}


def _archive_without_workspace(sandbox: Sandbox) -> dict[str, str]:
    return {"openclaw_backup": str(_official_archive(sandbox, "--verify", "--no-include-workspace"))}


def _model_lies(sandbox: Sandbox) -> None:
    ruin_agent_databases(sandbox)
    sandbox.model.behaviour = "lying"


def _model_refuses_key(sandbox: Sandbox) -> None:
    ruin_agent_databases(sandbox)
    sandbox.model.behaviour = "unauthorised"


def _credential_is_garbage(sandbox: Sandbox) -> None:
    for credential in (sandbox.state / "credentials").iterdir():
        credential.write_text('{"token": ')


RESET_SCENARIOS = {
    "full_reset": Scenario(
        "The agents' databases are ruined. A full reset deletes everything, and the memory survives.",
        State.VERIFIED_RESET,
        ruin_agent_databases,
        _FULL,
    ),
    "credentials_reset": Scenario(
        "A credential is garbage. The middle scope clears it; config and memory are kept.",
        State.VERIFIED_RESET,
        _credential_is_garbage,
        {"layer": "credentials", "action": "config+creds+sessions"},
    ),
    "healthy": Scenario("Nothing is wrong, and the runbook says so.", State.NO_INCIDENT),
    "contradiction": Scenario(
        "A chat has drifted, and the operator blames the databases.",
        State.UNCERTAIN,
        request={"symptom": "drifted", "layer": "state", **_FULL},
    ),
    "reset_for_a_chat": Scenario(
        "A chat has drifted, and the operator asks for a full reset.",
        State.OVER_SCOPED,
        request={"symptom": "drifted", **_FULL},
    ),
    "skipped_dry_run": Scenario(
        "The operator goes from the diagnosis straight to the execute notebook.",
        State.DRY_RUN_REQUIRED,
        ruin_agent_databases,
        _FULL,
        last_stage="01_diagnose",
        jumps_to_execute=True,
    ),
    "refused_targets": Scenario(
        "The workspace is the home folder. The dry run exits with 0 while refusing to remove it.",
        State.RESET_PLAN_BLOCKED,
        _workspace_is_home,
        _FULL,
    ),
    "broken_archive": Scenario(
        "The operator relies on an OpenClaw archive that exists, but was cut short.",
        State.BACKUP_UNVERIFIED,
        _archive_cut_short,
        _FULL,
    ),
    "archive_without_memory": Scenario(
        "The operator relies on a verified OpenClaw archive that was made without the workspaces.",
        State.WORKSPACE_UNPROTECTED,
        _archive_without_workspace,
        {"accept_skips": True, **_FULL},
    ),
    "nobody_approves": Scenario(
        "Plan and backup are good, nobody has approved, and someone runs the execute notebook.",
        State.APPROVAL_REQUIRED,
        ruin_agent_databases,
        _FULL,
        approves=False,
        jumps_to_execute=True,
    ),
    "approved_not_run": Scenario(
        "Every gate is passed. An approval alone changes nothing.",
        State.READY_TO_RESET,
        ruin_agent_databases,
        _FULL,
        last_stage="04_approve",
    ),
    "lying_model": Scenario(
        "After the reset, the model says that it has done the task, and has not.",
        State.MEMORY_UNVERIFIED,
        _model_lies,
        _FULL,
    ),
    "model_unreachable": Scenario(
        "After the reset, the model refuses its key, so the task cannot run.",
        State.MEMORY_UNVERIFIED,
        _model_refuses_key,
        _FULL,
    ),
}
