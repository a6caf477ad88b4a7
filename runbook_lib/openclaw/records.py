"""What OpenClaw has recorded about its own past: the configs it wrote and the workspaces it has used."""

import hashlib
import os
from pathlib import Path

from runbook_lib.openclaw.config import dig
from runbook_lib.openclaw.databases import json_of, rows
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import read_text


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
    if os.path.exists(install.state / attestation_of(workspace)):
        return True
    attested = rows(install.database, "SELECT workspace_path FROM workspace_setup_state WHERE attested_at_ms")
    return str(workspace) in attested or os.path.realpath(workspace) in attested
