"""The words of a config repair."""

from runbook_lib.gate.reasons import reason

NO_GOOD_COPY = reason(
    "no_good_config",
    "OpenClaw accepts no earlier copy of the config, and no single setting mends it.",
    "In a new `runbook run`, give your own with --from FILE, correct a key with --set KEY=VALUE, "
    "or move the config away for onboarding with --set-aside. With no config at all, onboard as listed.",
)
WHAT_TO_CHANGE = reason(
    "no_change_chosen",
    "The files do not show what is wrong with the config.",
    "In a new `runbook run --layer config`, choose a copy with --from, or change a key with --set KEY=VALUE.",
)
CREDENTIALS = reason(
    "credentials_not_in_config",
    "This repair changes the config only, and no file shows which credential is wrong.",
    "Log in again with `openclaw channels login` or `openclaw models auth login`. For a key in the config, run again "
    "with --set KEY=VALUE. To clear all credentials, run again with --action config+creds+sessions.",
)
BAD_SETTING = reason(
    "bad_setting",
    "A value of --set is not of the form KEY=VALUE.",
    "Run again with, for example, --set gateway.port=18789. KEY= with no value removes the key.",
)
NOTHING_TO_SET_IN = reason(
    "config_cannot_be_edited",
    "The config is missing or does not parse, so no key can be set in it.",
    "Run again with --from as well, and one of the copies listed or your own file.",
)
NO_SUCH_COPY = reason(
    "no_such_copy",
    "What --from names is neither a readable file of at most 16 MiB nor a copy on offer.",
    "Run again with one of those listed, or with the path of your own file.",
)
REFUSED = reason(
    "config_refused",
    "OpenClaw does not accept the config that would result.",
    "Correct what it objects to, then run again.",
)
SAME = reason("nothing_would_change", "The config is like that already.", "Run again with another --from or --set.")
CONTRADICTION = reason(
    "options_contradict",
    "--set-aside leaves no config for --from or --set to work on.",
    "Run again with one or the other.",
)
ACCEPTED = reason(
    "config_accepted", "OpenClaw accepts the new config. It was asked about a copy, away from the install."
)
OTHER_COPIES = reason("other_copies", "Other copies are on offer, for a new run with --from.")
OLDER = reason("later_settings_lost", "Settings that the copy lacks go. The diff shows those that can still be read.")
AGENTS_GO = reason("agents_unlisted", "The new config does not name these agents. Their files stay.", unit="agents")
LEFT_BEHIND = reason("workspace_left_behind", "Notes in the folder that the config names now stay there.", unit="files")
KEYWORDS_ONLY = reason(
    "search_by_keyword",
    "Search will match by keyword only, not by meaning.",
    "To keep the provider, give it a working key instead, for example with --set.",
)
SETTINGS_GO = reason("config_lost", "No setting is in force until you onboard. The old file stays, under another name.")
ALREADY_GONE = reason(
    "no_config_to_set_aside", "There is no config to set aside.", "Make a new one with the commands listed."
)
