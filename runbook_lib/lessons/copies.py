"""Working copies of the lessons, which a learner may write in."""

from pathlib import Path

import nbformat

from runbook_lib.places import notebook_folder, private_folder
from runbook_lib.runner.lab import copy_notebooks

WIDGET = "application/vnd.jupyter.widget-view+json"


def lessons() -> list[Path]:
    return sorted(notebook_folder().glob("lessons/*.ipynb"))


def lay_out_lessons() -> Path:
    folder = private_folder("lab", "lessons")
    copy_notebooks(lessons(), folder)
    for lesson in lessons():
        drop_widgets(folder / lesson.name)
    return folder


def drop_widgets(path: Path) -> None:
    """A saved widget whose kernel is gone shows as an error. Without it, Lab shows the page stored beside it."""
    if WIDGET.encode() in path.read_bytes():
        notebook = nbformat.read(path, as_version=4)
        for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
            output.get("data", {}).pop(WIDGET, None)
        nbformat.write(notebook, path)
