"""The lessons, and what they show: the runbook's own tables, and recordings of real OpenClaw releases."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from html import escape
from pathlib import Path

from runbook_lib.gate.reasons import FindingReceipt, Model
from runbook_lib.gate.rules import RULES
from runbook_lib.gate.vocabulary import ACTIONS
from runbook_lib.incident.receipts import CHECKLIST
from runbook_lib.openclaw.install import Install, locate
from runbook_lib.places import notebook_folder, private_folder
from runbook_lib.report.document import Table
from runbook_lib.report.words import LAYERS, STATES, Mark, View, listed
from runbook_lib.runner.lab import copy_notebooks

HOME = "/home/you"
FOLDER = Path(__file__).with_name("recorded")


class Run(Model):
    command: str
    output: str  # stdout and stderr, as a terminal mixes them
    code: int


class Recording(Model):
    """One scene. Paths are relative to the home folder."""

    release: str
    runs: tuple[Run, ...]
    workspaces: dict[str, str] = {}  # by agent
    files: dict[str, str] = {}  # as the scene began, each with the start of its SHA-256
    deleted: tuple[str, ...] = ()
    archived: dict[str, str] = {}  # like `files`, read out of OpenClaw's archive
    findings: tuple[FindingReceipt, ...] = ()


def recording(scene: str) -> Recording:
    return Recording.model_validate_json((FOLDER / f"{scene}.json").read_bytes())


@contextmanager
def rebuilt(scene: Recording) -> Iterator[Install]:
    """The scene's install as empty files in a temporary folder, for the code that works out targets."""
    with tempfile.TemporaryDirectory(prefix="runbook-lesson-") as folder:
        home = Path(folder).resolve()
        for name in scene.files:
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).touch()
        agents = [{"id": agent, "workspace": f"~/{path}"} for agent, path in scene.workspaces.items()]
        (home / ".openclaw/openclaw.json").write_text(json.dumps({"agents": {"list": agents}}))
        yield locate({"HOME": str(home)}, version=scene.release)


def _screen(markup: str, text: str, caption: str) -> View:
    style = "margin:0;padding:8px 12px;background:rgba(128,128,128,0.14);white-space:pre-wrap"
    below = f'<div style="opacity:0.7;font-size:0.85em;text-align:right">{escape(caption)}</div>'
    return View(f'<div style="max-width:66em"><pre style="{style}">{markup}</pre>{below}</div>', text)


def replay(scene: str) -> View:
    """The commands of a scene, with all that they printed."""
    made, markup, text = recording(scene), [], []
    for run in made.runs:
        command, output, code = f"$ {run.command}", run.output and f"{run.output}\n", f"(exit code {run.code})"
        markup.append(f'<b>{escape(command)}</b>\n{escape(output)}<span style="opacity:0.65">{code}</span>')
        text.append(f"{command}\n{output}{code}")
    return _screen("\n\n".join(markup), "\n\n".join(text), f"Recorded with OpenClaw {made.release}")


def archive_listing(scene: str) -> View:
    names = "\n".join(f"~/{name}" for name in recording(scene).archived)
    return _screen(escape(names), names, "The files in the archive, less Git's own files and locks")


def compare_hashes(scene: str, pattern: str) -> Table:
    made = recording(scene)
    rows = []
    for name in (name for name in made.files if fnmatch(name, pattern)):
        ours, theirs = made.files[name], made.archived.get(name)
        result = Mark("same", "good") if ours == theirs else Mark("DIFFERENT" if theirs else "MISSING", "bad")
        rows.append((f"`~/{name}`", f"`{ours}`", f"`{theirs}`" if theirs else "", result))
    return Table(("File", "Hash on disk", "In the archive", "Result"), rows)


def actions() -> Table:
    rows = [
        (
            f"`{name}`",
            "reset" if action.is_reset else "repair",
            action.summary,
            listed((LAYERS[layer] for layer in action.permitted_by), "or"),
        )
        for name, action in ACTIONS.items()
        if not action.by_choice and name != "restore"  # these need no fault, so the last column would be untrue
    ]
    return Table(("Action", "Kind", "What it does", "Refused, unless the fault is in"), rows)


def checklist() -> Table:
    return Table(("A backup is verified only if",), [(item,) for item in CHECKLIST.values()])


def rules() -> Table:
    rows = [(row.when, STATES[row.state].word, f"`{row.state}`") for row in RULES]
    return Table(("When", "The gate says", "State"), rows)


def lessons() -> list[Path]:
    return sorted(notebook_folder().glob("lessons/*.ipynb"))


def lay_out_lessons() -> Path:
    folder = private_folder("lab", "lessons")
    copy_notebooks(lessons(), folder)
    return folder
