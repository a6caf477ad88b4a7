"""What the lessons show: recorded terminals, and the runbook's own tables."""

from fnmatch import fnmatch
from html import escape

from runbook_lib.gate.rules import RULES
from runbook_lib.gate.vocabulary import ACTIONS
from runbook_lib.incident.receipts import CHECKLIST
from runbook_lib.report.markup import View
from runbook_lib.report.tables import table
from runbook_lib.training.lessons.recordings import recording
from runbook_lib.training.lessons.widgets import marked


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
