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
    "`runbook run` offers sections to move into a note that is searched. Or raise the limit, if a setting is named."
)
_RENAME: LiteralString = (
    "Make it a regular UTF-8 file, not a link, named MEMORY.md or USER.md, or ending in .md inside the memory folder."
)
_SAVE: LiteralString = "To have the agent know it, save the line with `runbook run --save TEXT`."
_SET: LiteralString = "If that is not meant, change the setting with `runbook run --layer config --set KEY=VALUE`."
_TAKE_ONE: LiteralString = (
    "If one of these lines is what you mean, run the same command with its words. None was acted on."
)

# fmt: off
_ROWS = (
    _row("shared_database_damaged", Layer.STATE, "fault", "repair_database",
         "The shared database is damaged. OpenClaw may blame the config for it.",
         "`runbook run` replaces it, and says first which keys that costs."),
    _row("agent_database_damaged", Layer.STATE, "fault", "repair_database",
         "An agent's database is damaged. Beside the index it holds chats or keys.",
         "`runbook run` replaces it, and says first which chats or keys that costs."),
    _row("upgrade_unfinished", Layer.STATE, "fault", "finish_upgrade",
         "The program has been upgraded, but the config or the databases are still those of an older release.",
         "`runbook run` takes a snapshot, migrates them and compares the result. Delete no setting that OpenClaw"
         " refuses: they have moved. Installing the older release again also works."),
    _row("release_too_old", Layer.STATE, "fault", None,
         "The files were written by a newer OpenClaw than the program. Nothing is wrong with them.",
         "Install the newer release, or put it first on PATH. Change nothing in the files."),
    _row("container_unknown", Layer.NONE, "suspicion", None,
         "This install looks like a container's, but which container uses it, and with which mounts, is unknown."
         " So is where its notes lie, and nothing was judged.",
         "Make `docker ps` or `podman ps` work, or name it with --container; `docker compose create` brings back one"
         " that was removed. If OpenClaw now runs on this machine itself, give --container none."),
    _row("memory_unmounted", Layer.WORKSPACE, "fault", None,
         "This lies outside every mount of the container. It is in no snapshot, and goes when the container is"
         " removed or updated.",
         "Do not remove the container. Copy the folder out with `docker cp NAME:FOLDER DIR` or `podman cp`, then"
         " create the container again with DIR mounted at FOLDER."),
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
    _row("search_quota_spent", Layer.CONFIG, "suspicion", "repair_config",
         "The embedding provider answers that its quota is spent, so every search fails.",
         "Top it up, or let `runbook run` set the provider to `none` for keyword search. A reindex would not help."),
    _row("search_runtime_missing", Layer.CONFIG, "suspicion", "repair_config",
         "The embedding provider comes from a plugin that is not installed, or is switched off.",
         "Install or enable the plugin and restart the gateway, or let `runbook run` change the named setting."),
    _row("search_provider_silent", Layer.NONE, "suspicion", None,
         "The embedding provider did not answer OpenClaw's probe.",
         "Is it running, and can this machine reach it? `openclaw memory status --deep` asks it again."),
    _row("search_without_key", Layer.CONFIG, "notice", None,
         "No embedding provider is set up, so search can match only by keyword, and on 2026.7 not at all.",
         "Give the default provider a key, or set the search provider to `none`."),
    _row("memory_plugin_withholds", Layer.CONFIG, "fault", "repair_config",
         "A plugin fills the memory slot, and OpenClaw withholds MEMORY.md and USER.md as it does not vouch for them.",
         "Update the plugin, or give the slot back to memory-core with `runbook run --layer config --set KEY=VALUE`."),
    _row("prompt_unexplained", Layer.NONE, "suspicion", None,
         "OpenClaw's own report shows that a chat did not get a memory file as it stands, and no setting explains it.",
         "Does a hook or plugin change the prompt (`openclaw hooks list`, `openclaw plugins list`), or does the job"
         " run with lightContext? After a change, send the chat a message and check again."),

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
    _row("memory_over_allowance", Layer.WORKSPACE, "fault", "split_memory",
         "A memory file is longer than its share of the prompt. Nothing is lost, but a chat does not see its middle.",
         _MAKE_ROOM, "characters"),
    _row("memory_file_skipped", Layer.WORKSPACE, "fault", None,
         "Memory files have a name or form that OpenClaw skips. Nothing is lost, but the agent does not see them.",
         _RENAME, "files"),
    _row("memory_untrusted", Layer.WORKSPACE, "fault", "trust_file",
         "OpenClaw no longer trusts a memory file, and withholds it from every chat. The agent saved it after an"
         " outside edit, for a stranger, or after reading the web. A new chat does not help.",
         "`runbook run` shows you its text, and has OpenClaw trust it again if you approve.", "files"),
    _row("memory_trust_at_risk", Layer.WORKSPACE, "notice", None,
         "A memory file was edited outside the agent. At the agent's next save to it, OpenClaw will stop loading it.",
         "`runbook run --action trust_file` shows you its text, and prevents that if you approve.", "files"),
    _row("workspace_not_owned", Layer.WORKSPACE, "fault", None,
         "Files of this agent belong to another user, so OpenClaw cannot write them. Turns or saves fail.",
         "As root, give them back with the command that is shown.", "files"),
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
    _row("index_settings_changed", Layer.INDEX, "fault", "reindex",
         "Search is paused, because its settings have changed since the index was built.", _REINDEX),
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
         "The fact is no longer in the Markdown, but an earlier version of a note has it.", _RESTORE),
    _row("fact_in_skipped_file", Layer.WORKSPACE, "fault", None,
         "The fact is saved, but in a file that is neither loaded nor searched.", _RENAME),
    _row("fact_saved_elsewhere", Layer.WORKSPACE, "fault", None,
         "The fact was saved outside the workspace, where it is neither loaded nor searched.",
         _SAVE),
    _row("fact_cut_off", Layer.WORKSPACE, "fault", None,
         "The fact is saved, but in the part of a file that does not fit into the prompt.", _MAKE_ROOM),
    _row("fact_not_indexed", Layer.INDEX, "fault", "reindex",
         "The fact is in the Markdown but not in the index, so search can miss it.", _REINDEX),
    _row("fact_loaded", Layer.NONE, "notice", None,
         "The fact is in a file that this chat is given at each turn.",
         "If one chat still does not know it, run `runbook run --symptom drifted`."),
    _row("fact_searchable", Layer.NONE, "notice", None,
         "The fact is in a note that this chat's search finds. Unless it is loaded too, the agent must look it up.",
         "Ask the agent to search its memory. To have it always known, ask it to save the line in MEMORY.md."),
    _row("fact_search_off", Layer.NONE, "notice", None,
         "The fact is saved, but this chat is not given it and cannot search for it.",
         "Mend what stops search: it is listed above."),
    _row("fact_only_in_chat", Layer.NONE, "notice", None,
         "The fact was said in a chat, and no note has it in these words.", _SAVE),
    _row("fact_left_chat", Layer.NONE, "notice", None,
         "That chat has since been compacted, rolled over or reset, so the agent no longer has the words.", _SAVE),
    _row("fact_kept_apart", Layer.NONE, "notice", None,
         "The fact is in a file that only some chats see, or none.", _SAVE),
    _row("fact_near_match", Layer.NONE, "notice", None,
         "The phrase is in no note as typed, but some lines come near it.", _TAKE_ONE),
    _row("fact_with_other_agent", Layer.NONE, "notice", None,
         "The fact is in another agent's memory. Agents do not share their notes, and `bindings` in the config"
         " decides which of them answers a chat.", _SAVE),
    _row("fact_never_saved", Layer.NONE, "notice", None,
         "No note, earlier version or chat has this phrase. If it was saved, it was worded differently.",
         "Try fewer words, or others. If it was never saved, save it with `runbook run --save TEXT`."),
    _row("fact_untraceable", Layer.NONE, "suspicion", None,
         "The phrase could not be traced to the end, because a note, an index or the chats cannot be read.",
         "May you read this agent's files, and do `openclaw sessions` and `openclaw memory status` work?"),
    _row("wrong_fact_saved", Layer.WORKSPACE, "fault", "repair_memory",
         "The wrong fact is in the Markdown.",
         "`runbook run` takes it out of the notes. For a secret, `runbook forget` also takes it out of old chats.",
         "files"),
    _row("wrong_fact_indexed", Layer.INDEX, "fault", "reindex",
         "The wrong fact is gone from the Markdown, but search still finds it.", _REINDEX, "files"),
    _row("wrong_fact_in_indexed_chat", Layer.INDEX, "fault", None,
         "The wrong fact is in an earlier chat that is indexed, and a reindex would read that chat again.",
         "`runbook forget` asks for the phrase, and takes it out of every chat, note and index.", "chats"),
    _row("wrong_fact_in_chat", Layer.SESSION, "fault", "new_session",
         "The wrong fact is in the history of a current chat.",
         "`runbook run` saves the decisions that you give, then starts that chat afresh.", "chats"),
    _row("wrong_fact_near_match", Layer.NONE, "notice", None,
         "The wrong fact is nowhere as typed, but some lines come near it.", _TAKE_ONE),
    _row("wrong_fact_absent", Layer.NONE, "notice", None,
         "The wrong fact is in no memory file, indexed note or current chat.",
         "If the agent still says it, trace a shorter phrase."),
)

