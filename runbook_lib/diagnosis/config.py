"""The config: whether it can be used, and whether it is still the one that its owner last had."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from runbook_lib.diagnosis.evidence import found
from runbook_lib.files import children
from runbook_lib.gate.reasons import Finding
from runbook_lib.openclaw.config import BOOKKEEPING, READ_FAILED, Config, copies_of, objections, read_config
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import hash_of, read_text
from runbook_lib.openclaw.records import written_configs

SUBJECT = "<config>"
_CODES = {
    "missing": "config_missing",
    "unparsable": "config_unparsable",
    "bad_include": "config_unparsable",
    "unreadable": "config_unreadable",
    "too_large": "config_unreadable",
}


def config_fault(install: Install, accepted: bool | None, complaint: str) -> Finding | None:
    """Why OpenClaw cannot use the config. `accepted` and `complaint` are its own answer, if it was asked."""
    config = install.config
    if config.problem and accepted:
        return found("config_unreadable", SUBJECT, ["OpenClaw accepts it all the same."], paths=[config.path])
    if config.problem:
        return found(_CODES[config.problem], SUBJECT, paths=[config.path, *config.includes[-1:]])
    refused = [] if accepted else list(objections(config, install.dialect))
    if refused or accepted is False:
        reasons = refused or complaint.splitlines()
        return found("config_invalid", SUBJECT, [config.path, *reasons], paths=[config.path])
    if READ_FAILED in complaint:
        return found("config_unreadable", SUBJECT, complaint.splitlines(), paths=[config.path])
    return None


def usable_copies(install: Install) -> list[Config]:
    """Newest first."""
    copies = (read_config(path, install.environ) for path in copies_of(install.config.path))
    return [copy for copy in copies if not copy.problem and not any(objections(copy, install.dialect))]


def history_findings(install: Install, copies: list[Config], *, on_purpose: bool) -> Iterator[Finding]:
    """What a config that works has lost. The copies that hold it follow the config in `paths`."""
    config = install.config
    settings = _settings(config.data)
    used = {agent.directory for agent in install.agents}
    folders = (folder for folder in children(install.state / "agents") if folder / "agent" not in used)
    unlisted = [folder for folder in folders if os.path.isfile(folder / "agent" / install.agents[0].database.name)]
    yield from (found("agent_unlisted", SUBJECT, paths=[folder]) for folder in unlisted)
    if on_purpose:
        return

    whole = next((copy for copy in copies if copy.get("gateway.mode")), None)
    if whole and not config.get("gateway.mode") and 2 * len(settings) < len(had := _settings(whole.data)):
        yield found("config_gutted", SUBJECT, paths=[config.path, whole.path], amount=len(had.keys() - settings))
        return

    digest, written = _digest(config.path), written_configs(install)
    twins = [n for n, copy in enumerate(copies) if _digest(copy.path) == digest]
    later = copies[: twins[-1]] if twins else copies
    richer = [copy.path for copy in later if any(settings.get(k) != v for k, v in _settings(copy.data).items())]
    # A running gateway keeps a .last-good copy of any config, so only that proves no step back.
    retired = digest in written or any(not copies[n].path.name.endswith(".last-good") for n in twins)
    set_aside = [path for path in richer if ".clobbered." in path.name] if twins else []
    if written[-1:] != [digest] and ((retired and (richer or unlisted)) or set_aside):
        lines = [
            *(f"Later settings are in {path}" for path in richer),
            *(f"The agent {folder.name} is no longer named" for folder in unlisted),
        ]
        yield found("config_swapped", SUBJECT, lines, paths=[config.path, *richer])
    elif set_aside:
        yield found("config_set_aside", SUBJECT, paths=set_aside)


def _digest(path: Path) -> str:
    return hash_of(read_text(path) or "")


def _settings(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Each value by its dotted key."""
    flat: dict[str, Any] = {}
    for key, value in data.items():
        if prefix + key not in BOOKKEEPING:
            flat |= _settings(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
