"""Every drill: some damage, what the operator asks for, and where the incident should end."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, chdir, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runbook_lib import snapshot
from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.files import remove_tree
from runbook_lib.gate.vocabulary import State
from runbook_lib.incident.approval import approve
from runbook_lib.incident.case import Case
from runbook_lib.incident.request import parse_request
from runbook_lib.incident.store import Store
from runbook_lib.openclaw.releases import TESTED, Dialect, dialect_of
from runbook_lib.paths import within
from runbook_lib.runner import EXECUTE, POSTMORTEM, advance, stage_runner
from runbook_lib.training import faults
from runbook_lib.training.contained import running_in_container
from runbook_lib.training.faults import ruin_agent_databases
from runbook_lib.training.model import ScriptedModel
from runbook_lib.training.sandbox import Sandbox

DEFAULT = "full_reset"
_FULL = {"action": "full"}
_REPAIRED = State.VERIFIED_REPAIR


@dataclass(frozen=True)
class Scenario:
    story: str
    expected: State
    # It may return further parts of the request, such as the path of a file that it has made.
    damage: Callable[[Sandbox], Mapping[str, Any] | None] = lambda sandbox: None
    request: Mapping[str, Any] = field(default_factory=dict)
    last_stage: str = "06_verify"
    approves: bool = True
    jumps_to_execute: bool = False  # an impatient operator opens 05_execute, whatever the gate says
    # What runs from before the damage to the end, such as a gateway.
    surroundings: Callable[[Sandbox], AbstractContextManager[object]] = nullcontext
    needs: Callable[[Dialect], bool] = lambda dialect: True  # what a release must do for this fault to exist

    def can_happen(self, sandbox: Sandbox) -> bool:
        return self.needs(dialect_of(sandbox.toolchain.version))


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


def _japanese_note(sandbox: Sandbox) -> dict[str, list[str]]:
    faults.write_in_japanese(sandbox)
    return {"settings": [f"{dialect_of(sandbox.toolchain.version).search_key}.store.fts.tokenizer=trigram"]}


def take_snapshot(sandbox: Sandbox) -> snapshot.Snapshot:
    """What a careful owner did the day before."""
    folder = sandbox.root / "runbook/snapshots"
    return snapshot.create([sandbox.state, *sandbox.workspaces.values()], folder, label="routine", live=True)


def _tidied_badly(sandbox: Sandbox) -> dict[str, str]:
    before = take_snapshot(sandbox).created
    faults.rewrite_notes_badly(sandbox)
    return {"at": before.isoformat()}


def _lost_with_its_disk(sandbox: Sandbox) -> dict[str, str]:
    archive = take_snapshot(sandbox).archive
    for folder in (sandbox.state, *sandbox.workspaces.values()):
        remove_tree(folder)
    return {"source": str(archive)}


def _after_a_snapshot(damage: Callable[[Sandbox], None]) -> Callable[[Sandbox], None]:
    def both(sandbox: Sandbox) -> None:
        take_snapshot(sandbox)
        damage(sandbox)

    return both


@contextmanager
def _provider_that_refuses(sandbox: Sandbox) -> Iterator[None]:
    """A second server, so that the chat model still answers."""
    with ScriptedModel() as provider:
        provider.behaviour = "unauthorised"
        remote = {"baseUrl": provider.url, "apiKey": "drill-placeholder-key"}
        faults.set_search(sandbox, provider="openai", model="scripted-embedding", remote=remote)
        yield


SCENARIOS = {
    # Resets: those that succeed, and one for each way in which the gate stops one.
    "full_reset": Scenario(
        "The agents' databases are ruined."
        " A repair would do, but the operator asks for a full reset. The memory survives.",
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
        "Every condition is met. An approval alone changes nothing.",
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
    # Complaints that need no reset: each ends in a narrow repair, or in knowing that none is due.
    "never_saved": Scenario(
        "The agent has forgotten a fact that was only ever said in a chat.",
        State.NO_INCIDENT,
        faults.say_without_saving,
        {"fact": faults.NEW_FACT},
    ),
    "old_note": Scenario(
        "A new chat does not know a fact from a daily note. Such notes are searched, not loaded.",
        State.NO_INCIDENT,
        request={"fact": faults.NOTE_FACT},
    ),
    "other_kind_of_chat": Scenario(
        "A sub-agent does not know a fact from MEMORY.md. By design, not every kind of chat is given that file.",
        State.NO_INCIDENT,
        request={"fact": faults.MEMORY_FACT, "session": "agent:main:subagent:drill"},
    ),
    "drifted_chat": Scenario(
        "A chat believes something wrong. A decision is saved, and the chat starts afresh.",
        _REPAIRED,
        faults.drift_chat,
        {"symptom": "drifted", "wrong_fact": faults.WRONG_FACT, "decisions": [f"The {faults.NEW_FACT}."]},
        surroundings=Sandbox.gateway,
    ),
    "stale_index": Scenario(
        "A note changed behind the index's back, so search misses its new line.",
        _REPAIRED,
        faults.edit_behind_index,
        {"fact": faults.NEW_FACT},
    ),
    "lost_chunks": Scenario("The index lists a note as up to date, but lacks its text.", _REPAIRED, faults.lose_chunks),
    "orphaned_index": Scenario("Rows of the index refer to rows that are gone.", _REPAIRED, faults.orphan_index_rows),
    "paused_index": Scenario(
        "A search setting was changed, and search waits until the index is built again.",
        _REPAIRED,
        faults.change_tokenizer,
        {"fact": faults.NOTE_FACT},
    ),
    "search_tool_denied": Scenario(
        "The notes and the index are sound, but the config denies the agent its search tool.",
        _REPAIRED,
        faults.deny_search_tool,
        {"fact": faults.NOTE_FACT, "settings": ["tools.deny=[]"]},
    ),
    "japanese_note": Scenario(
        "Search by keyword finds no word inside a Japanese sentence, until its tokenizer is changed.",
        _REPAIRED,
        _japanese_note,
        {"fact": faults.JAPANESE_FACT},
    ),
    "untrusted_memory": Scenario(
        "MEMORY.md was edited by hand and then by the agent, so 2026.9 withholds it from every chat.",
        _REPAIRED,
        faults.lose_trust,
        {"fact": faults.MEMORY_FACT},
        needs=lambda dialect: dialect.records_provenance,
    ),
    "changed_model": Scenario(
        "The config names another embedding model than the index was built with.",
        _REPAIRED,
        faults.change_embedding_model,
    ),
    "missing_key": Scenario(
        "The search provider has no key. Search goes back to keywords.", _REPAIRED, faults.remove_search_key
    ),
    "rejected_key": Scenario(
        "The search provider refuses its key, which a reindex would not mend.",
        _REPAIRED,
        request={"symptom": "search_miss"},
        surroundings=_provider_that_refuses,
    ),
    "emptied_note": Scenario(
        "MEMORY.md was emptied, and only the index still has its text.",
        _REPAIRED,
        faults.empty_note,
        {"fact": faults.MEMORY_FACT},
    ),
    "overwritten_note": Scenario(
        "MEMORY.md was overwritten. The old text comes back, and the new line stays.",
        _REPAIRED,
        _after_a_snapshot(faults.overwrite_note),
    ),
    "deleted_note": Scenario("A daily note was deleted.", _REPAIRED, faults.delete_note, {"fact": faults.NOTE_FACT}),
    "wrong_note": Scenario(
        "A wrong fact has replaced the right one in MEMORY.md.",
        _REPAIRED,
        _after_a_snapshot(faults.save_wrong_fact),
        {"fact": faults.MEMORY_FACT, "wrong_fact": faults.WRONG_FACT},
    ),
    "bad_day": Scenario(
        "The agent has tidied its notes and got them wrong. All of them go back to how they were before.",
        _REPAIRED,
        _tidied_badly,
    ),
    "pasted_secret": Scenario(
        "The agent has saved a passphrase. It goes from notes, index and chats, and the rest stays.",
        _REPAIRED,
        faults.save_secret,
        {"phrase": faults.SECRET},
    ),
    "blank_slate": Scenario(
        "Nothing is broken, but one agent is to start afresh. Its persona and the other agents stay.",
        _REPAIRED,
        faults.say_without_saving,
        {"action": "wipe", "agent": "main"},
    ),
    "lost_install": Scenario(
        "The whole install is gone, and a snapshot is left.", _REPAIRED, _lost_with_its_disk, {"action": "restore"}
    ),
    "vanished_workspace": Scenario(
        "The workspace is gone, there is no backup, and OpenClaw refuses to run.", _REPAIRED, faults.delete_workspace
    ),
    "reseeded_workspace": Scenario(
        "The workspace holds only OpenClaw's templates again.", _REPAIRED, _after_a_snapshot(faults.reseed_workspace)
    ),
    "overfull_memory": Scenario(
        "MEMORY.md is over its allowance. Its owner chooses lines that move into a note that is searched.",
        _REPAIRED,
        faults.overfill_memory,
        {"sections": ["100-500"], "fact": faults.NEW_FACT},
    ),
    "misnamed_memory": Scenario(
        "MEMORY.md has a name that OpenClaw skips. It is renamed.", _REPAIRED, faults.misname_memory
    ),
    "misplaced_workspace": Scenario(
        "The config points at an empty folder, while the memory lies nearby.", _REPAIRED, faults.misplace_workspace
    ),
    "cut_config": Scenario("The config was cut short in the middle of a write.", _REPAIRED, faults.cut_config_short),
    "invalid_config": Scenario("The config has one key that OpenClaw refuses.", _REPAIRED, faults.invalidate_config),
    "missing_config": Scenario("The config is gone, but its copies are not.", _REPAIRED, faults.delete_config),
    "swapped_config": Scenario("The config was swapped for an older one.", _REPAIRED, faults.swap_config),
    "shared_database": Scenario(
        "The shared database is damaged, and OpenClaw may blame the config. A snapshot has a sound copy.",
        _REPAIRED,
        _after_a_snapshot(faults.damage_shared_database),
    ),
    "agent_database": Scenario(
        "An agent's database is damaged, and there is no copy. It is set aside.",
        _REPAIRED,
        faults.damage_agent_database,
    ),
    "container": Scenario(
        "OpenClaw runs in a container, and its config was cut short. It needs Podman or Docker, on Linux.",
        _REPAIRED,
        faults.cut_config_short,
        surroundings=running_in_container,
    ),
    "unknown_schema": Scenario(
        "A sound database has tables that fit nothing. The runbook asks instead of guessing.",
        State.UNCERTAIN,
        faults.change_schema,
    ),
}


def environment(sandbox: Sandbox, reports: Path | None = None) -> dict[str, str]:
    return sandbox.env | {"RUNBOOK_DRILL": "1"} | ({"RUNBOOK_REPORTS": str(reports)} if reports else {})


@contextmanager
def inside(sandbox: Sandbox, reports: Path | None = None) -> Iterator[None]:
    """This process, and all that it starts, sees the sandbox and nothing of the user's own install."""
    outside = dict(os.environ)
    os.environ.clear()
    os.environ.update(environment(sandbox, reports))
    try:
        with chdir(sandbox.cwd):
            yield
    finally:
        os.environ.clear()
        os.environ.update(outside)


