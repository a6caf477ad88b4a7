"""Widgets that more than one stage uses. Private text reaches one only after a click, and never a cell's output."""

import html
import re
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from runbook_lib.gate.vocabulary import SYMPTOMS
from runbook_lib.report.briefing import Briefing, Line
from runbook_lib.report.words import COLOURS, inline
from runbook_lib.text import printable

_SHOW = "Show real paths"
_CELL = "text-align:left;vertical-align:top;padding:5px 14px 5px 0;border-top:1px solid rgba(128,128,128,0.3)"
_EXACT = (
    "white-space:pre-wrap;word-break:normal;overflow-wrap:anywhere;"
    "margin:0 0 4px;padding:2px 6px;background:rgba(128,128,128,0.14)"
)
# A file's heading, a line that goes, a line that comes. Each group is named for its colour.
_DIFF_PART = re.compile(r"^(?:(?P<plain>--- /.*\n\+\+\+ .*)|(?P<bad>-.*)|(?P<good>\+.*))\n", re.MULTILINE)


class Panel(widgets.VBox):  # type: ignore[misc]
    """A widget's own text form lists its values, and would be saved with the notebook. This one's does not."""

    placeholder = "These controls work in JupyterLab."

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        return {**super()._repr_mimebundle_(**kwargs), "text/plain": self.placeholder}


def briefing_html(briefing: Briefing, *, private: bool) -> str:
    sections = []
    for heading, lines in briefing.items():
        body = "".join(_line_html(line, private=private) for line in lines)
        sections.append(f'<tr><th style="{_CELL};width:11em">{heading}</th><td style="{_CELL}">{body}</td></tr>')
    return f'<table style="border-collapse:collapse;max-width:62em;line-height:1.45">{"".join(sections)}</table>'


def _line_html(line: Line, *, private: bool) -> str:
    if line.is_diff and not private:
        return f"<div>Press <b>{_SHOW}</b> to read it, line by line.</div>"
    exact = html.escape(printable(line.private)) if private else ""
    exact = _DIFF_PART.sub(_tinted, exact) if line.is_diff else exact
    return f"<div>{inline(line.text)}</div>" + (f'<pre style="{_EXACT}">{exact}</pre>' if exact else "")


def _tinted(part: re.Match[str]) -> str:
    """Notes are mostly lists, whose own `-` hides the one that marks a removed line."""
    style = f"background:rgba({COLOURS[part.lastgroup or 'plain']},0.22)" + (
        ";font-weight:bold" if part["plain"] else ""
    )
    return f'<div style="{style}">{part[0]}</div>'


class Briefer(Panel):
    """Shows a briefing, and its real paths while the button is down."""

    placeholder = "Real paths appear here in JupyterLab, after a click, and at the terminal: runbook status ID"

    def __init__(self, read: Callable[[], Briefing], *, always: bool) -> None:
        self._read, self._always = read, always
        self._toggle = widgets.ToggleButton(description=_SHOW, icon="eye", layout={"width": "auto"})
        self._text = widgets.HTML()
        self._toggle.observe(lambda _: self.refresh(), "value")
        super().__init__([widgets.HBox([self._toggle]), self._text])
        self.refresh()

    def refresh(self) -> None:
        shown = self._always or self._toggle.value
        self._text.value = briefing_html(self._read(), private=self._toggle.value) if shown else ""


class SymptomPicker(Panel):
    placeholder = "In JupyterLab, a list of symptoms appears here. Elsewhere, set the `symptom` parameter."

    def __init__(self, symptom: str, on_pick: Callable[[str], None]) -> None:
        options = [("I am not sure: just look at the files", ""), *((s.words, name) for name, s in SYMPTOMS.items())]
        self._choice = widgets.RadioButtons(options=options, value=symptom, layout={"width": "auto"})
        self._choice.observe(lambda change: on_pick(change["new"]), "value")
        super().__init__([widgets.HTML("<b>What did you notice?</b>"), self._choice])

    @property
    def symptom(self) -> str:
        return str(self._choice.value)
