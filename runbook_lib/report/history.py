"""The changes to the notes as a timeline. It holds names and memory text, so it belongs in a widget, unsaved."""

import html
from collections.abc import Sequence

from runbook_lib.incident.history import Change
from runbook_lib.report.words import COLOURS
from runbook_lib.text import at_most, printable

_DIFF_LINES = 200
_TONES = {"+": "good", "-": "bad"}
_ENTRY = f"border-left:3px solid rgba({COLOURS['plain']},0.5);padding:3px 0 3px 10px"
_DIFF = "white-space:pre-wrap;overflow-wrap:anywhere;margin:4px 0;line-height:1.35"


def timeline(changes: Sequence[Change]) -> list[str]:
    """The markup of each, with the first diff unfolded."""
    name_agent = len({change.note.agent.id for change in changes}) > 1
    return [_entry(change, name_agent, unfolded=change is changes[0]) for change in changes]


def _entry(change: Change, name_agent: bool, *, unfolded: bool) -> str:
    name = f"{change.note.name} ({change.note.agent.id})" if name_agent else change.note.name
    title = f"{_text(change.version.when)} &ensp;<b>{_text(name)}</b> &ensp;{_text(change.summary)}"
    if not change.diff:
        return f'<div style="{_ENTRY}">{title}</div>'
    diff = "".join(map(_line, at_most(_DIFF_LINES, change.diff)))
    body = f'<summary>{title}</summary><pre style="{_DIFF}">{diff}</pre>'
    return f'<details style="{_ENTRY}"{" open" if unfolded else ""}>{body}</details>'


def _line(line: str) -> str:
    tint = f"background:rgba({COLOURS[_TONES[line[0]]]},0.22)" if line[0] in _TONES else ""
    return f'<span style="display:block;{tint}">{_text(line)}</span>'


def _text(text: str) -> str:
    return html.escape(printable(text))
