"""What the config lets one chat do: its kind, its sandbox, and the tools with which it searches and saves."""

import json
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, NamedTuple

from runbook_lib.files import children
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.config import dig, text_of
from runbook_lib.openclaw.install import Install

Kind = Literal["private", "group", "job", "subagent"]

# By the part of a key that follows `agent:ID:`. The first match decides.
_KINDS: dict[Kind, str] = {
    "subagent": r"subagent:",
    "job": r"cron:",
    "private": r"([^:]+:){0,2}(direct|dm):.",
    "group": r"([^:]+:){0,2}(group|channel):.|(whatsapp:)?[^:]+@g\.us$|discord:([^:]+:)?guild-[^:]+:channel-[^:]+$",
}
# The other names by which a list of tools can mean each.
_NAMES = {
    "memory_search": ("group:memory", "group:openclaw", "group:plugins", "memory-core"),
    "memory_get": ("group:memory", "group:openclaw", "group:plugins", "memory-core"),
    "write": ("group:fs",),
    "edit": ("group:fs",),
    "apply_patch": ("group:fs", "apply-patch"),
    "exec": ("group:runtime", "bash"),
}
_TO_SEARCH, _TO_SAVE = ("memory_search", "memory_get"), ("write", "edit")
_CAN_WRITE = (*_TO_SAVE, "apply_patch", "exec")  # a sandbox has these by default, and no memory tool
_NARROW_PROFILES = ("minimal", "messaging")  # they have none of the tools above


class Obstacle(NamedTuple):
    """Something between an agent and its memory."""

    code: str  # of the finding
    evidence: str
    setting: str = ""  # KEY=JSON, if one setting removes it
    certain: bool = True


class Setting(NamedTuple):
    key: str  # as --set takes it
    value: Any  # None if it is not set

    def __str__(self) -> str:
        return f"{self.key}: {json.dumps(self.value, ensure_ascii=False)}"

    @property
    def names(self) -> list[str]:
        return [name for name in self.value if isinstance(name, str)] if isinstance(self.value, list) else []

    def at(self, key: str) -> "Setting":
        return Setting(f"{self.key}.{key}", dig(self.value, key))

    def to(self, value: object) -> str:
        return f"{self.key}={json.dumps(value, ensure_ascii=False)}"


class Chat(NamedTuple):
    key: str
    kind: Kind
    sandbox: Setting | None  # its workspaceAccess, if it runs in one


def shared(install: Install, key: str) -> Setting:
    return Setting(key, install.config.get(key))


def nearest(*levels: Setting) -> Setting:
    """The first that is set, or else the last."""
    return next((level for level in levels if level.value is not None), levels[-1])


def own(agent: Agent, key: str) -> Setting:
    return Setting(agent.entry, agent.settings).at(key)


def setting_of(install: Install, agent: Agent, key: str) -> Setting:
    """The agent's own, or else that of agents.defaults."""
    return nearest(own(agent, key), shared(install, f"agents.defaults.{key}"))


def model_of(install: Install, agent: Agent) -> str:
    model = setting_of(install, agent, "model").value
    return text_of(dig(model, "primary") or model).lower()


def agent_in(key: str) -> str | None:
    """The agent that a session's key names, if it names one."""
    match = re.match(r"agent:([^:]+):", key.strip().lower())
    return match[1] if match else None


def chat_of(install: Install, agent: Agent, key: str | None = None) -> Chat:
    """By default the main chat. A key may leave out `agent:ID:`."""
    main = text_of(install.config.get("session.mainKey")).lower() or "main"
    rest = re.sub(r"^agent:[^:]+:", "", (key or main).strip().lower())
    rest = main if rest == "main" else rest
    kind: Kind = next((kind for kind, pattern in _KINDS.items() if re.match(pattern, rest)), "private")
    mode = setting_of(install, agent, "sandbox.mode").value
    is_sandboxed = mode == "all" or (mode == "non-main" and rest != main)
    access = setting_of(install, agent, "sandbox.workspaceAccess")
    sandbox = Setting(access.key, access.value or "none") if is_sandboxed else None
    return Chat(f"agent:{agent.id}:{rest}", kind, sandbox)


def search_tool_obstacles(install: Install, agent: Agent, chat: Chat) -> list[Obstacle]:
    """Why the chat is not offered memory_search."""
    denials = [Obstacle("search_tool_denied", *denial) for denial in _denials(install, agent, chat, _TO_SEARCH)]
    return denials or [Obstacle("tools_vary", rule.key, certain=False) for rule in _varying(install, agent, chat)]


def save_obstacles(install: Install, agent: Agent, chat: Chat) -> Iterator[Obstacle]:
    """Why what the chat saves would not reach the workspace."""
    if all(any(_denials(install, agent, chat, [tool])) for tool in _CAN_WRITE):
        yield from (Obstacle("save_tools_denied", *denial) for denial in _denials(install, agent, chat, _TO_SAVE))
    if chat.sandbox and chat.sandbox.value != "rw":
        yield Obstacle("sandbox_cannot_save", str(chat.sandbox), chat.sandbox.to("rw"))
    folder = setting_of(install, agent, "cwd")
    if not chat.sandbox and text_of(folder.value) and install.path(folder.value) != agent.workspace:
        yield Obstacle("saves_go_elsewhere", str(folder))


