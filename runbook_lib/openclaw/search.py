"""An agent's memory search settings, and whether its embedding provider has a key."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from runbook_lib.files import children
from runbook_lib.openclaw.agents import DATABASE_NAME, Agent
from runbook_lib.openclaw.config import dig, text_of
from runbook_lib.openclaw.databases import UNREADABLE, json_of, read, stored_keys
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import read_text

DEFAULT_PROVIDER = "openai"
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


def search_of(install: Install, agent: Agent) -> Search:
    config, dialect = install.config, install.dialect
    levels = dig(agent.settings, dialect.agent_search_key), config.get(dialect.search_key)

    def setting(key: str) -> Any:
        return next((value for level in levels if (value := dig(level, key)) is not None), None)

    replaced = config.get("memory.backend") == "qmd" or config.get("plugins.slots.memory") not in (None, "memory-core")
    switches = setting("enabled"), config.get("plugins.enabled"), config.get("plugins.entries.memory-core.enabled")
    extra = [entry for level in levels if isinstance(listed := dig(level, "extraPaths"), list) for entry in listed]
    whole = [text_of(dig(entry, "path") or entry) for entry in extra if not dig(entry, "pattern")]
    provider, fallback = text_of(setting("provider")), text_of(setting("fallback"))
    return Search(
        enabled=not replaced and False not in switches,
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
    )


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
    remote, own = _destination(search.address), _destination(_own_address(install, provider))
    parts = 2 if provider == "gemini" else 3  # Gemini's paths are rewritten before they are compared
    return bool(remote and own) and remote[:parts] != own[:parts]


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
