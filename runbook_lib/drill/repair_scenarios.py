"""Drills of the complaints that need no reset: each ends in a narrow repair, or in knowing that none is due."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runbook_lib import snapshot
from runbook_lib.drill import faults
from runbook_lib.drill.model import ScriptedModel
from runbook_lib.drill.sandbox import Sandbox
from runbook_lib.drill.scenario import Scenario
from runbook_lib.rules.vocabulary import State

Damage = Callable[[Sandbox], object]
_REPAIRED = State.VERIFIED_REPAIR


def take_snapshot(sandbox: Sandbox) -> snapshot.Snapshot:
    """What a careful owner did the day before."""
    folder = sandbox.root / "runbook/snapshots"
    return snapshot.create([sandbox.state, *sandbox.workspaces.values()], folder, label="routine", live=True)


def _after_a_snapshot(damage: Damage) -> Callable[[Sandbox], None]:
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


REPAIR_SCENARIOS = {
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
    "vanished_workspace": Scenario(
        "The workspace is gone, there is no backup, and OpenClaw refuses to run.", _REPAIRED, faults.delete_workspace
    ),
    "reseeded_workspace": Scenario(
        "The workspace holds only OpenClaw's templates again.", _REPAIRED, _after_a_snapshot(faults.reseed_workspace)
    ),
    "overfull_memory": Scenario(
        "MEMORY.md is over its allowance. Nothing is lost, and only its owner can shorten it.",
        State.UNCERTAIN,
        faults.overfill_memory,
    ),
    "misnamed_memory": Scenario(
        "MEMORY.md has a name that OpenClaw skips. Nothing is lost.", State.UNCERTAIN, faults.misname_memory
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
    "unknown_schema": Scenario(
        "A sound database has tables that fit nothing. The runbook asks instead of guessing.",
        State.UNCERTAIN,
        faults.change_schema,
    ),
}
