"""Layers, actions, symptoms and states: the one set of names used by code, notebooks and reports."""

from enum import StrEnum
from typing import NamedTuple


class Layer(StrEnum):
    """Ordered so that each layer depends on those after it."""

    NONE = "none"
    SESSION = "session"
    INDEX = "index"
    WORKSPACE = "workspace"
    CREDENTIALS = "credentials"
    CONFIG = "config"
    STATE = "state"


class State(StrEnum):
    NO_INCIDENT = "no_incident"
    UNCERTAIN = "uncertain"
    OVER_SCOPED = "over_scoped"
    DRY_RUN_REQUIRED = "dry_run_required"
    RESET_PLAN_BLOCKED = "reset_plan_blocked"
    BACKUP_UNVERIFIED = "backup_unverified"
    WORKSPACE_UNPROTECTED = "workspace_unprotected"
    APPROVAL_REQUIRED = "approval_required"
    READY_TO_RESET = "ready_to_reset"
    READY_TO_REPAIR = "ready_to_repair"
    MEMORY_UNVERIFIED = "memory_unverified"
    VERIFIED_RESET = "verified_reset"
    VERIFIED_REPAIR = "verified_repair"


READY = frozenset({State.READY_TO_RESET, State.READY_TO_REPAIR})
VERIFIED = frozenset({State.VERIFIED_RESET, State.VERIFIED_REPAIR})
RESOLVED = VERIFIED | {State.NO_INCIDENT}

LAYER_MEANINGS = {
    Layer.NONE: "Nothing is broken: the fact was never saved, or a new chat lacks unsaved context",
    Layer.SESSION: "The conversation has drifted",
    Layer.INDEX: "Search misses a fact that is in the Markdown",
    Layer.WORKSPACE: "A memory file is wrong or gone",
    Layer.CREDENTIALS: "Credentials and sessions are inconsistent",
    Layer.CONFIG: "The config is invalid, missing or points at the wrong place",
    Layer.STATE: "A database is damaged",
}


class Action(NamedTuple):
    module: str  # in runbook_lib.actions
    permitted_by: tuple[Layer, ...]
    stops_gateway: bool
    summary: str
    options: tuple[str, ...] = ()  # the parts of a request that steer it
    by_choice: bool = False  # nothing is damaged, so it waits for any repair, and may be asked for without a layer

    @property
    def is_reset(self) -> bool:
        return self.module == "reset"


_INSTALL_STATE = (Layer.CONFIG, Layer.CREDENTIALS, Layer.STATE)

# Narrowest first.
ACTIONS = {
    "new_session": Action(
        "new_session", (Layer.SESSION,), False, "Save decisions, then start a clean chat", ("session", "decisions")
    ),
    "reindex": Action("reindex", (Layer.INDEX,), False, "Rebuild the search index from the Markdown"),
    "repair_memory": Action(
        "repair_memory", (Layer.WORKSPACE,), True, "Restore or correct memory files", ("files", "source", "decisions")
    ),
    "save_fact": Action(
        "save_fact", (Layer.WORKSPACE,), False, "Add your lines to memory", ("decisions",), by_choice=True
    ),
    "rename_note": Action(
        "rename_note", (Layer.WORKSPACE,), True, "Give notes a name that OpenClaw reads", by_choice=True
    ),
    "split_memory": Action(
        "split_memory",
        (Layer.WORKSPACE,),
        True,
        "Move parts of an overlong memory file into a note that is searched",
        ("sections", "files"),
        by_choice=True,
    ),
    "trust_file": Action(
        "trust_file", (Layer.WORKSPACE,), True, "Have OpenClaw trust a memory file again", ("files",), by_choice=True
    ),
    "forget": Action(
        "forget", (Layer.WORKSPACE,), True, "Remove one phrase from notes, index and chats", ("phrase",), by_choice=True
    ),
    "wipe": Action("wipe", (Layer.WORKSPACE,), True, "Delete one agent's notes, index and chats", by_choice=True),
    "repair_config": Action(
        "repair_config", _INSTALL_STATE[:2], True, "Put back or correct the config", ("source", "settings", "set_aside")
    ),
    "repair_database": Action(
        "repair_database", (Layer.STATE,), True, "Replace a damaged database", ("source", "set_aside")
    ),
    "finish_upgrade": Action("finish_upgrade", (Layer.STATE,), True, "Migrate an older release's files"),
    "restore": Action("restore", (Layer.STATE,), True, "Bring the whole install back from an archive", ("source",)),
    "config": Action("reset", _INSTALL_STATE, True, "Delete the config file"),
    "config+creds+sessions": Action(
        "reset", _INSTALL_STATE[1:], True, "Delete the config, the credentials and the session folders"
    ),
    "full": Action("reset", (Layer.STATE,), True, "Delete the state folder and every workspace"),
}


def permitted_actions(layer: Layer) -> list[str]:
    """The actions that a failure of `layer` justifies, narrowest first."""
    return [name for name, action in ACTIONS.items() if layer in action.permitted_by]


class Symptom(NamedTuple):
    words: str
    layers: tuple[Layer, ...]  # those that can cause it; the first is assumed when files show nothing


SYMPTOMS = {
    "drifted": Symptom("One chat has gone off track or is stuck", (Layer.SESSION,)),
    "search_miss": Symptom(
        "It cannot find something that it wrote down", (Layer.INDEX, Layer.WORKSPACE, *_INSTALL_STATE)
    ),
    "wrong_note": Symptom("A memory note is wrong, empty or gone", (Layer.WORKSPACE, Layer.CONFIG)),
    "wont_start": Symptom("OpenClaw does not start or answer", (*_INSTALL_STATE, Layer.WORKSPACE)),
}

# What a reset can put back afterwards.
KEEPABLE = (Layer.WORKSPACE, Layer.CONFIG, Layer.CREDENTIALS)

STAGES = ("01_diagnose", "02_plan", "03_backup", "04_approve", "05_execute", "06_verify", "07_postmortem")
