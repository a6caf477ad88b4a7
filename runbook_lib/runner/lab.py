"""Lays out working copies of notebooks, and serves them. JupyterLab saves into what it opens: never an original."""

import hashlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import nbformat

from runbook_lib.gate.vocabulary import STAGES
from runbook_lib.incident.store import now
from runbook_lib.notebook import LAB_FOLDER_VARIABLE, make_current
from runbook_lib.places import notebook_folder, private_folder, socket_folder
from runbook_lib.report.wording import FRONT
from runbook_lib.waiting import on_signal

_SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
    # Some releases run a button's work on another thread, which the stop button cannot interrupt.
    "@jupyterlab/apputils-extension:kernels-settings": {"commsOverSubshells": "disabled"},
}
_OPTIONS = (
    "--ServerApp.ip=127.0.0.1",
    "--ServerApp.log_level=ERROR",
    "--LabApp.log_level=ERROR",
    "--transport=ipc",  # over TCP, other local users could listen to the real paths
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    "--ContentsManager.pre_save_hook=runbook_lib.runner.lab.before_saving",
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
    (settings / "overrides.json").write_text(json.dumps(_SETTINGS))
    variables = {**(kernel_env or {}), LAB_FOLDER_VARIABLE: str(folder)}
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
        f"--ServerApp.terminals_enabled={kernel_env is None}",  # a terminal would be outside the kernels' sandbox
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


_MADE_FROM = "runbook_original"  # in a copy's metadata: the hash of the cells that it began with
_BLANK_INCIDENT = 'incident = ""'
WIDGET = "application/vnd.jupyter.widget-view+json"


def lay_out_stages(incident: str | None, *, name: str = "") -> Path:
    """The start page and the stages. With neither argument the copies are new, so that no old parameter lingers."""
    folder = private_folder("lab", incident or name or f"new-{now():%Y%m%d-%H%M%S}")
    names = [FRONT, *(f"{stage}.ipynb" for stage in STAGES)]
    copy_notebooks([notebook_folder() / name for name in names], folder, incident=incident)
    if incident:
        make_current(incident, folder)
    return folder


def copy_notebooks(sources: Iterable[Path], folder: Path, *, incident: str | None = None) -> None:
    for source in sources:
        notebook = nbformat.read(source, as_version=4)
        for cell in notebook.cells:
            if incident and "parameters" in cell.metadata.get("tags", ()):
                cell.source = cell.source.replace(_BLANK_INCIDENT, f'incident = "{incident}"')
        place_copy(notebook, folder / source.name)


def place_copy(notebook: nbformat.NotebookNode, path: Path) -> None:
    """A copy may hold the operator's own writing, so it stays. One from another release is moved aside."""
    original = hashlib.sha256(json.dumps([cell.source for cell in notebook.cells]).encode()).hexdigest()
    if path.exists():
        if _made_from(path) == original:
            drop_widgets(path)
            return
        path.rename(path.with_suffix(f".old-{now():%Y%m%d-%H%M%S}.ipynb"))
    notebook.metadata[_MADE_FROM] = original
    nbformat.write(notebook, path)


def _made_from(copy: Path) -> object:
    try:
        return json.loads(copy.read_bytes())["metadata"][_MADE_FROM]
    except (ValueError, LookupError, TypeError):
        return None


def drop_widgets(path: Path) -> None:
    if WIDGET.encode() in path.read_bytes():
        notebook = nbformat.read(path, as_version=4)
        _without_widgets(notebook)
        nbformat.write(notebook, path)


def before_saving(model: dict[str, Any], **_: object) -> None:
    """JupyterLab calls this. One of its settings would save what was typed into every widget."""
    if model["type"] == "notebook":
        _without_widgets(model["content"])


def _without_widgets(notebook: dict[str, Any]) -> None:
    """A saved widget whose kernel is gone shows as an error. Without it, Lab shows the text stored beside it."""
    notebook["metadata"].pop("widgets", None)
    for cell in notebook["cells"]:
        for output in cell.get("outputs", ()):
            output.get("data", {}).pop(WIDGET, None)
