"""The text with which OpenClaw seeds a new workspace."""

from pathlib import Path

from runbook_lib.openclaw.memory import read_text

_FOLDERS = ("docs/reference/templates", "src/agents/templates")


def template_lines(program: Path, name: str) -> set[str]:
    """The lines of a workspace file that nobody wrote, stripped; none if the package has no such template."""
    texts = (read_text(program.resolve().parent / folder / name) or "" for folder in _FOLDERS)
    return {line.strip() for text in texts for line in text.splitlines()}
