"""What controls are made of. Private text lives only in a widget, which is never saved with the notebook."""

import html
import itertools
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import ipywidgets as widgets
from IPython.core.getipython import get_ipython

from runbook_lib.errors import explain
from runbook_lib.report.briefing import Briefing, Line
from runbook_lib.report.wording import disarmed, for_lab
from runbook_lib.report.words import COLOURS, Verbatim, View, box, inline
from runbook_lib.text import printable

_BEAT_SECONDS, _SILENT_SECONDS = 1, 6
_UNFOLDED_LINES = 4
NOT_LIVE = "This view is no longer live, and its buttons do nothing. Choose Run ▸ Run All Cells to bring it back."

# The cover shows itself unless the kernel keeps replacing it, so it needs no kernel to say that there is none.
_STYLE = f"""<style>
.runbook-live {{ position: relative; overflow: visible }}
.runbook-live .widget-html, .runbook-live .widget-html-content {{ position: static; min-width: 0; line-height: 1.4 }}
.runbook-live .widget-box {{ overflow: visible }}
.runbook-live .widget-button {{ width: auto; height: auto; min-height: 30px; white-space: normal; line-height: 1.3 }}
.runbook-live code {{ overflow-wrap: anywhere }}
.runbook-live summary {{ cursor: pointer }}
.runbook-live a {{ color: var(--jp-content-link-color); cursor: pointer }}
.runbook-live pre {{ white-space: pre-wrap; overflow-wrap: anywhere; margin: 2px 0; padding: 2px 6px; font-size: 12px;
    line-height: 1.35; max-height: 15em; overflow-y: auto; background: rgba(128, 128, 128, 0.14) }}
.runbook-live .jp-RenderedHTMLCommon {{ font-size: inherit; padding: 0 2px }}
.runbook-section {{ display: flex; flex-wrap: wrap; padding: 4px 0; border-top: 1px solid rgba(128, 128, 128, 0.3) }}
.runbook-section > b {{ flex: 0 0 9.2em }}
.runbook-section > div {{ flex: 1 1 20em; min-width: 0; overflow-wrap: anywhere }}
.runbook-cover {{ position: absolute; inset: 0; z-index: 5; visibility: hidden;
    background: color-mix(in srgb, var(--jp-layout-color0) 85%, transparent);
    animation: runbook-silent 0s {_SILENT_SECONDS}s forwards }}
.runbook-cover > div {{ position: sticky; top: 0; background: var(--jp-layout-color0) }}
.jupyter-widgets-disconnected .runbook-cover {{ visibility: visible }}
@keyframes runbook-silent {{ to {{ visibility: visible }} }}
</style>"""
# A file's heading, a line that goes, a line that comes. Each group is named for its colour.
_DIFF_PART = re.compile(r"^(?:(?P<plain>--- /.*\n\+\+\+ .*)|(?P<bad>-.*)|(?P<good>\+.*))\n", re.MULTILINE)


class Panel(widgets.VBox):  # type: ignore[misc]
    """A widget's own text form lists its values, and would be saved with the notebook. This one's does not."""

    placeholder = "These controls work in JupyterLab."

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        return {**super()._repr_mimebundle_(**kwargs), "text/plain": self.placeholder}


