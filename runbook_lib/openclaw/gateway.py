"""Who is writing to an install, and whether its gateway is ready."""

import contextlib
import hashlib
import http.client
import json
import os
import tempfile
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import psutil

from runbook_lib.openclaw.install import Install

# A lock names its owner's pid. A process that began later than this after the lock only reuses the number.
_CLOCK_SLACK_SECONDS = 60


class Writer(NamedTuple):
    pid: int
    is_gateway: bool  # otherwise a local agent turn or a maintenance command
    port: int | None = None


def writers(install: Install) -> list[Writer]:
    """OpenClaw processes that hold this install's lock, or have one of its files open."""
    found = {writer.pid: writer for lock in _lock_files(install) if (writer := _owner(lock))}
    state = os.path.realpath(install.state) + os.sep
    # 2026.7 locks in the temp folder, and a gateway may have been given another one than we have.
    for process in psutil.process_iter(["name"]):
        name = process.info["name"] or ""
        if process.pid in found or not name.startswith(("openclaw", "node")):
            continue
        with contextlib.suppress(psutil.Error):
            title = " ".join(process.cmdline())
            if title.startswith("openclaw") and any(file.path.startswith(state) for file in process.open_files()):
                found[process.pid] = Writer(process.pid, "gateway" in title)
                # Its further ports, such as the browser's, lie above its own.
                ports = [one.laddr.port for one in process.net_connections() if one.status == psutil.CONN_LISTEN]
                found[process.pid] = found[process.pid]._replace(port=min(ports, default=None))
    return list(found.values())


def gateway_runs(install: Install) -> bool:
    return any(writer.is_gateway for writer in writers(install))


def ready_port(install: Install) -> int | None:
    """The port on which this install's gateway says that it is ready."""
    return next((writer.port for writer in writers(install) if writer.port and is_ready(writer.port)), None)


def is_ready(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == http.client.OK
        except OSError:
            return False
        except http.client.HTTPException:
            return True  # it listens, over TLS


def _lock_files(install: Install) -> list[Path]:
    by_config = f"gateway.{hashlib.sha256(os.fsencode(install.config.path)).hexdigest()[:8]}.lock"
    in_temp = [Path(temp, f"openclaw-{os.getuid()}", by_config) for temp in {tempfile.gettempdir(), "/tmp"}]
    return [*install.state.glob("tmp/openclaw*/gateway.*.lock"), *in_temp]


def _owner(lock: Path) -> Writer | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, psutil.Error):
        claim = json.loads(lock.read_bytes())
        process = psutil.Process(claim["pid"])
        locked_at = datetime.fromisoformat(claim["createdAt"]).timestamp()
        if process.status() != psutil.STATUS_ZOMBIE and process.create_time() < locked_at + _CLOCK_SLACK_SECONDS:
            return Writer(process.pid, claim.get("role", "gateway") == "gateway", claim.get("port"))
    return None