def history_limits(install: Install) -> Iterator[str]:
    """The settings by which a chat loses what was said in it."""
    resets = [shared(install, f"session.{key}") for key in ("reset", "resetByType", "resetByChannel", "idleMinutes")]
    yield from (str(reset) for reset in resets if reset.value)
    if install.dialect.rolls_over_daily and not any(reset.value for reset in resets):
        yield "session.reset is not set, so every chat starts afresh after 04:00"
    if (flush := shared(install, "agents.defaults.compaction.memoryFlush.enabled")).value is False:
        yield f"{flush}, so the agent is not asked to save before a compaction"


def stray_folders(install: Install, agent: Agent) -> Iterator[tuple[Path, str]]:
    """Where a save may have landed instead of the workspace, and why."""
    if text_of((folder := setting_of(install, agent, "cwd")).value):
        yield install.path(folder.value), f"The agent works there ({folder.key})"
    root = text_of(setting_of(install, agent, "sandbox.workspaceRoot").value) or str(
        install.inside(install.state) / "sandboxes"
    )
    for copy in (top := install.path(root), *children(top)):
        yield copy, "That is a sandbox's own folder, which only its chats can open"


def _denials(install: Install, agent: Agent, chat: Chat, tools: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each setting that denies the first of `tools`, and the change that would grant them all. Every one must agree."""
    general = own(agent, "tools"), shared(install, "tools")
    by_provider = _for_model(install, agent, general[0]), _for_model(install, agent, general[1])
    for levels in (general, by_provider):
        yield from _profile_denials(levels, tools)
    for level in (*general, *by_provider):
        yield from _list_denials(level.at("allow"), level.at("alsoAllow"), level.at("deny"), tools)
    if chat.kind == "subagent":
        level = shared(install, "tools.subagents.tools")
        yield from _list_denials(level.at("allow"), level.at("alsoAllow"), level.at("deny"), tools)
    if chat.sandbox:
        keys = (f"sandbox.tools.{key}" for key in ("allow", "alsoAllow", "deny"))
        allow, also, deny = (nearest(general[0].at(key), general[1].at(key)) for key in keys)
        yield from _list_denials(allow, also, deny, tools)
        if allow.value is None and tools[0] not in _CAN_WRITE and not _covers(also.names, tools[0]):
            yield f"This chat runs in a sandbox, and {also.key} lacks {tools[0]}", also.to([*also.names, *tools])


def _profile_denials(levels: Sequence[Setting], tools: Sequence[str]) -> Iterator[tuple[str, str]]:
    profile, also = (nearest(*(level.at(key) for level in levels)) for key in ("profile", "alsoAllow"))
    if profile.value not in _NARROW_PROFILES or _covers(also.names, tools[0]):
        return
    level = next(level for level in levels if level.at("profile") == profile or level.at("alsoAllow").names)
    if level.at("allow").names:  # OpenClaw refuses both lists in one place
        yield str(profile), profile.to("coding")
    else:
        yield str(profile), level.at("alsoAllow").to([*also.names, *tools])


def _list_denials(allow: Setting, also: Setting, deny: Setting, tools: Sequence[str]) -> Iterator[tuple[str, str]]:
    if _covers(deny.names, tools[0]):
        yield str(deny), deny.to([name for name in deny.names if not any(_covers([name], tool) for tool in tools)])
    if allow.names and not _covers([*allow.names, *also.names], tools[0]):
        yield str(allow), allow.to([*allow.names, *(tool for tool in tools if tool not in allow.names)])


def _covers(patterns: Sequence[str], tool: str) -> bool:
    entries = (pattern.strip().lower() for pattern in patterns)
    return any(entry in _NAMES[tool] or fnmatchcase(tool, entry) for entry in entries)


def _for_model(install: Install, agent: Agent, tools: Setting) -> Setting:
    table, model = tools.at("byProvider"), model_of(install, agent)
    keys = {key.strip().lower(): key for key in table.value} if isinstance(table.value, dict) else {}
    key = keys.get(model) or keys.get(model.partition("/")[0])
    return Setting(f'{table.key}["{key}"]', table.value[key] if key else None)


def _varying(install: Install, agent: Agent, chat: Chat) -> Iterator[Setting]:
    """Rules that depend on who writes, or on which group it is."""
    rules = own(agent, "tools.toolsBySender"), shared(install, "tools.toolsBySender")
    yield from (rule for rule in rules if rule.value)
    channel = shared(install, f"channels.{chat.key.split(':')[2]}")
    if chat.kind == "group" and re.search(r'"(tools|toolsBySender)": \{', json.dumps(channel.value)):
        yield channel
