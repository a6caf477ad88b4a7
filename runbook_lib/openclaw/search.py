"""An agent's memory search: its settings, what switches it off or pauses it, and whether its provider has a key."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from runbook_lib.files import children
from runbook_lib.openclaw.agents import DATABASE_NAME, Agent
from runbook_lib.openclaw.config import dig, text_of
from runbook_lib.openclaw.databases import UNREADABLE, json_of, read, stored_keys
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import hash_of, read_text
from runbook_lib.openclaw.policy import Chat, Obstacle, Setting, nearest, own, search_tool_obstacles, shared

DEFAULT_PROVIDER = "openai"
OWN_PLUGIN = "memory-core"
# The plugin that supplies each embedding provider.
_PLUGINS = {"local": "llama-cpp", "gemini": "google", "openai": "openai", "ollama": "ollama", "lmstudio": "lmstudio"}
# The headers that go into the index's record of its provider.
_HASHED_HEADERS = {
    "openai": [["Content-Type", "application/json"]],
    "openai-compatible": {"accept": "application/json", "content-type": "application/json"},
}
_USUAL_SCORE, _USUAL_HITS = 0.35, 6
_MOST_ORDERED = 5  # extra paths are hashed in the order of OpenClaw's locale, so we try every order
# Providers that need a key: its name under models.providers and in stored keys, and the variables that may hold it.
_KEYED = {
    "openai": ("openai", ("OPENAI_API_KEY",)),
    "gemini": ("google", ("GEMINI_API_KEY", "GOOGLE_API_KEY")),
    "mistral": ("mistral", ("MISTRAL_API_KEY",)),
    "voyage": ("voyage", ("VOYAGE_API_KEY",)),
    "deepinfra": ("deepinfra", ("DEEPINFRA_API_KEY",)),
}
# Where the providers that every release bundles send their requests, unless models.providers says otherwise.
_ADDRESSES = {"openai": "https://api.openai.com/v1", "gemini": "https://generativelanguage.googleapis.com"}


class Search(NamedTuple):
    enabled: bool  # OpenClaw's own index is what the agent searches
    provider: str  # "" if OpenClaw is left to choose
    model: str
    fallback: str
    address: str  # remote.baseUrl; the fallback does not use it
    key: Any  # text, or a reference to a secret
    headers: Any
    extra_paths: tuple[str, ...]  # further files and folders that are indexed whole
    root_files: tuple[str, ...]  # those that are indexed
    needs_provider: bool  # without one that works, there is not even keyword search
    section: str  # where the config holds these settings for all agents
    searched: frozenset[str]  # "memory" for the notes, "sessions" for the chats
    indexed: frozenset[str]
    tokenizer: str
    waits_for_index: bool  # otherwise the search that notices an edit still misses it


def search_setting(install: Install, agent: Agent, key: str) -> Setting:
    return nearest(*(level.at(key) for level in _levels(install, agent)))


def _levels(install: Install, agent: Agent) -> tuple[Setting, Setting]:
    return own(agent, install.dialect.agent_search_key), shared(install, install.dialect.search_key)


def search_of(install: Install, agent: Agent) -> Search:
    dialect = install.dialect

    def setting(key: str) -> Any:
        return search_setting(install, agent, key).value

    whole = [text_of(dig(entry, "path") or entry) for entry in _extra(install, agent) if not dig(entry, "pattern")]
    provider, fallback = text_of(setting("provider")), text_of(setting("fallback"))
    searched, indexed = _sources(install, agent)
    return Search(
        enabled=not any(_switches(install, agent)),
        provider="" if provider == "auto" else provider,
        model=text_of(setting("model")),
        fallback="" if fallback == "none" else fallback,
        address=text_of(setting("remote.baseUrl")),
        key=setting("remote.apiKey"),
        headers=setting("remote.headers"),
        extra_paths=tuple(filter(None, whole)),
        root_files=("MEMORY.md", "USER.md") if dialect.indexes_user_file else ("MEMORY.md",),
        needs_provider=provider not in ("", "auto") or not dialect.keywords_by_default,
        section=dialect.search_key,
        searched=searched,
        indexed=indexed,
        tokenizer=text_of(setting("store.fts.tokenizer")) or "unicode61",
        waits_for_index=dialect.search_waits_for_index and setting("sync.onSearch") is not False,
    )


def _extra(install: Install, agent: Agent) -> list[Any]:
    lists = (level.at("extraPaths").value for level in _levels(install, agent))
    return [entry for listed in lists if isinstance(listed, list) for entry in listed]


def _sources(install: Install, agent: Agent) -> tuple[frozenset[str], frozenset[str]]:
    """Those that the agent's search covers, and those that are indexed."""
    config = install.config
    remembers = search_setting(install, agent, "rememberAcrossConversations").value
    if remembers is None and install.dialect.indexes_chats_unasked:
        bindings = config.get("bindings") if isinstance(config.get("bindings"), list) else []
        scopes = (dig(binding, "session.dmScope") for binding in bindings)
        remembers = config.get("session.dmScope") in (None, "main") and not any(scopes)
    has_chats = remembers or search_setting(install, agent, "experimental.sessionMemory").value
    possible = frozenset({"memory", "sessions"} if has_chats else {"memory"})
    searched = possible.intersection(search_setting(install, agent, "sources").names) or frozenset({"memory"})
    return searched, searched | {"sessions"} if remembers else searched


