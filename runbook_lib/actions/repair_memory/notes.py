"""The words of a memory repair."""

from runbook_lib.gate.reasons import reason

WHICH_FILE = reason(
    "no_file_chosen",
    "The files do not show which note is wrong.",
    "Name it in a new `runbook run --symptom wrong_note --file NAME`, or give --fact or --wrong-fact. "
    "--from FILE puts your own text in its place.",
)
WHICH_AGENT = reason(
    "no_agent_chosen", "Several agents could be meant by this file name.", "Run again with --agent ID as well."
)
NOT_MEMORY = reason(
    "file_outside_memory",
    "--file names something that is not a memory file of the workspace.",
    "Run again with a Markdown file at the top of the workspace or in its memory folder, such as --file MEMORY.md.",
)
ONE_FILE = reason(
    "own_file_ambiguous", "Your file can replace only one note.", "Run again with --from FILE and one --file NAME."
)
OWN_FILE_UNUSABLE = reason(
    "own_file_unusable",
    "Your file cannot be read, is not UTF-8 text, is larger than 16 MiB, or still holds the wrong fact.",
    "Correct it, then `runbook resume {id}`.",
)
NO_VERSION = reason(
    "no_earlier_version",
    "Git, the snapshots and the index hold no fitting version of this note.",
    "In a new `runbook run`, choose one of those listed, or give your own with --file NAME --from FILE. "
    "If the change was meant, add --removed-on-purpose.",
)
NOTHING_TO_RESTORE = reason(
    "nothing_to_restore",
    "Git, the snapshots and the index hold nothing that this workspace lacks.",
    "Name a snapshot from elsewhere with `runbook run --from ARCHIVE`, "
    "or start anew with `runbook run --file MEMORY.md --from FILE`.",
)
SAME = reason("nothing_would_change", "Your file is the same as the note.", "Correct it, then `runbook resume {id}`.")
CONFIG_FIRST = reason(
    "workspace_guessed",
    "Without a usable config, where the workspace lies is only a guess.",
    "Mend that first: `runbook run --layer config`.",
)
OTHER_VERSIONS = reason("other_versions", "Other versions are on offer, for a new run with --file and --from.")
INEXACT = reason(
    "note_rebuilt_inexactly",
    "This note is put together from the index, and does not match its recorded hash. Read it afterwards.",
)
LINES_STAY = reason(
    "later_lines_survive",
    "Lines that the earlier version lacks stay, at the end of the note. --wrong-fact TEXT drops a wrong one.",
    unit="lines",
)
LINES_GO = reason("lines_dropped", "These lines leave the note. The snapshot keeps them.", unit="lines")
ONLY_NOTES = reason(
    "only_markdown_restored",
    "Only Markdown that git, a snapshot or the index holds comes back. OpenClaw seeds its own files again.",
    "For other files, unpack a snapshot with `runbook snapshot restore`.",
)
