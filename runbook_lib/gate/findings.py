"""Every finding that a diagnosis can make. The manual's table of codes is generated from this one."""

from typing import Literal, LiteralString

from runbook_lib.gate.reasons import Finding
from runbook_lib.gate.vocabulary import Layer

_Kind = Literal["fault", "suspicion", "notice"]


def _row(
    code: LiteralString,
    layer: Layer,
    kind: _Kind,
    action: str | None,
    text: LiteralString,
    next: LiteralString,
    unit: LiteralString = "",
) -> Finding:
    """The words are literals, so that nothing private can get into them."""
    severity: Literal["fault", "notice"] = "notice" if kind == "notice" else "fault"
    certain = kind != "suspicion"
    return Finding.model_construct(
        code=code, layer=layer, severity=severity, certain=certain, action=action, text=text, next=next, unit=unit
    )


_PUT_BACK_CONFIG: LiteralString = "`runbook run` offers the earlier copies that OpenClaw accepts."
_RESTORE: LiteralString = (
    "`runbook run` looks for earlier versions. Do not reindex or search first: the index may hold the last copy."
    " If the change was meant, add --removed-on-purpose."
)
_REINDEX: LiteralString = "`runbook run` rebuilds the index from the Markdown; chats and keys stay."
_GIVE_KEY: LiteralString = (
    "Give it a working key, or let `runbook run` set the provider to `none` for keyword search."
    " A reindex alone would not help."
)
_MAKE_ROOM: LiteralString = (
    "Move detail into daily notes, which are searched, or raise agents.defaults.bootstrapMaxChars and"
    " bootstrapTotalMaxChars. On 2026.9 no setting lifts the user file above 4,000 characters."
)
_RENAME: LiteralString = (
    "Make it a regular UTF-8 file, not a link, named MEMORY.md or USER.md, or ending in .md inside the memory folder."
)
_SAVE: LiteralString = "Ask the agent to save it to memory, or write it into MEMORY.md yourself."