# A limit may have been chosen. It is a notice until it is the cause of the complaint; then it is what its row says.
_LIMITS = (
    _row("search_off", Layer.CONFIG, "fault", "repair_config",
         "Memory search is switched off, so the index was not examined.", _SET),
    _row("search_tool_denied", Layer.CONFIG, "fault", "repair_config",
         "Tool policy keeps memory_search from this chat, so it cannot look anything up.", _SET),
    _row("search_skips_notes", Layer.CONFIG, "fault", "repair_config",
         "Search is set to cover chats, and not the notes.", _SET),
    _row("search_scope_denied", Layer.CONFIG, "fault", "repair_config",
         "QMD replaces OpenClaw's own search, and does not answer groups or channels.", _SET),
    _row("search_misses_script", Layer.CONFIG, "fault", "repair_config",
         "Keyword search finds no word inside Chinese, Japanese, Korean or Thai text with the default tokenizer.",
         "Set the tokenizer to trigram with `runbook run --layer config --set KEY=VALUE`. That rebuilds the index."),
    _row("search_failed", Layer.NONE, "suspicion", None,
         "OpenClaw told the agent that its last search was unavailable.",
         "Is the error still there? `openclaw memory status --deep` asks again."),
    _row("tools_vary", Layer.NONE, "suspicion", None,
         "Tool policy depends on the sender or the group, so files cannot tell whether this chat may search.",
         "Does the rule that is named allow memory_search? Send /tools in that chat."),
    _row("memory_plugin", Layer.NONE, "suspicion", None,
         "A plugin or QMD replaces OpenClaw's own memory, and files cannot tell what it finds. On 2026.9 a plugin"
         " can also keep MEMORY.md and USER.md out of the prompt.",
         "Send the chat a message and check again: its prompt is then on record. For search, ask that plugin."),
    _row("prompt_switched_off", Layer.CONFIG, "fault", "repair_config",
         "contextInjection keeps the workspace's files out of this chat's prompt.", _SET),
    _row("prompt_left_to_runtime", Layer.NONE, "suspicion", None,
         "This model usually runs on Codex, which is told to search MEMORY.md instead of being given it.",
         "Ask the agent to search its memory. Send the chat a message and check again: its prompt is then on record."),
    _row("session_gets_no_file", Layer.WORKSPACE, "fault", None,
         "By design, OpenClaw does not give this file to this kind of session. No setting changes that.",
         "Put what it must know into its own instructions, or into AGENTS.md, which every kind of session gets."),
    _row("save_tools_denied", Layer.CONFIG, "fault", "repair_config",
         "Tool policy leaves this chat no way to write a file, so asking it to remember is useless.", _SET),
    _row("sandbox_cannot_save", Layer.CONFIG, "fault", "repair_config",
         "This chat runs in a sandbox that cannot write to the workspace, so what it saves is not remembered.", _SET),
    _row("saves_go_elsewhere", Layer.CONFIG, "suspicion", None,
         "The agent works in another folder than its workspace, and a save by a relative path lands there.",
         "Give the workspace's full path for memory files in AGENTS.md, or remove the setting."),
    _row("memory_read_only", Layer.WORKSPACE, "fault", None,
         "Memory files are read-only, so the agent cannot save to them.",
         "If that is not meant, make them writable with `chmod u+w`.", "files"),
)
# fmt: on

CAUSES: dict[str, Finding] = {row.code: row for row in _LIMITS}
FINDINGS: dict[str, Finding] = {row.code: row for row in _ROWS} | {
    row.code: row.model_copy(update={"severity": "notice", "certain": True, "action": None}) for row in _LIMITS
}


def as_cause(finding: Finding) -> Finding:
    row = CAUSES.get(finding.code, finding)
    return finding.model_copy(update={"severity": row.severity, "certain": row.certain, "action": row.action})
