"""The part of OpenClaw's config schema that can be checked without it. Only `config validate` knows the rest."""

from collections.abc import Iterator

from runbook_lib.openclaw.config import Config, dig
from runbook_lib.openclaw.versions import COMMON_SECTIONS, DIALECTS, TESTED, Dialect

_NOT_OBJECTS = ("$schema", "bindings", "worktreeRoot", "worktreeAcceleration")
_TYPES: dict[str, type | tuple[type, ...]] = {
    "agents.defaults": dict,
    "agents.defaults.workspace": str,
    "agents.entries": dict,
    "agents.list": list,
    "gateway.port": (int, float),
    "models.providers": dict,
}


def objections(config: Config, dialect: Dialect) -> Iterator[str]:
    """What OpenClaw would refuse in a config that parses. It names keys, never values."""
    stamp = config.get("meta.lastTouchedVersion")
    if stamp and stamp not in TESTED:
        return  # another release has other keys
    possible = [dialect] if stamp else DIALECTS
    known = " ".join((COMMON_SECTIONS, *(row.own_sections for row in possible))).split()
    yield from (f"{key}: unknown key" for key in config.data if key not in known)
    types = _TYPES | {key: dict for key in known if key not in _NOT_OBJECTS} | {f"{dialect.search_key}.provider": str}
    for key, expected in types.items():
        if (value := config.get(key)) is not None and not isinstance(value, expected):
            yield f"{key}: wrong type of value"
    if not stamp:
        return
    yield from (f"{key}: a key of another release" for key in dialect.foreign_keys if config.get(key) is not None)
    entries = config.get("agents.entries")
    if dialect.roster_is_map and isinstance(entries, dict) and len(entries) > 1:
        defaults = sum(dig(entry, "default") is True for entry in entries.values())
        if defaults != 1 and config.get("agents.ownership") != "explicit":
            yield "agents.entries: several agents, and not exactly one default"
