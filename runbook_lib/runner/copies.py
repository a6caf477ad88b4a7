"""Working copies of notebooks. JupyterLab saves into what it opens, so it never gets the originals."""

from collections.abc import Iterable
from pathlib import Path

import nbformat

from runbook_lib.gate.vocabulary import STAGES
from runbook_lib.incident.store import now
from runbook_lib.places import notebook_folder, private_folder

_BLANK_INCIDENT = 'incident = ""'
WIDGET = "application/vnd.jupyter.widget-view+json"


def lay_out_stages(incident: str | None, *, name: str = "") -> Path:
    """With an incident, its id is filled in. With no `name` either, the copies are new: no old parameter lingers."""
    folder = private_folder("lab", incident or name or f"new-{now():%Y%m%d-%H%M%S}")
    copy_notebooks([notebook_folder() / f"{stage}.ipynb" for stage in STAGES], folder, incident=incident)
    return folder


def copy_notebooks(sources: Iterable[Path], folder: Path, *, incident: str | None = None) -> None:
    """Copies that exist are kept: they may hold the operator's own notes."""
    for source in sources:
        if (copy := folder / source.name).exists():
            drop_widgets(copy)
            continue
        notebook = nbformat.read(source, as_version=4)
        for cell in notebook.cells:
            if incident and "parameters" in cell.metadata.get("tags", ()):
                cell.source = cell.source.replace(_BLANK_INCIDENT, f'incident = "{incident}"')
        nbformat.write(notebook, copy)


def drop_widgets(path: Path) -> None:
    """A saved widget whose kernel is gone shows as an error. Without it, Lab shows the text stored beside it."""
    if WIDGET.encode() in path.read_bytes():
        notebook = nbformat.read(path, as_version=4)
        for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
            output.get("data", {}).pop(WIDGET, None)
        nbformat.write(notebook, path)
