"""Opens working copies of notebooks in JupyterLab. Lab saves into what it opens, so never the originals."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from runbook_lib.notebook.desk import DESK_VARIABLE
from runbook_lib.places import notebook_folder, private_folder
from runbook_lib.rules.vocabulary import STAGES

_BLANK_INCIDENT = 'incident = ""'
_QUIET = {"@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False}}
_OPTIONS = (
    "--ServerApp.ip=127.0.0.1",
    "--ServerApp.log_level=ERROR",
    "--LabApp.log_level=ERROR",
    "--KernelManager.transport=ipc",  # over TCP, other local users could listen to the real paths
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
)


def lay_out_stages(incident: str | None) -> Path:
    """A folder of working copies. With an incident, its id is filled in."""
    folder = private_folder("lab", incident or "new")
    copy_notebooks([notebook_folder() / f"{stage}.ipynb" for stage in STAGES], folder, incident=incident)
    return folder


def copy_notebooks(sources: Iterable[Path], folder: Path, *, incident: str | None = None) -> None:
    """Copies that exist are kept: they may hold the operator's own notes."""
    for source in sources:
        if not (copy := folder / source.name).exists():
            text = source.read_text("utf-8")
            filled = json.dumps(f'incident = "{incident or ""}"')[1:-1]
            copy.write_text(text.replace(json.dumps(_BLANK_INCIDENT)[1:-1], filled, 1), "utf-8")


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
    argv = ["/usr/bin/env", *(["-i"] if kernel_env else []), *(f"{k}={v}" for k, v in variables.items()), *launch]
    (kernel / "kernel.json").write_text(json.dumps({"argv": argv, "display_name": "Python 3", "language": "python"}))
    command = [
        *(sys.executable, "-m", "jupyterlab", *_OPTIONS, *(["--allow-root"] if os.geteuid() == 0 else [])),
        f"--ServerApp.root_dir={folder}",
        f"--LabApp.app_settings_dir={settings}",
        f"--LabApp.default_url=/lab/tree/{first}",
        *arguments,
    ]
    environ = {**os.environ, "JUPYTER_PATH": str(settings), "JUPYTERLAB_WORKSPACES_DIR": str(settings / "workspaces")}
    with (
        tempfile.TemporaryDirectory(prefix="runbook-", dir="/tmp") as sockets,
        subprocess.Popen(command, env=environ | {"JUPYTER_RUNTIME_DIR": sockets}) as server,
    ):
        # Ctrl-C reaches Lab by itself, which asks before it shuts down.
        earlier = {
            signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None),
            signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: server.terminate()),
        }
        try:
            return server.wait()
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