def memory_plugin(install: Install) -> str | None:
    """The one that fills the memory slot, unless it is switched off."""
    name = text_of(install.config.get("plugins.slots.memory")) or OWN_PLUGIN
    return None if name == "none" or any(_plugin_switches(install, name, "")) else name


def _plugin_switches(install: Install, name: str, code: str) -> Iterator[Obstacle]:
    for switch in (shared(install, "plugins.enabled"), shared(install, f"plugins.entries.{name}.enabled")):
        if switch.value is False:
            yield Obstacle(code, str(switch), switch.to(True))
    if name in (denied := shared(install, "plugins.deny")).names:
        yield Obstacle(code, str(denied), denied.to([other for other in denied.names if other != name]))


def _switches(install: Install, agent: Agent) -> Iterator[Obstacle]:
    """What switches OpenClaw's own search off, or replaces it."""
    slot, backend = shared(install, "plugins.slots.memory"), shared(install, "memory.backend")
    if text_of(slot.value) not in ("", OWN_PLUGIN):
        is_replaced = bool(memory_plugin(install))
        yield Obstacle(
            "memory_plugin" if is_replaced else "search_off", str(slot), slot.to(OWN_PLUGIN), not is_replaced
        )
        return
    yield from _plugin_switches(install, OWN_PLUGIN, "search_off")
    if (enabled := search_setting(install, agent, "enabled")).value is False:
        yield Obstacle("search_off", str(enabled), enabled.to(True))
    elif backend.value == "qmd":
        yield Obstacle("memory_plugin", str(backend), backend.to("builtin"), certain=False)


def search_obstacles(install: Install, agent: Agent, chat: Chat, search: Search) -> Iterator[Obstacle]:
    """The settings that keep a chat from searching the notes. Keys and the index are judged apart."""
    yield from _switches(install, agent)
    if install.config.get("memory.backend") == "qmd":
        yield from _qmd_scope(install, chat)
    if memory_plugin(install) == OWN_PLUGIN:
        yield from search_tool_obstacles(install, agent, chat)
    if search.enabled and "memory" not in search.searched:
        sources = search_setting(install, agent, "sources")
        yield Obstacle("search_skips_notes", str(sources), sources.to(["memory", *sources.names]))


def ranking_limits(install: Install, agent: Agent) -> Iterator[str]:
    """The settings that let fewer hits through than usual."""
    score, hits = (search_setting(install, agent, f"query.{key}") for key in ("minScore", "maxResults"))
    if isinstance(score.value, int | float) and score.value > _USUAL_SCORE:
        yield f"{score}, so a weak match is dropped"
    if isinstance(hits.value, int) and hits.value < _USUAL_HITS:
        yield f"{hits}, so other notes may crowd it out"


def _qmd_scope(install: Install, chat: Chat) -> Iterator[Obstacle]:
    scope = shared(install, "memory.qmd.scope")
    if scope.value is None and chat.kind == "group":
        rules = [{"action": "allow", "match": {"chatType": kind}} for kind in ("direct", "group", "channel")]
        evidence = f"{scope.key} is not set, so QMD answers private chats only"
        yield Obstacle("search_scope_denied", evidence, scope.to({"default": "deny", "rules": rules}))
    elif scope.value is not None:
        yield Obstacle("memory_plugin", str(scope), certain=False)


