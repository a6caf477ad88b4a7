"""What real OpenClaw releases printed and did in a sandbox. `python -m tools.record_lessons --openclaw` records it."""

import json
import tempfile
from collections.abc import Iterable, Iterator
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
from runbook_lib.report.tables import table
from runbook_lib.report.words import COLOURS, View, inline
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


def paragraph(text: str) -> View:
    return View(f'<div style="margin:4px 0;line-height:1.5">{inline(text)}</div>', text)


def stack(views: Iterable[View]) -> View:
    parts = list(views)
    return View("".join(part.html for part in parts), "\n".join(part.text for part in parts))


def marked(view: View, *words: str) -> View:
    """With these words in red, wherever one fills a cell of a table."""
    markup = view.html
    for word in words:
        markup = markup.replace(f">{word}</td>", f'><b style="color:rgb({COLOURS["bad"]})">{word}</b></td>')
    return View(markup, view.text)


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


def compare_hashes(scene: str, pattern: str) -> View:
    made = recording(scene)
    rows = []
    for name in (name for name in made.files if fnmatch(name, pattern)):
        ours, theirs = made.files[name], made.archived.get(name)
        result = "same" if ours == theirs else "DIFFERENT" if theirs else "MISSING"
        held = f"`{theirs}`" if theirs else ""
        rows.append({"file": f"`~/{name}`", "hash on disk": f"`{ours}`", "in the archive": held, "result": result})
    return marked(table(rows), "DIFFERENT", "MISSING")


def actions() -> View:
    return table(
        [
            {
                "action": f"`{name}`",
                "kind": "reset" if action.is_reset else "repair",
                "what it does": action.summary,
                "only if this layer has failed": ", ".join(action.permitted_by),
            }
            for name, action in ACTIONS.items()
        ]
    )


def checklist() -> View:
    return table([{"A backup is verified only if": item} for item in CHECKLIST.values()])


def rules() -> View:
    return table([{"rule": str(rule.rule), "when": rule.when, "state": f"`{rule.state}`"} for rule in RULES])


def lessons() -> list[Path]:
    return sorted(notebook_folder().glob("lessons/*.ipynb"))


def lay_out_lessons() -> Path:
    folder = private_folder("lab", "lessons")
    copy_notebooks(lessons(), folder)
    return folder
