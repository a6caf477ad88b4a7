"""What OpenClaw has recorded about its own past: configs, workspaces, earlier notes and the release that it was."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from runbook_lib.files import children
from runbook_lib.openclaw.config import dig, text_of
from runbook_lib.openclaw.databases import json_of, rows
from runbook_lib.openclaw.install import STATE_NAMES, Install
from runbook_lib.openclaw.memory import read_text
from runbook_lib.openclaw.releases import DIALECTS, VERSION, Dialect, dialect_of


class Mismatch(NamedTuple):
    program_is_newer: bool
    evidence: list[str]


def written_configs(install: Install) -> list[str]:
    """The SHA-256 of each config that OpenClaw replaced or wrote, oldest first."""
    log = (read_text(install.state / "logs/config-audit.jsonl") or "").split("\n")
    query = "SELECT payload_json FROM diagnostic_events WHERE scope = 'config-audit' ORDER BY sequence"
    events = map(json_of, (*log, *rows(install.database, query)))
    writes = [e for e in events if dig(e, "event") == "config.write" and e.get("result") not in ("failed", "rejected")]
    return [digest for write in writes for key in ("previousHash", "nextHash") if (digest := write.get(key))]


def attestation_of(workspace: Path) -> str:
    """Its file, from a state folder."""
    return f"workspace-attestations/{hashlib.sha256(bytes(workspace)).hexdigest()}.attested"


def was_in_use(install: Install, workspace: Path) -> bool:
    """Whether OpenClaw has attested that a workspace stood at this path."""
    if os.path.exists(install.state / attestation_of(install.inside(workspace))):
        return True
    attested = rows(install.database, "SELECT workspace_path FROM workspace_setup_state WHERE attested_at_ms")
    return any(str(install.host.paths.to_inside(path)) in attested for path in (workspace, os.path.realpath(workspace)))


def other_workspaces(install: Install) -> list[Path]:
    """Those that lie where OpenClaw puts them in this home, and that none of this install's agents uses."""
    states = [install.state, *(path for path in children(install.home) if path.name.startswith(STATE_NAMES))]
    usual = [path for state in dict.fromkeys(states) for path in children(state) if path.name.startswith("workspace")]
    taken = set(map(os.path.realpath, install.workspaces))
    return [path for path in (*usual, install.home / "clawd") if os.path.realpath(path) not in taken]


def release_mismatch(install: Install) -> Mismatch | None:
    """Whether the files are those of another release than the program, which reads them otherwise."""
    if not (version := install.host.said_release or install.host.release):
        return None
    ours, marks = dialect_of(version), list(_release_marks(install))
    said = f"The program is OpenClaw {version}"
    if newer := [mark for dialect, mark in marks if dialect.since > ours.since]:
        return Mismatch(False, [said, *newer])
    older = [mark for dialect, mark in marks if dialect.since < ours.since]
    refused = [
        f"{key} is a setting of that release" for key in ours.foreign_keys if install.config.get(key) is not None
    ]
    # An old stamp alone does no harm: the next write replaces it.
    if older and (refused or older != [_stamp(install)]):
        return Mismatch(True, [said, *older, *refused])
    return None


def _release_marks(install: Install) -> Iterator[tuple[Dialect, str]]:
    if VERSION.match(stamp := text_of(install.config.get("meta.lastTouchedVersion"))):
        yield dialect_of(stamp), _stamp(install)
    for agent in install.agents:
        schema = rows(agent.database, "PRAGMA user_version")
        for dialect in DIALECTS:
            if dialect.agent_schema in schema:
                yield dialect, f"{agent.database} has the tables of {dialect.release}"


def _stamp(install: Install) -> str:
    return f"The config was last written by {install.config.get('meta.lastTouchedVersion')}"