def missing_runtime(install: Install, agent: Agent, search: Search) -> Obstacle | None:
    """Whether the plugin that supplies the embedding provider is switched off or, for `local`, not installed."""
    if search.fallback or not (plugin := _PLUGINS.get(search.provider)):
        return None
    if switch := next(_plugin_switches(install, plugin, "search_runtime_missing"), None):
        return switch
    places = (install.state / folder for folder in ("extensions", "npm/projects", "npm/node_modules/@openclaw"))
    is_installed = any(plugin in path.name for place in places for path in children(place))
    if search.provider != "local" or is_installed or install.config.get("plugins.load.paths"):
        return None
    provider = search_setting(install, agent, "provider")
    evidence = f"{provider} needs: openclaw plugins install @openclaw/llama-cpp-provider"
    return Obstacle("search_runtime_missing", evidence, provider.to("none"))


def changed_settings(install: Install, agent: Agent, search: Search, identity: Any) -> Iterator[str]:
    """The settings, beside provider and model, that differ from the index's. Any one of them pauses search."""

    def chunking(key: str, usual: int) -> int:
        value = search_setting(install, agent, f"chunking.{key}").value
        return value if isinstance(value, int) else usual

    tokens, overlap = chunking("tokens", 400), chunking("overlap", 80)
    wanted = {
        "sources": ("sources", sorted(search.indexed)),
        "ftsTokenizer": ("store.fts.tokenizer", search.tokenizer),
        "chunkTokens": ("chunking.tokens", tokens),
        "chunkOverlap": ("chunking.overlap", min(overlap, tokens - 1)),
    }
    for field, (key, value) in wanted.items():
        if (built := dig(identity, field)) not in (None, value):
            yield f"{search_setting(install, agent, key).key}: built with {built}, now {value}"
    digests = {
        "scopeHash": ("extraPaths", _scopes(install, agent, search)),
        "providerKey": ("remote.baseUrl", _routes(install, agent, search, identity)),
    }
    for field, (key, possible) in digests.items():
        known = {hash_of(json.dumps(each, separators=(",", ":"), ensure_ascii=False)) for each in possible}
        if known and dig(identity, field) not in (None, *known):
            yield f"{search_setting(install, agent, key).key}: built with another value"


def _scopes(install: Install, agent: Agent, search: Search) -> list[object]:
    """What OpenClaw may have hashed of the files to index; nothing if that is not certain."""
    paths = {str(path) for path in extra_paths(install, agent, search)}
    is_plain = len(search.extra_paths) == len(_extra(install, agent)) and len(paths) <= _MOST_ORDERED
    if not is_plain or search_setting(install, agent, "multimodal").value:
        return []
    multimodal = {"enabled": False, "modalities": [], "maxFileBytes": 10 * 2**20}
    return [{"extraPaths": order, "multimodal": multimodal} for order in permutations(paths)]


def _routes(install: Install, agent: Agent, search: Search, identity: Any) -> list[object]:
    """What OpenClaw may have hashed of the way to the provider; nothing if that is not certain."""
    tuning = ("inputType", "queryInputType", "documentInputType", "outputDimensionality", "remote.headers")
    provider = shared(install, f"models.providers.{search.provider}")
    address = search.address or text_of(provider.at("baseUrl").value)
    if (
        search.provider not in _HASHED_HEADERS
        or dig(identity, "provider") != search.provider
        or _destination(address)[:1] in ((), ("api.openai.com",))
        or any(search_setting(install, agent, key).value for key in tuning)
        or provider.at("headers").value
    ):
        return []
    model, headers = dig(identity, "model"), _HASHED_HEADERS[search.provider]
    spellings = {address, address.rstrip("/"), address.rstrip("/").removesuffix("/v1")}
    return [{"provider": search.provider, "baseUrl": each, "model": model, "headers": headers} for each in spellings]


def extra_paths(install: Install, agent: Agent, search: Search) -> list[Path]:
    return [install.path(path, agent.workspace) for path in search.extra_paths]


def lacks_key(install: Install, agent: Agent, search: Search, *, logins: bool = True) -> bool:
    """Whether the provider, and its fallback, need a key that is in none of the places where OpenClaw looks."""
    if _is_given(search.key, install.environ) or search.headers:
        return False
    providers = {search.provider or DEFAULT_PROVIDER, search.fallback} - {""}
    if withholds_key(install, search):
        providers.remove(search.provider or DEFAULT_PROVIDER)
    return all(name in _KEYED and not _has_key(install, agent, name, logins) for name in providers)


