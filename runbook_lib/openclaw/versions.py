"""Every way in which the supported OpenClaw releases differ. A new release is one more row."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    release: str  # the release that this row was tested against
    since: tuple[int, int]  # the first year and month that is read this way
    search_key: str  # where the config holds the memory search settings
    roster_is_map: bool  # agents.entries{} is understood, beside agents.list[]
    workspace_follows_state: bool  # the default workspace moves with the state folder
    moves_legacy_state: bool  # any command renames ~/.clawdbot, unless the state folder is named
    chats_in_database: bool  # so no reset short of `full` removes them
    keys_in_agent_database: bool  # stored API keys; otherwise they are in the shared database
    indexes_user_file: bool  # USER.md is searchable
    has_index_reset: bool  # `memory reset` exists
    reset_follows_state_link: bool  # `full` empties a linked state folder instead of unlinking it
    resets_invalid_config: bool  # scope `config` runs although the config is invalid
    parallel_local_turns: bool  # `agent --local` does not lock the state folder


# Newest first.
DIALECTS = (
    Dialect(
        release="2026.9.6",
        since=(2026, 8),
        search_key="memory.search",
        roster_is_map=True,
        workspace_follows_state=True,
        moves_legacy_state=False,
        chats_in_database=True,
        keys_in_agent_database=False,
        indexes_user_file=True,
        has_index_reset=True,
        reset_follows_state_link=True,
        resets_invalid_config=True,
        parallel_local_turns=False,
    ),
    Dialect(
        release="2026.7.1-2",
        since=(0, 0),
        search_key="agents.defaults.memorySearch",
        roster_is_map=False,
        workspace_follows_state=False,
        moves_legacy_state=True,
        chats_in_database=False,
        keys_in_agent_database=True,
        indexes_user_file=False,
        has_index_reset=False,
        reset_follows_state_link=False,
        resets_invalid_config=False,
        parallel_local_turns=True,
    ),
)

TESTED = tuple(dialect.release for dialect in DIALECTS)

VERSION = re.compile(r"(\d{4})\.(\d{1,2})\.\d+(?:-(?:[a-z]+\.)?\d+)?")


def dialect_of(version: str | None) -> Dialect:
    """The row for a release: the nearest one if it is untested, the newest if it is unknown."""
    match = VERSION.match(version or "")
    if not match:
        return DIALECTS[0]
    return next(row for row in DIALECTS if (int(match[1]), int(match[2])) >= row.since)
