"""The controls of an exercise. Each also has a still page, which is what a lesson shows until it is run."""

from collections.abc import Callable, Iterable, Mapping
from html import escape
from typing import Any, NamedTuple

import ipywidgets as widgets

from runbook_lib.report.markup import COLOURS, View, box, inline
from runbook_lib.report.widgets import Panel

_FRAME = "1px solid rgba(128,128,128,0.45)"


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


class Answer(NamedTuple):
    right: bool
    reason: str
    evidence: View = View("", "")

    @property
    def view(self) -> View:
        verdict, tone = ("Right.", "good") if self.right else ("Not that one.", "warn")
        said = View(box(f"<b>{verdict}</b> {inline(self.reason)}", tone), f"{verdict} {self.reason}")
        return stack([said, self.evidence])


class Exercise(Panel):
    def __init__(self, task: str, controls: list[widgets.Widget], still: View) -> None:
        heading = View(f'<div style="font-weight:bold;margin:4px 0;line-height:1.5">{inline(task)}</div>', task)
        self._still = stack([heading, still])
        self.feedback = widgets.HTML()
        layout = {"border": _FRAME, "padding": "8px 14px", "max_width": "66em"}
        super().__init__([widgets.HTML(heading.html), *controls, self.feedback], layout=layout)
        self.add_class("jp-RenderedHTMLCommon")  # so that code and tables look as they do in the prose

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        framed = f'<div style="border:{_FRAME};padding:8px 14px;max-width:64em">{self._still.html}</div>'
        page = {"text/html": View(framed, "")._repr_html_(), "text/plain": self._still.text}
        return super()._repr_mimebundle_(**kwargs) | page


class Question(Exercise):
    """Pick one answer, and get its reason. On the still page, each answer unfolds when it is clicked."""

    def __init__(self, task: str, answers: Mapping[str, Answer]) -> None:
        self.answers = answers
        self.choice = widgets.RadioButtons(options=list(answers), value=None, layout={"width": "auto"})
        self.choice.observe(self._respond, "value")
        folded = (
            View(
                f'<details><summary style="cursor:pointer">{escape(label)}</summary>{answer.view.html}</details>',
                f"- {label}",
            )
            for label, answer in answers.items()
        )
        super().__init__(task, [self.choice], stack(folded))

    def _respond(self, _: object) -> None:
        self.feedback.value = self.answers[self.choice.value].view._repr_html_()


class Explorer(Exercise):
    """Shows `result` of the controls' values, by name, whenever one of them changes."""

    def __init__(
        self, task: str, controls: Mapping[str, widgets.Widget], layout: widgets.Widget, result: Callable[..., View]
    ) -> None:
        self.controls, self._result = controls, result
        note = paragraph("The controls appear once the lesson runs: choose Run ▸ Run All Cells. They start here:")
        super().__init__(task, [layout], stack([note, self._view()]))
        for control in controls.values():
            control.observe(self._respond, "value")
        self._respond(None)

    def _view(self) -> View:
        return self._result(**{name: control.value for name, control in self.controls.items()})

    def _respond(self, _: object) -> None:
        self.feedback.value = self._view()._repr_html_()
