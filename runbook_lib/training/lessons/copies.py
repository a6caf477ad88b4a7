"""Working copies of the lessons, which a learner may write in."""

from pathlib import Path

from runbook_lib.places import notebook_folder, private_folder
from runbook_lib.runner.copies import copy_notebooks


def lessons() -> list[Path]:
    return sorted(notebook_folder().glob("lessons/*.ipynb"))


def lay_out_lessons() -> Path:
    folder = private_folder("lab", "lessons")
    copy_notebooks(lessons(), folder)
    return folder