class LivePanel(Panel):
    """Shows what `look` sees, and draws it again whenever that changes. Without its kernel, it says that it is dead."""

    placeholder = NOT_LIVE

    def __init__(self, *, drill: bool) -> None:
        self.drill = drill
        self._drawing = threading.RLock()
        self._stopped = threading.Event()
        self._seen: object = self  # nothing yet
        self._buttons: list[widgets.Button] = []
        self._cover, self._message, self._body = widgets.HTML(), widgets.HTML(), widgets.VBox()
        super().__init__([self._message, self._body, widgets.HTML(_STYLE), self._cover])
        self.add_class("runbook-live")
        self.refresh()

    def look(self) -> Any:
        raise NotImplementedError

    def draw(self, seen: Any) -> Iterable[widgets.Widget]:
        raise NotImplementedError

    def refresh(self) -> None:
        with self._drawing:
            try:
                if (seen := self.look()) == self._seen:
                    return
                for button in self._buttons:
                    button.disabled = True  # a click that is still on its way was meant for the last picture
                self._seen, self._buttons = seen, []
                self._body.children = list(self.draw(seen))
            except Exception as failure:
                self._seen, self._body.children = self, [widgets.HTML(self.failure_html(failure))]

    def button(self, label: str, work: Callable[[], object], style: str = "") -> widgets.Button:
        def clicked(button: widgets.Button) -> None:
            if button.disabled:
                return
            self._message.value = ""
            try:
                work()
            except (Exception, KeyboardInterrupt) as failure:  # Jupyter would swallow it
                self._message.value += self.failure_html(failure)
            self.refresh()

        self._buttons.append(button := widgets.Button(description=label, button_style=style))
        button.on_click(clicked)
        return button

    def tell(self, text: str) -> None:
        """It stands above the view until the next click."""
        self._message.value = box(self.words(text), "wait")

    def words(self, text: str) -> str:
        if isinstance(text, Verbatim):
            return inline(Verbatim(_from_home(text, after="^|: ")))
        return inline(_from_home(for_lab(text, drill=self.drill), after="`"))

    def failure_html(self, failure: BaseException) -> str:
        error = explain(failure)
        said = self.lines_html([Line(error.message, error.detail)])
        return box(f"{said}<b>Next:</b> {self.words(error.next_step)}", "bad")

    def briefing_html(self, briefing: Briefing) -> str:
        sections = (f"<b>{heading}</b><div>{self.lines_html(lines)}</div>" for heading, lines in briefing.items())
        return "".join(f'<div class="runbook-section">{section}</div>' for section in sections)

    def lines_html(self, lines: Iterable[Line]) -> str:
        return "".join(f"<div>{self.words(line.text)}</div>{self._detail_html(line)}" for line in lines)

    def _detail_html(self, line: Line) -> str:
        if line.is_diff:
            return f"<pre>{_DIFF_PART.sub(_tinted, html.escape(printable(line.detail)))}</pre>"
        exact = html.escape(printable(_from_home(disarmed(line.detail) if self.drill else line.detail, after="^")))
        if (length := len(exact.splitlines())) > _UNFOLDED_LINES:
            return fold(f"Show {length} lines", f"<pre>{exact}</pre>")
        return f"<pre>{exact}</pre>" if exact else ""

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        """Being shown brings it to life, in place of the one that an earlier run of its cell made."""
        shown = get_ipython().meta  # type: ignore[union-attr]
        if (earlier := shown.get(type(self).__name__)) is not self:
            if earlier:
                earlier._stopped.set()
            shown[type(self).__name__] = self
            threading.Thread(target=self._beat, daemon=True).start()
        return super()._repr_mimebundle_(**kwargs)

    def _beat(self) -> None:
        for beat in itertools.count():
            self._cover.value = f'<div class="runbook-cover" data-beat="{beat}">{box(NOT_LIVE, "warn")}</div>'
            if self._stopped.wait(_BEAT_SECONDS):
                return
            if self._drawing.acquire(blocking=False):  # a slow drawing must not stop the beat
                self.refresh()
                self._drawing.release()


def row(children: Sequence[widgets.Widget]) -> widgets.Box:
    """Side by side, for as long as there is room."""
    return widgets.HBox(children, layout={"flex_flow": "row wrap", "align_items": "flex-start", "grid_gap": "2px 8px"})


def notice(headline: str, markup: str, tone: str) -> str:
    return box(f'<b style="font-size:1.25em">{headline}</b><div>{markup}</div>', tone)


def fold(title: str, markup: str) -> str:
    return f"<details><summary>{title}</summary>{markup}</details>" if markup else ""


def framed(page: Path) -> str:
    """A report, as it is now. It lies outside the folder that JupyterLab serves."""
    source, style = html.escape(page.read_text("utf-8")), "width:100%;height:62vh;border:1px solid grey"
    frame = f'<iframe sandbox title="Report" style="{style}" srcdoc="{source}"></iframe>'
    return f"{frame}<small>To print it or pass it on: {html.escape(printable(str(page)))}</small>"


def with_links(markup: str) -> widgets.Output:
    """In a cell's output, unlike in an HTML widget, JupyterLab opens a linked file in a tab of its own."""
    data = {"text/html": View(markup, "")._repr_html_()}
    return widgets.Output(outputs=({"output_type": "display_data", "data": data, "metadata": {}},))


def _tinted(part: re.Match[str]) -> str:
    """Notes are mostly lists, whose own `-` hides the one that marks a removed line."""
    weight, text = ("bold", _from_home(part[0], after="^--- ")) if part["plain"] else ("normal", part[0])
    colour = COLOURS[part.lastgroup or "plain"]
    return f'<div style="background:rgba({colour},0.22);font-weight:{weight}">{text}</div>'


def _from_home(text: str, *, after: str) -> str:
    """Paths get short enough to read. Only where a path is known to begin, since a quoted line must stay exact."""
    return re.sub(f"({after}){re.escape(str(Path.home()))}/", r"\1~/", text, flags=re.MULTILINE)
