"""Serves a folder of working copies in JupyterLab."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from runbook_lib.notebook import DESK_VARIABLE
from runbook_lib.places import socket_folder
from runbook_lib.waiting import on_signal

_QUIET = {"@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False}}
_OPTIONS = (
    "--ServerApp.ip=127.0.0.1",
    "--ServerApp.log_level=ERROR",
    "--LabApp.log_level=ERROR",
    "--transport=ipc",  # over TCP, other local users could listen to the real paths
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
)


def open_lab(
    folder: Path, first: str, arguments: Sequence[str] = (), *, kernel_env: Mapping[str, str] | None = None
) -> int:
    """Serve `folder` on loopback until Lab is shut down. `arguments` go to `jupyter lab`.

    Kernels run our own interpreter. With `kernel_env`, that is their whole environment, while Lab keeps ours
    and can open the user's browser.
    """
    settings = folder / ".jupyter"
    (kernel := settings / "kernels/python3").mkdir(parents=True, exist_ok=True)
    (settings / "overrides.json").write_text(json.dumps(_QUIET))
    variables = {**(kernel_env or {}), DESK_VARIABLE: str(folder)}
    launch = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--HistoryManager.enabled=False"]
    # A kernel watches JPY_PARENT_PID, so that it ends with Lab.
    script = f'exec /usr/bin/env {"-i" if kernel_env else ""} JPY_PARENT_PID="$JPY_PARENT_PID" "$@"'
    argv = ["/bin/sh", "-c", script, "sh", *(f"{name}={value}" for name, value in variables.items()), *launch]
    (kernel / "kernel.json").write_text(json.dumps({"argv": argv, "display_name": "Python 3", "language": "python"}))
    command = [
        *(sys.executable, "-m", "jupyterlab", *_OPTIONS, *(["--allow-root"] if os.geteuid() == 0 else [])),
        f"--ServerApp.root_dir={folder}",
        f"--LabApp.app_settings_dir={settings}",
        f"--LabApp.default_url=/lab/tree/{first}",
        *arguments,
    ]
    environ = {**os.environ, "JUPYTER_PATH": str(settings), "JUPYTERLAB_WORKSPACES_DIR": str(settings / "workspaces")}
    print("To end JupyterLab, press Ctrl-C twice here, or choose File > Shut Down there.", file=sys.stderr)
    with (
        socket_folder() as sockets,
        subprocess.Popen(command, env=environ | {"JUPYTER_RUNTIME_DIR": str(sockets)}) as server,
        on_signal(lambda: None, signal.SIGINT),  # Ctrl-C reaches Lab by itself, which asks before it shuts down
        on_signal(server.terminate, signal.SIGTERM),
    ):
        return server.wait()