# fmt: off
_ROWS = (
    _row("shared_database_damaged", Layer.STATE, "fault", "repair_database",
         "The shared database is damaged. OpenClaw may blame the config for it.",
         "`runbook run` replaces it, and says first which keys that costs."),
    _row("agent_database_damaged", Layer.STATE, "fault", "repair_database",
         "An agent's database is damaged. Beside the index it holds chats or keys.",
         "`runbook run` replaces it, and says first which chats or keys that costs."),
    _row("database_unknown", Layer.NONE, "suspicion", None,
         "A database cannot be read, or its tables are not the ones that the runbook knows.",
         "May you read the file, and did a newer OpenClaw or another program write it?"),

    _row("config_missing", Layer.CONFIG, "fault", "repair_config", "The config file is missing.", _PUT_BACK_CONFIG),
    _row("config_unparsable", Layer.CONFIG, "fault", "repair_config",
         "The config, or a file that it includes, is cut short, absent or not JSON5.", _PUT_BACK_CONFIG),
    _row("config_unreadable", Layer.NONE, "suspicion", None,
         "The config is forbidden, not a file or larger than 16 MiB, or OpenClaw fails while it reads it.",
         "Is this the right path, and are you the user that runs OpenClaw?"),
    _row("config_invalid", Layer.CONFIG, "fault", "repair_config",
         "The config holds settings that OpenClaw refuses.", _PUT_BACK_CONFIG),
    _row("config_gutted", Layer.CONFIG, "suspicion", "repair_config",
         "The config has lost its gateway mode and most of the settings that its last copy holds.",
         _PUT_BACK_CONFIG, "settings"),
    _row("config_swapped", Layer.CONFIG, "suspicion", "repair_config",
         "The config was swapped for an older one, which lacks later settings or agents.",
         "`runbook run` offers the later copies. If the change was meant, add --removed-on-purpose."),
    _row("config_set_aside", Layer.CONFIG, "notice", None,
         "OpenClaw has set aside a config with settings that the present one lacks.",
         "If you miss them, `runbook run --layer config` offers that copy."),
    _row("agent_unlisted", Layer.CONFIG, "notice", None,
         "An agent has a database here, but the config does not name it.",
         "If you still want it, add it again with `openclaw agents add` and its old workspace."),
    _row("workspace_misplaced", Layer.CONFIG, "fault", "repair_config",
         "The config points at an empty or template workspace, while the agent's memory lies nearby.",
         "The memory is misplaced, not lost. `runbook run` points the config at it."),
    _row("workspace_maybe_misplaced", Layer.CONFIG, "suspicion", "repair_config",
         "The workspace holds no memory, while a folder nearby that no agent uses does.",
         "If that is this agent's memory, `runbook run` points the config at it. If not, add --removed-on-purpose."),
    _row("workspace_unplaced", Layer.NONE, "suspicion", None,
         "The workspace's path is relative or uses a variable that is not set here, and leads nowhere.",
         "Which folder does the gateway use? Set the variable, or make the path absolute."),
    _row("search_key_missing", Layer.CONFIG, "suspicion", "repair_config",
         "Search needs an embedding provider, and no usable key is in the config, the variables or the stored keys.",
         _GIVE_KEY),
    _row("search_key_rejected", Layer.CONFIG, "fault", "repair_config",
         "The embedding provider refuses its key.", _GIVE_KEY),
    _row("search_provider_silent", Layer.NONE, "suspicion", None,
         "The embedding provider did not answer OpenClaw's probe.",
         "Is it running, and can this machine reach it? `openclaw memory status --deep` asks it again."),
    _row("search_without_key", Layer.CONFIG, "notice", None,
         "No embedding provider is set up, so search can match only by keyword, and on 2026.7 not at all.",
         "Give the default provider a key, or set the search provider to `none`."),
    _row("search_off", Layer.CONFIG, "notice", None,
         "OpenClaw's own memory search is switched off or replaced, so its index was not examined.",
         "Nothing, if that is meant."),

    _row("workspace_vanished", Layer.WORKSPACE, "fault", "repair_memory",
         "A workspace that was in use is gone or empty.",
         "If it is on a disk that is not mounted, mount it. Otherwise `runbook run` looks for earlier versions."
         " Do not reindex or search first: the index may hold the last copy."),
    _row("workspace_reseeded", Layer.WORKSPACE, "fault", "repair_memory",
         "The workspace holds only templates, while the index remembers notes.", _RESTORE, "files"),
    _row("note_gone", Layer.WORKSPACE, "fault", "repair_memory",
         "Notes that are indexed are no longer on disk.", _RESTORE, "files"),
    _row("note_emptied", Layer.WORKSPACE, "fault", "repair_memory",
         "Notes are empty, while their indexed copies are not.", _RESTORE, "files"),
    _row("note_overwritten", Layer.WORKSPACE, "suspicion", "repair_memory",
         "Notes have lost most of what their indexed copies hold.", _RESTORE, "files"),
    _row("memory_over_allowance", Layer.WORKSPACE, "fault", None,
         "A memory file is longer than its share of the prompt. Nothing is lost, but a chat does not see its middle.",
         _MAKE_ROOM, "characters"),
    _row("memory_file_skipped", Layer.WORKSPACE, "fault", None,
         "Memory files have a name or form that OpenClaw skips. Nothing is lost, but the agent does not see them.",
         _RENAME, "files"),
    _row("memory_file_empty", Layer.WORKSPACE, "notice", None,
         "A file that every chat loads is empty, and the index holds no earlier copy.",
         "If it should not be, `runbook run --symptom wrong_note` looks for earlier versions.", "files"),
    _row("memory_file_too_large", Layer.WORKSPACE, "notice", None,
         "Files among the notes are larger than 16 MiB, and were not examined.",
         "Move an export or a log out of the memory folder; split a note.", "files"),
    _row("workspace_unused", Layer.WORKSPACE, "notice", None,
         "The workspace does not exist, and nothing shows that it ever did.",
         "Nothing: OpenClaw makes it at the agent's first turn."),

    _row("index_orphaned", Layer.INDEX, "fault", "reindex",
         "Rows of the index refer to rows that are gone, which stops search and indexing.", _REINDEX),
    _row("index_model_changed", Layer.INDEX, "fault", "reindex",
         "The index was built with another embedding provider or model than search would use now.", _REINDEX),
    _row("index_chunks_lost", Layer.INDEX, "fault", "reindex",
         "The index lists notes as up to date but lacks their text, so search misses them.", _REINDEX, "files"),
    _row("index_stale", Layer.INDEX, "fault", "reindex",
         "Notes differ from their indexed copies, and indexing has passed them by.", _REINDEX, "files"),
    _row("index_leftovers", Layer.INDEX, "fault", "reindex",
         "The index still holds text that was removed on purpose.", _REINDEX, "files"),
    _row("index_lagging", Layer.INDEX, "notice", None,
         "The index has not yet caught up with the latest edits.",
         "Nothing: OpenClaw catches up when it searches. If it misses something, trace that with --fact.", "files"),
    _row("index_not_built", Layer.INDEX, "notice", None,
         "The notes have not been indexed yet.", "Nothing: OpenClaw builds the index at the first search.", "files"),

    _row("fact_lost", Layer.WORKSPACE, "fault", "repair_memory",
         "The fact is no longer in the Markdown, but the index or the workspace's git history has it.", _RESTORE),
    _row("fact_in_skipped_file", Layer.WORKSPACE, "fault", None,
         "The fact is saved, but in a file that is neither loaded nor searched.", _RENAME),
    _row("fact_cut_off", Layer.WORKSPACE, "fault", None,
         "The fact is saved, but in the part of a file that does not fit into the prompt.", _MAKE_ROOM),
    _row("fact_not_indexed", Layer.INDEX, "fault", "reindex",
         "The fact is in the Markdown but not in the index, so search can miss it.", _REINDEX),
    _row("fact_loaded", Layer.NONE, "notice", None,
         "The fact is in a file that every new private chat loads.",
         "If one chat still does not know it, run `runbook run --symptom drifted`."),
    _row("fact_searchable", Layer.NONE, "notice", None,
         "The fact is in an indexed note. Older notes are searched, not loaded, so a new chat must look it up.",
         "Ask the agent to search its memory. To have it always known, move it into MEMORY.md."),
    _row("fact_search_off", Layer.NONE, "notice", None,
         "The fact is in a note that is not loaded, and OpenClaw's own search is switched off or replaced.",
         "Switch search on, or move the fact into MEMORY.md."),
    _row("fact_only_in_chat", Layer.NONE, "notice", None, "The fact was said in a chat, but never saved.", _SAVE),
    _row("fact_with_other_agent", Layer.NONE, "notice", None,
         "The fact is in another agent's memory. Agents do not share their notes.", _SAVE),
    _row("fact_never_saved", Layer.NONE, "notice", None,
         "The phrase is in no memory file, index or chat: it was never saved, or in other words.",
         "Try a shorter phrase. If it was once there, `runbook run --symptom wrong_note` looks in the snapshots."),
    _row("fact_untraceable", Layer.NONE, "suspicion", None,
         "The phrase could not be traced to the end, because a note, an index or the chats cannot be read.",
         "May you read this agent's files, and do `openclaw sessions` and `openclaw memory status` work?"),
    _row("wrong_fact_saved", Layer.WORKSPACE, "fault", "repair_memory",
         "The wrong fact is in the Markdown.",
         "`runbook run` puts an earlier version, or your corrected file, in its place.", "files"),
    _row("wrong_fact_indexed", Layer.INDEX, "fault", "reindex",
         "The wrong fact is gone from the Markdown, but search still finds it.", _REINDEX, "files"),
    _row("wrong_fact_in_chat", Layer.SESSION, "fault", "new_session",
         "The wrong fact is in the history of a current chat.",
         "`runbook run` saves the decisions that you give, then starts that chat afresh.", "chats"),
    _row("wrong_fact_absent", Layer.NONE, "notice", None,
         "The wrong fact is in no memory file, indexed note or current chat.",
         "If the agent still says it, trace a shorter phrase."),
)
# fmt: on

FINDINGS: dict[str, Finding] = {finding.code: finding for finding in _ROWS}