@contextmanager
def staged(scenario: Scenario, sandbox: Sandbox, reports: Path | None = None) -> Iterator[str]:
    """Do the damage and open the incident. Yields its id; the scenario's surroundings last meanwhile."""
    if not scenario.can_happen(sandbox):
        raise UsageError("bad_usage", "That fault cannot happen on this release.", f"Add --release {TESTED[0]}.")
    with scenario.surroundings(sandbox):
        request = {**scenario.request, **(scenario.damage(sandbox) or {})}
        with inside(sandbox, reports):
            incident = Case.open(parse_request(**request)).id
        yield incident


def play(scenario: Scenario, sandbox: Sandbox, case: Case, say: Callable[[str], None]) -> None:
    """Run the stages as the scenario's operator would. Call it `inside` the sandbox."""

    def decide(store: Store) -> None:
        approve_in_sandbox(sandbox, store)
        say("The drill approves for you. It can do that only inside its sandbox.")

    with stage_runner(case, say) as run:
        advance(case, run, decide=decide if scenario.approves else None, last=scenario.last_stage)
        if scenario.jumps_to_execute:
            run(EXECUTE)
        run(POSTMORTEM)


def approve_in_sandbox(sandbox: Sandbox, store: Store) -> None:
    record, root = store.read(), Sandbox.open(sandbox.root).root
    paths = [record.state_folder, *(record.plan.paths if record.plan else ())]
    if not record.diagnosis or not all(within(os.path.realpath(path), root) for path in paths):
        raise RunbookError(
            "outside_sandbox", "This plan reaches outside the drill's sandbox.", "Only a person may approve it."
        )
    approve(store, by="drill", confirm=record.diagnosis.action or "")
