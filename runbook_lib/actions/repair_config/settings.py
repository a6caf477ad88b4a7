"""Single settings: those that the operator gives or a finding implies, and the file in which each belongs."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import pyjson5

from runbook_lib.actions.repair_config.text import descend, with_value
from runbook_lib.files import bytes_in
from runbook_lib.gate.reasons import Finding
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.config import dig, read_config, strings_in
from runbook_lib.openclaw.install import Install

Files = dict[Path, bytes]

_PART = r"""\[["']([^"']+)["']\]|\[(\d+)\]|([^.\[\]=\s]+)"""
_SETTING = re.compile(rf"((?:(?:{_PART})\.?)++)=(?P<value>.*)", re.DOTALL)
_UNKNOWN_KEYS = re.compile(r"^(\S+): .*(?:Unrecognized keys?|additional properties): (.*)", re.MULTILINE)


class Setting(NamedTuple):
    key: tuple[str, ...]
    value: str | None  # JSON5 text; None removes the key


def parse_setting(given: str) -> Setting | None:
    """As `openclaw config set` reads it: JSON5 if it is that, otherwise text. No value removes the key."""
    if not (match := _SETTING.fullmatch(given.strip())):
        return None
    key, value = tuple(map("".join, re.findall(_PART, match[1]))), match["value"].strip()
    try:
        return Setting(key, json.dumps(pyjson5.decode(value), ensure_ascii=False, allow_nan=False))
    except (pyjson5.Json5Exception, ValueError):
        return Setting(key, json.dumps(value, ensure_ascii=False) if value else None)


def implied_by(faults: Iterable[Finding], install: Install) -> Iterator[Setting]:
    dialect = install.dialect
    for fault in faults:
        if not (agent := next((agent for agent in install.agents if agent.id == fault.agent), None)):
            continue
        if fault.code in ("workspace_misplaced", "workspace_maybe_misplaced"):
            shared = install.config.get("agents.defaults.workspace")
            alone = len(install.agents) == 1
            folder = json.dumps(fault.paths[0], ensure_ascii=False)
            # Other agents' workspaces may lie below the default one, so that moves only for a lone agent.
            if alone and agent.settings.get("workspace") in (None, shared):
                yield Setting(("agents", "defaults", "workspace"), folder)
            if not alone or "workspace" in agent.settings:
                yield Setting((*_entry(install, agent), "workspace"), folder)
        elif fault.code in ("search_key_missing", "search_key_rejected"):
            own = dig(agent.settings, dialect.agent_search_key)
            where = (*_entry(install, agent), *dialect.agent_search_key.split(".")) if own else None
            yield Setting((*(where or dialect.search_key.split(".")), "provider"), '"none"')


def _entry(install: Install, agent: Agent) -> tuple[str, ...]:
    entries = install.config.get("agents.entries")
    if isinstance(entries, dict) and entries:
        return "agents", "entries", list(entries)[agent.number - 1]
    return "agents", "list", str(agent.number - 1)


def mending(complaint: str, earlier: bytes | None) -> list[Setting]:
    """Unknown keys go. A refused plain value returns to what `earlier`, a copy of the config, has for it."""
    settings = []
    for place, names in _UNKNOWN_KEYS.findall(complaint):
        parent = () if place in ("<root>", "None") else tuple(place.split("."))
        settings += [Setting((*parent, name), None) for name in re.findall(r'"([^"]+)"', names)]
    for line in complaint.splitlines() if earlier else ():
        key, text = tuple(line.partition(":")[0].split(".")), _decoded(earlier or b"")
        nodes = descend(text, key)
        if len(nodes) > len(key) and not nodes[-1].members and not _UNKNOWN_KEYS.match(line):
            settings.append(Setting(key, text[nodes[-1].start : nodes[-1].end]))
    return settings


def applied(files: Files, root: Path, settings: Iterable[Setting]) -> Files:
    """`files` with the settings made. Whatever is not in `files` is read from the disk, and must parse."""
    files = dict(files)
    for key, value in settings:
        path, inner = _owner(files, root, key)
        files[path] = with_value(_text(files, path), inner, value).encode(errors="surrogateescape")
    return files


def _owner(files: Files, path: Path, key: tuple[str, ...]) -> tuple[Path, tuple[str, ...]]:
    """The file that defines `key`, and its name there. Keys beside an `$include` win, then the later includes."""
    text = _text(files, path)
    nodes = descend(text, key)
    rest, include = key[len(nodes) - 1 :], nodes[-1].members.get("$include")
    if not (rest and include):
        return path, key
    included = [path.parent / name for name in strings_in(pyjson5.decode(text[include.start : include.end]))]
    defining = [file for file in included if rest[0] in read_config(file, {}).data]
    return _owner(files, (defining or included)[-1], rest) if defining or len(nodes[-1].members) == 1 else (path, key)


def _text(files: Files, path: Path) -> str:
    return _decoded(files[path] if path in files else bytes_in(path))


def _decoded(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
