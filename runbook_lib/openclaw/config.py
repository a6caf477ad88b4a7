"""Reads a config as OpenClaw does: JSON5, `$include` and `${VARIABLE}`."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pyjson5

from runbook_lib.files import children
from runbook_lib.openclaw.mounts import LOCAL, PathMap
from runbook_lib.openclaw.releases import COMMON_SECTIONS, DIALECTS, TESTED, Dialect

MAX_CONFIG_BYTES = 16 * 2**20
BOOKKEEPING = ("meta", "wizard")  # sections that OpenClaw writes for itself
READ_FAILED = ": read failed: "  # OpenClaw calls a config invalid whenever anything keeps it from reading it
_MAX_INCLUDE_DEPTH = 10
_MAX_NESTING = 100
_VARIABLE = re.compile(r"\$(\$?)\{([A-Z_][A-Z0-9_]*)\}")

Problem = Literal["missing", "unreadable", "too_large", "unparsable", "bad_include"]


@dataclass(frozen=True)
class Config:
    path: Path
    data: Mapping[str, Any] = field(default_factory=dict)  # includes merged, variables filled in
    includes: tuple[Path, ...] = ()
    problem: Problem | None = None
    written: Mapping[str, Any] = field(default_factory=dict)  # includes merged, variables as they stand
    paths: PathMap = LOCAL  # from those that it names to this machine's

    def get(self, key: str) -> Any:
        return dig(self.data, key)


class _UnusableError(Exception):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem


def dig(data: Any, key: str) -> Any:
    """The value under a dotted key, or None."""
    for part in key.split("."):
        data = data.get(part) if isinstance(data, Mapping) else None
    return data


def text_of(value: Any) -> str:
    """A setting that should be text, or "" if it is not."""
    return value.strip() if isinstance(value, str) else ""


def strings_in(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, Mapping | list):
        for value in data.values() if isinstance(data, Mapping) else data:
            yield from strings_in(value)


def with_strings(data: Any, change: Callable[[str], str]) -> Any:
    """A copy in which every string value has been through `change`."""
    if isinstance(data, dict):
        return {key: with_strings(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [with_strings(value, change) for value in data]
    return change(data) if isinstance(data, str) else data


def put(data: dict[str, Any], key: str, value: Any) -> None:
    """Set the value under a dotted key."""
    *sections, last = key.split(".")
    for name in sections:
        data = data.setdefault(name, {})
    data[last] = value


def read_config(
    path: Path, environ: Mapping[str, str], *, files: Mapping[Path, bytes] = {}, paths: PathMap = LOCAL
) -> Config:
    """Read `path`; damage is reported, not raised. `files` stand in for those on disk."""
    includes: list[Path] = []
    try:
        data = _expand(_parse(path, files), path, files, paths, includes, depth=0)
    except _UnusableError as error:
        return Config(path, includes=tuple(includes), problem="bad_include" if includes else error.problem, paths=paths)
    if not isinstance(data, dict):
        return Config(path, includes=tuple(includes), problem="unparsable", paths=paths)
    blocks = (dig(data, "env"), dig(data, "env.vars"))
    own = {k: v for block in blocks if isinstance(block, dict) for k, v in block.items() if isinstance(v, str)}
    variables = {**own, **environ}

    def filled(match: re.Match[str]) -> str:
        return match[0][1:] if match[1] else variables.get(match[2]) or match[0]

    settings = with_strings(data, lambda text: _VARIABLE.sub(filled, text))
    return Config(path, settings, tuple(dict.fromkeys(includes)), written=data, paths=paths)


def copies_of(path: Path) -> list[Path]:
    """The earlier versions that OpenClaw keeps beside a config, newest first."""
    suffixes = tuple(path.name + suffix for suffix in (".bak", ".last-good", ".clobbered."))
    found = [copy for copy in children(path.parent) if copy.name.startswith(suffixes) and os.path.isfile(copy)]
    # The numbers of .bak, .bak.1 and so on give their order even where copying has changed their times.
    rotated = [copy for copy in found if re.search(r"\.bak(\.\d)?$", copy.name)]
    in_order = iter(rotated)
    found.sort(key=lambda copy: -copy.stat().st_mtime_ns)
    return [next(in_order) if copy in rotated else copy for copy in found]


def _parse(path: Path, files: Mapping[Path, bytes]) -> Any:
    try:
        if path in files:
            return pyjson5.decode(files[path].decode("utf-8-sig", "replace"), maxdepth=_MAX_NESTING)
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise _UnusableError("too_large")
        if not path.is_file():  # reading a pipe would never end
            raise _UnusableError("unreadable")
        return pyjson5.decode(path.read_text("utf-8-sig", "replace"), maxdepth=_MAX_NESTING)
    except (FileNotFoundError, NotADirectoryError):
        raise _UnusableError("missing") from None
    except OSError:
        raise _UnusableError("unreadable") from None
    except pyjson5.Json5Exception:
        raise _UnusableError("unparsable") from None


def _expand(
    value: Any, file: Path, files: Mapping[Path, bytes], paths: PathMap, includes: list[Path], depth: int
) -> Any:
    if isinstance(value, list):
        return [_expand(item, file, files, paths, includes, depth) for item in value]
    if not isinstance(value, dict):
        return value
    siblings = {k: _expand(v, file, files, paths, includes, depth) for k, v in value.items() if k != "$include"}
    if "$include" not in value:
        return siblings
    names = value["$include"] if isinstance(value["$include"], list) else [value["$include"]]
    merged: Any = {}
    for name in names:
        if not isinstance(name, str) or "\0" in name or depth >= _MAX_INCLUDE_DEPTH:
            raise _UnusableError("bad_include")
        includes.append(included := paths.named_in(file, name))
        merged = _merge(merged, _expand(_parse(included, files), included, files, paths, includes, depth + 1))
    return _merge(merged, siblings) if siblings else merged


def _merge(base: Any, over: Any) -> Any:
    if isinstance(base, list) and isinstance(over, list):
        return base + over
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merge(base.get(key), value) for key, value in over.items()}
    return over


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
