"""An agent's memory search settings, and whether its embedding provider has a key."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.config import children, dig, text_of
from runbook_lib.openclaw.databases import UNREADABLE, json_of, key_providers, read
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


class Search(NamedTuple):
    enabled: bool  # OpenClaw's own index is what the agent searches
    provider: str  # "" if OpenClaw is left to choose
    model: str
    fallback: str
    key: Any  # text, or a reference to a secret
    headers: Any
    extra_paths: tuple[str, ...]  # further files and folders that are indexed whole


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
        key=setting("remote.apiKey"),
        headers=setting("remote.headers"),
        extra_paths=tuple(filter(None, whole)),
    )


def lacks_key(install: Install, agent: Agent, search: Search) -> bool:
    """Whether the provider, and its fallback, need a key that is in none of the places where OpenClaw looks."""
    if _is_given(search.key, install.environ) or search.headers or install.config.get("env.shellEnv.enabled"):
        return False
    providers = filter(None, (search.provider or DEFAULT_PROVIDER, search.fallback))
    return all(provider in _KEYED and not _has_key(install, agent, *_KEYED[provider]) for provider in providers)


def built_otherwise(search: Search, identity: Any) -> bool:
    """Whether an index was built with another provider or model than the config names now."""
    provider, model = text_of(dig(identity, "provider")), text_of(dig(identity, "model"))
    if not provider or provider == search.fallback or (provider == "none" and not search.provider):
        return False
    wanted = search.provider or DEFAULT_PROVIDER
    # A custom provider is recorded under its adapter's name, and a local model under its file's.
    if provider != wanted and (wanted in (*_KEYED, "none") or provider == "none"):
        return wanted != "local"
    if wanted in ("none", "local") or not search.model:
        return False
    return model.rpartition("/")[2] != search.model.rpartition("/")[2]


def _has_key(install: Install, agent: Agent, name: str, variables: tuple[str, ...]) -> bool:
    config = install.config
    places = [install.environ, config.get("env"), config.get("env.vars")]
    # A managed gateway has variables of its own.
    service_files = [install.state / "gateway.systemd.env", *children(install.state / "service-env")]
    return (
        any(text_of(dig(place, variable)) for place in places for variable in variables)
        or _is_given(config.get(f"models.providers.{name}.apiKey"), install.environ)
        or bool(config.get(f"models.providers.{name}.headers"))
        or any(f"{variable}=" in (read_text(path) or "") for path in service_files for variable in variables)
        or name in _stored_keys(install, agent)
    )


def _is_given(key: Any, environ: Mapping[str, str]) -> bool:
    if isinstance(key, dict):
        return key.get("source") != "env" or bool(environ.get(text_of(key.get("id"))))
    return bool(text_of(key)) and "${" not in key


def _stored_keys(install: Install, agent: Agent) -> Iterator[Any]:
    """Every agent may use the first one's keys."""
    folders: set[Path] = {agent.directory, install.agents[0].directory, install.state / "agents/main/agent"}
    for database in (install.database, *(folder / agent.database.name for folder in folders)):
        with suppress(*UNREADABLE):
            yield from read(database, key_providers)
    for folder in folders:
        legacy = dig(json_of(read_text(os.path.join(folder, "auth-profiles.json"))), "profiles")
        yield from (dig(profile, "provider") for profile in legacy.values()) if isinstance(legacy, dict) else ()
