"""What one set of working copies in JupyterLab remembers, so that nobody has to paste an id into each stage."""

import os
from pathlib import Path

DESK_VARIABLE = "RUNBOOK_DESK"


def remember(name: str, value: str) -> None:
    if folder := os.environ.get(DESK_VARIABLE):
        Path(folder, f".{name}").write_text(value)


def recall(name: str) -> str:
    path = Path(os.environ.get(DESK_VARIABLE, os.devnull), f".{name}")
    return path.read_text() if path.is_file() else ""
