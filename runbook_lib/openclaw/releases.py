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
    records_provenance: bool  # it keeps track of which memory files it trusts
    indexes_user_file: bool  # USER.md is searchable
    has_index_reset: bool  # `memory reset` exists
    reset_follows_state_link: bool  # `full` empties a linked state folder instead of unlinking it
    reset_empties_mount: bool  # `full` empties a mounted state folder instead of giving up at it
    resets_invalid_config: bool  # scope `config` runs although the config is invalid
    every_command_writes: bool  # even a dry run creates and migrates the shared database
    stop_service: tuple[str, ...]  # the command that stops a managed gateway from a script
    agent_search_key: str  # where an agent's own entry overrides the search settings
    agent_schema: int  # PRAGMA user_version of an agent's database
    shared_schema: int  # and of the shared one
    keywords_by_default: bool  # with no provider set and no key, notes are still indexed, for keyword search
    binds_key_to_address: bool  # a provider's own key is not sent to another remote.baseUrl
    prompt_files: tuple[str, ...]  # loaded into every new chat, in this order
    job_files: tuple[str, ...]  # those of them that a scheduled job gets
    subagent_files: tuple[str, ...]
    groups_get_memory: bool  # MEMORY.md is loaded in groups and channels too
    checks_provenance: bool  # MEMORY.md and USER.md are loaded only if the memory plugin vouches for them
    search_waits_for_index: bool  # otherwise the search that notices an edit still misses it
    indexes_chats_unasked: bool  # while all private chats are one, for rememberAcrossConversations
    rolls_over_daily: bool  # unless session.reset says otherwise
    user_allowance: int | None  # characters of USER.md in the prompt, if it has a limit of its own
    loads_inner_links: bool  # a prompt file may be a link to another file of the workspace
    user_template: str  # SHA-256 of the USER.md that a new workspace gets
    user_placeholder: str  # a line of that template
    own_sections: str  # top-level config keys beside COMMON_SECTIONS
    foreign_keys: tuple[str, ...]  # the other release's keys, which make a config invalid

    @property
    def commands_at_once(self) -> int:
        return 1 if self.every_command_writes else 2


COMMON_SECTIONS = (
    "$schema accessGroups acp agents approvals auth bindings broadcast browser channels commands cron diagnostics"
    " discovery env gateway hooks logging mcp memory messages meta models nodeHost plugins proxy secrets security"
    " session skills surfaces talk tools transcripts ui update wizard"
)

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
        records_provenance=True,
        indexes_user_file=True,
        has_index_reset=True,
        reset_follows_state_link=True,
        reset_empties_mount=True,
        resets_invalid_config=True,
        every_command_writes=False,
        stop_service=("gateway", "stop", "--force"),
        agent_search_key="memory.search",
        agent_schema=23,
        shared_schema=18,
        keywords_by_default=True,
        binds_key_to_address=True,
        prompt_files=("AGENTS.md", "SOUL.md", "IDENTITY.md", "USER.md", "BOOTSTRAP.md", "MEMORY.md"),
        job_files=("AGENTS.md", "SOUL.md", "IDENTITY.md", "USER.md"),
        subagent_files=("AGENTS.md",),
        groups_get_memory=False,
        checks_provenance=True,
        search_waits_for_index=False,
        indexes_chats_unasked=True,
        rolls_over_daily=False,
        user_allowance=4000,
        loads_inner_links=False,
        user_template="46e0d8c937df7b104de97a23c58537292672654194879ca9f76b02075e022555",
        user_placeholder="- Prefer ...",
        own_sections="attachments cloudWorkers desktop telemetry tts worktreeAcceleration worktreeRoot",
        foreign_keys=("agents.defaults.memorySearch",),
    ),
    Dialect(
        release="2026.7.1-2",
        since=(0, 0),
        search_key="agents.defaults.memorySearch",
        roster_is_map=False,
        workspace_follows_state=False,
        moves_legacy_state=True,
        chats_in_database=False,
        records_provenance=False,
        indexes_user_file=False,
        has_index_reset=False,
        reset_follows_state_link=False,
        reset_empties_mount=False,
        resets_invalid_config=False,
        every_command_writes=True,
        stop_service=("gateway", "stop"),
        agent_search_key="memorySearch",
        agent_schema=1,
        shared_schema=1,
        keywords_by_default=False,
        binds_key_to_address=False,
        prompt_files=(
            *("AGENTS.md", "SOUL.md", "TOOLS.md", "IDENTITY.md"),
            *("USER.md", "HEARTBEAT.md", "BOOTSTRAP.md", "MEMORY.md"),
        ),
        job_files=("AGENTS.md", "SOUL.md", "TOOLS.md", "IDENTITY.md", "USER.md"),
        subagent_files=("AGENTS.md", "TOOLS.md"),
        groups_get_memory=True,
        checks_provenance=False,
        search_waits_for_index=True,
        indexes_chats_unasked=False,
        rolls_over_daily=True,
        user_allowance=None,
        loads_inner_links=True,
        user_template="e418ca9a680553b3ad8f54aecb0d403330810bb77826ab5251cc1dc13368fe16",
        user_placeholder="- **Name:**",
        own_sections="audio audit canvasHost cli commitments crestodian marketplaces media tui web",
        foreign_keys=("agents.entries", "memory.search"),
    ),
)

TESTED = tuple(dialect.release for dialect in DIALECTS)
# A workspace keeps the USER.md of the release that made it.
USER_TEMPLATES = frozenset(dialect.user_template for dialect in DIALECTS)
USER_PLACEHOLDERS = frozenset(dialect.user_placeholder for dialect in DIALECTS)

VERSION = re.compile(r"(\d{4})\.(\d{1,2})\.\d+(?:-(?:[a-z]+\.)?\d+)?")


def dialect_of(version: str | None) -> Dialect:
    """The row for a release: the nearest one if it is untested, the newest if it is unknown."""
    match = VERSION.match(version or "")
    if not match:
        return DIALECTS[0]
    return next(row for row in DIALECTS if (int(match[1]), int(match[2])) >= row.since)


def is_newer(release: str, than: str) -> bool:
    """2026.7.1-beta.2 comes before 2026.7.1, and 2026.7.1-2 after it. One that is unknown is not newer."""

    def order(found: re.Match[str]) -> tuple[int, ...]:
        year, month, patch, *rest = map(int, re.findall(r"\d+", found[0]))
        return year, month, patch, not re.search("[a-z]", found[0]), *rest

    ours, theirs = VERSION.match(release), VERSION.match(than)
    return bool(ours and theirs and order(ours) > order(theirs))


def needs_migration(release: str, to: str) -> bool:
    return dialect_of(release).since < dialect_of(to).since