def withholds_key(install: Install, search: Search) -> bool:
    """Whether remote.baseUrl is not the provider's own address, so that only remote.apiKey and headers go there."""
    provider = search.provider or DEFAULT_PROVIDER
    if not (install.dialect.binds_key_to_address and search.address and provider in _ADDRESSES):
        return False
    remote, usual = _destination(search.address), _destination(_own_address(install, provider))
    parts = 2 if provider == "gemini" else 3  # Gemini's paths are rewritten before they are compared
    return bool(remote and usual) and remote[:parts] != usual[:parts]


def has_only_login(install: Install, agent: Agent, search: Search) -> bool:
    """Whether all that OpenAI would get is an OAuth login. OpenClaw sends it, but it does not cover embeddings."""
    address = _destination(search.address or _own_address(install, "openai"))
    return (
        (search.provider or DEFAULT_PROVIDER) == "openai"
        and address == _destination(_ADDRESSES["openai"])
        and lacks_key(install, agent, search, logins=False)
        and not lacks_key(install, agent, search)
    )


def may_settle_for_keywords(install: Install, agent: Agent) -> bool:
    """Whether a search that builds the index would drop a failing provider, and find nothing once that is back."""
    search = search_of(install, agent)
    return search.provider in ("", "local") and not lacks_key(install, agent, search)


def built_otherwise(install: Install, agent: Agent, search: Search, identity: Any) -> bool:
    """Whether an index was built with another provider or model than OpenClaw would use now."""
    provider, model = text_of(dig(identity, "provider")), text_of(dig(identity, "model"))
    if not provider or provider == search.fallback:
        return False
    if provider == "none" and not search.provider:  # keywords are right unless there is certainly a key
        return not lacks_key(install, agent, search, logins=False) and not install.config.get("env.shellEnv.enabled")
    wanted = search.provider or DEFAULT_PROVIDER
    # A custom provider is recorded under its adapter's name, and a local model under its file's.
    if provider != wanted and (wanted in (*_KEYED, "none") or provider == "none"):
        return wanted != "local"
    if wanted in ("none", "local") or not search.model:
        return False
    return model.rpartition("/")[2] != search.model.rpartition("/")[2]


def _own_address(install: Install, provider: str) -> str:
    return text_of(install.config.get(f"models.providers.{_KEYED[provider][0]}.baseUrl")) or _ADDRESSES[provider]


def _destination(address: str) -> tuple[object, ...]:
    """Host, port and path; nothing if they are not certain."""
    with suppress(ValueError):
        url = urlsplit(address)
        if url.hostname and "${" not in address:
            return url.hostname, url.port or (443 if url.scheme == "https" else 80), url.path.rstrip("/")
    return ()


def _has_key(install: Install, agent: Agent, provider: str, logins: bool) -> bool:
    config, (name, variables) = install.config, _KEYED[provider]
    places = [install.environ, config.get("env"), config.get("env.vars")]
    # A managed gateway has variables of its own.
    service_files = [install.state / "gateway.systemd.env", *children(install.state / "service-env")]
    return (
        any(text_of(dig(place, variable)) for place in places for variable in variables)
        or bool(config.get("env.shellEnv.enabled"))
        or _is_given(config.get(f"models.providers.{name}.apiKey"), install.environ)
        or bool(config.get(f"models.providers.{name}.headers"))
        or any(f"{variable}=" in (read_text(path) or "") for path in service_files for variable in variables)
        or any(
            dig(key, "provider") == name and (logins or dig(key, "type") != "oauth") for key in _keys(install, agent)
        )
    )


def _is_given(key: Any, environ: Mapping[str, str]) -> bool:
    if isinstance(key, dict):
        return key.get("source") != "env" or bool(environ.get(text_of(key.get("id"))))
    return bool(text_of(key)) and "${" not in key


def _keys(install: Install, agent: Agent) -> Iterator[Any]:
    """Every agent may use the first one's keys."""
    folders: set[Path] = {agent.directory, install.agents[0].directory, install.state / "agents/main/agent"}
    for database in (install.database, *(folder / DATABASE_NAME for folder in folders)):
        with suppress(*UNREADABLE):
            yield from read(database, stored_keys)
    for folder in folders:
        legacy = dig(json_of(read_text(os.path.join(folder, "auth-profiles.json"))), "profiles")
        yield from legacy.values() if isinstance(legacy, dict) else ()
