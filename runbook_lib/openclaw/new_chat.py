"""Starts a chat afresh. Only a gateway can: a local `/new` goes to the model as text."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from runbook_lib.errors import RunbookError
from runbook_lib.files import children
from runbook_lib.openclaw.config import dig, put
from runbook_lib.openclaw.gateway import gateway_runs, ready_port
from runbook_lib.openclaw.host import Output
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import NOTES_FOLDER, read_text
from runbook_lib.places import scratch_folder
from runbook_lib.text import last_lines
from runbook_lib.waiting import wait_until

_HOOK = "hooks.internal.entries.session-memory"
_HOOK_SECONDS, _HOOK_SECONDS_WITH_MODEL = 10, 60
_CALL_MILLISECONDS = "120000"
_STOP_SECONDS = 60
_IDLE = {
    f"OPENCLAW_{name}": "1"
    for name in ("SKIP_CHANNELS", "SKIP_CRON", "SKIP_GMAIL_WATCHER", "SKIP_BROWSER_CONTROL_SERVER", "DISABLE_BONJOUR")
}
# The gateway is told to stop when our end of its input closes, which a kill does too.
_TIED_TO_US = 'exec 3<&0; (read -r _ <&3; kill $$) & exec "$@" </dev/null 3<&-'


def reset_chat(install: Install, key: str) -> Output:
    """Through the port that this install's gateway really has, whatever the config says."""
    port = ready_port(install)
    return install.run(
        *("gateway", "call", "sessions.reset", "--params", json.dumps({"key": key, "reason": "new"})),
        *("--json", "--timeout", _CALL_MILLISECONDS),
        env={"OPENCLAW_GATEWAY_PORT": str(port)} if port else {},
    )


def hook_seconds(install: Install) -> int:
    """How long after a reset the session-memory hook may take to write its note; 0 if it is off."""
    config = install.config
    if config.get("hooks.internal.enabled") is False or config.get(f"{_HOOK}.enabled") is False:
        return 0
    # Its own entry switches it on, even an empty one. So does any setting that has all hooks loaded.
    loads_all = any(config.get(f"hooks.internal.{key}") for key in ("enabled", "load.extraDirs", "installs"))
    if config.get(_HOOK) is None and not loads_all:
        return 0
    return _HOOK_SECONDS_WITH_MODEL if config.get(f"{_HOOK}.llmSlug") else _HOOK_SECONDS


def hook_notes(workspace: Path, key: str) -> list[Path]:
    """The notes into which that hook has copied a chat on `reset_chat`. It may give the key another agent's name."""
    marks = f"{key.split(':', 2)[-1]}\n- **Session ID**: ", "- **Source**: gateway:sessions.reset\n"
    texts = {path: read_text(path) or "" for path in children(workspace / NOTES_FOLDER) if path.suffix == ".md"}
    return [path for path, text in texts.items() if text.startswith("# Session: ") and all(m in text for m in marks)]


@contextmanager
def a_gateway(install: Install) -> Iterator[Install]:
    """The one that runs, or else an idle one of our own, on loopback. Yields the install as that gateway sees it."""
    if gateway_runs(install):
        yield install
        return
    with scratch_folder() as empty, open(Path(empty, "log"), "wb") as log, ExitStack() as stack:
        install = _idle(install.on(install.host.sharing(empty)), empty / "openclaw.json")
        argv, environ = install.command("gateway", "run", "--bind", "loopback", "--tailscale", "off")
        tied = ["/bin/sh", "-c", _TIED_TO_US, "sh", *argv]
        launch = stack.enter_context(install.host.launching(tied, environ, with_input=True))
        install = install.on(launch.host)
        process = subprocess.Popen(
            launch.argv,
            env=launch.environ,
            cwd=empty,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            limit = install.host.time_limit("gateway run")
            in_time = wait_until(lambda: process.poll() is not None or ready_port(install), limit)
            if not in_time or process.poll() is not None:
                raise RunbookError(
                    "gateway_did_not_start",
                    "No gateway runs, and one could not be started to reset the chat.",
                    "Start yours with `openclaw gateway run`, then resume.",
                    detail=last_lines(read_text(log.name) or ""),
                )
            yield install
        finally:
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=_STOP_SECONDS)
            process.kill()
            process.wait()
            install.hand_over()


def _idle(install: Install, path: Path) -> Install:
    """With a copy of the config under which no hook, heartbeat, job or channel makes the agent take a turn."""
    data = deepcopy(dict(install.config.data))
    put(data, "hooks.internal.enabled", False)
    put(data, "agents.defaults.heartbeat.every", "0m")
    for entry in [*(dig(data, "agents.entries") or {}).values(), *(dig(data, "agents.list") or ())]:
        entry.pop("heartbeat", None)
    path.write_text(json.dumps(data))
    environ = {**install.environ, **_IDLE, "OPENCLAW_CONFIG_PATH": str(install.inside(path))}
    return replace(install, config=replace(install.config, path=path, data=data), environ=environ)
