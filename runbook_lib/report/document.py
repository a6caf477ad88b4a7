"""A report as data, so that its page, its Markdown and its view in a notebook cannot say different things.

In a plain string, backticks mark code and nothing else has a meaning. In a `Verbatim` or a `Quote`, nothing has.
"""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from runbook_lib.report.words import CODE, COLOURS, Mark, Tone, Verbatim, View, box, inline, paragraph, stack

if TYPE_CHECKING:
    from jinja2 import Template

Cell = str | Mark


class Paragraph(NamedTuple):
    text: str
    quiet: bool = False


class Heading(NamedTuple):
    text: str


class Bullets(NamedTuple):
    items: Sequence[str]


class Quote(NamedTuple):
    text: str


class Commands(NamedTuple):
    lines: Sequence[str]


class Task(NamedTuple):
    text: Cell
    done: bool = False


class Tasks(NamedTuple):
    items: Sequence[Task]


@dataclass(frozen=True)
class Table:
    """In a notebook it shows itself in full, where a DataFrame would cut long sentences short."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    numeric: Sequence[int] = ()  # the columns that align right
    empty: str = "None."  # what is said in place of no rows

    @property
    def columns(self) -> list[int]:
        """Those that are shown: a column that is blank in every row says nothing."""
        return [column for column in range(len(self.header)) if any(row[column] for row in self.rows)]

    @property
    def html(self) -> str:
        if not self.rows:
            return paragraph(self.empty).html
        columns, lines = self.columns, []
        for tag, row in [("th", self.header), *(("td", row) for row in self.rows)]:
            cells = (f'<{tag} style="{self._style(column)}">{inline(row[column])}</{tag}>' for column in columns)
            lines.append(f"<tr>{''.join(cells)}</tr>")
        return f'<table style="table-layout:auto;margin-left:0;font-size:inherit">{"".join(lines)}</table>'

    @property
    def text(self) -> str:
        if not self.rows:
            return self.empty
        columns = self.columns
        lines = [[_plain(row[column]) for column in columns] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def _style(self, column: int) -> str:
        return f"vertical-align:top;text-align:{'right;white-space:nowrap' if column in self.numeric else 'left'}"

    def _repr_html_(self) -> str:
        return as_view([self])._repr_html_()

    def __repr__(self) -> str:
        return self.text


def _plain(cell: Cell) -> str:
    if isinstance(cell, Mark):
        return cell.word
    return cell if isinstance(cell, Verbatim) else CODE.sub(r"\1", cell)


class Answer(NamedTuple):
    question: str
    short: Cell
    long: str = ""


class Answers(NamedTuple):
    items: Sequence[Answer]


class Figure(NamedTuple):
    value: str
    label: str


class Figures(NamedTuple):
    items: Sequence[Figure]


class Bar(NamedTuple):
    label: str
    value: str
    width: float  # of the whole track, like `start`
    tone: Tone = "plain"
    start: float = 0
    hint: str = ""


class Chart(NamedTuple):
    title: str
    bars: Sequence[Bar]


class Charts(NamedTuple):
    """Side by side, where there is room."""

    items: Sequence[Chart]


Block = Paragraph | Heading | Bullets | Quote | Commands | Tasks | Table | Answers | Figures | Charts


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


class Document(NamedTuple):
    kind: str
    title: str
    state: Mark | None
    byline: str
    cautions: Sequence[str]  # what a reader must know before believing the rest
    opening: Sequence[Block]
    sections: Sequence[Section]
    footer: str


# An issue tracker makes mentions, references, links and maths out of words like these, even when they are escaped.
_LIVE_WORD = re.compile(r"(\S*(?:[@#$]|://|www\.)\S*)")
_PUNCTUATION = re.compile(r"[\\`*\[\]<>&~]|(?<![^\W_])_|_(?![^\W_])")
_BAR_CHARACTERS = 24


def as_html(document: Document) -> str:
    """One page that needs nothing else."""
    return _page_template().render(document=document)


@cache
def _page_template() -> "Template":
    from jinja2 import Environment, PackageLoader, StrictUndefined  # slow to load, and a table has no use for it

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(kind=lambda value: type(value).__name__, split_code=CODE.split)
    return environment.get_template("page.html.j2")


def first_screen(document: Document) -> View:
    """The top of the page, as a notebook shows it."""
    title = f'<div style="font-size:1.25em;font-weight:600;margin:6px 0">{inline(document.title)}</div>'
    cautions = (View(box(inline(caution), "warn"), caution) for caution in document.cautions)
    return stack([View(title, document.title), *cautions, as_view(document.opening)])


def as_view(blocks: Sequence[Block]) -> View:
    return stack(map(_view, blocks))


def _view(block: Block) -> View:
    match block:
        case Table():
            return View(block.html, block.text)
        case Paragraph(text):
            return paragraph(text)
        case Answers(answers):
            markup = "".join(_labelled(a.question, f"{inline(a.short)} {inline(a.long)}") for a in answers)
        case Figures(figures):
            markup = "".join(_labelled(figure.value, inline(figure.label)) for figure in figures)
        case Charts(charts):
            markup = "".join(_labelled(chart.title, "".join(map(_bar_html, chart.bars))) for chart in charts)
        case _:
            raise TypeError(f"A notebook cannot show {type(block).__name__}.")
    return View(markup, _block(block))


def _labelled(label: str, markup: str) -> str:
    style = (
        "display:flex;gap:1em;max-width:62em;padding:6px 0;line-height:1.5;border-top:1px solid rgba(128,128,128,0.3)"
    )
    return f'<div style="{style}"><b style="flex:0 0 12em">{inline(label)}</b><div style="flex:1">{markup}</div></div>'


def _bar_html(bar: Bar) -> str:
    ink = f"width:{40 * bar.width:.1f}%;margin-right:6px;background:rgba({COLOURS[bar.tone]},0.6)"
    label = f'<div style="width:50%">{inline(bar.label)}</div>'
    return f'<div style="display:flex;margin:2px 0">{label}<div style="{ink}"></div>{inline(bar.value)}</div>'


def as_markdown(document: Document) -> str:
    parts = [
        f"# {document.kind} · {_words(document.title)}",
        " · ".join(_inline(part) for part in (document.state, document.byline) if part),
        *(f"> {_words(caution)}" for caution in document.cautions),
        *map(_block, document.opening),
    ]
    for section in document.sections:
        parts += [f"## {_words(section.title)}", *map(_block, section.blocks)]
    return "\n\n".join([*filter(None, parts), "---", _words(document.footer)]) + "\n"


def _block(block: Block) -> str:
    match block:
        case Paragraph(text, quiet):
            return f"*{_words(text)}*" if quiet else _words(text)
        case Heading(text):
            return f"### {_words(text)}"
        case Bullets(items):
            return "\n".join(f"- {_words(item)}" for item in items)
        case Quote(text):  # trackers do not wrap a fenced block
            wrapper = textwrap.TextWrapper(100, break_long_words=False, break_on_hyphens=False)
            return _fenced("\n".join(map(wrapper.fill, text.splitlines())), "text")
        case Commands(lines):
            return _fenced("\n".join(lines), "sh")
        case Tasks(tasks):
            return "\n".join(f"- [{'x' if task.done else ' '}] {_inline(task.text)}" for task in tasks)
        case Table():
            return _table(block)
        case Answers(answers):
            return "\n".join(map(_answer, answers))
        case Figures(figures):
            return "\n".join(f"- **{_words(figure.value)}** {_words(figure.label)}" for figure in figures)
        case Charts(charts):
            return "\n\n".join(map(_chart, charts))


def _answer(answer: Answer) -> str:
    short = f"{_words(answer.short.word)}." if isinstance(answer.short, Mark) else _inline(answer.short)
    return f"- **{answer.question}** {short} {_words(answer.long)}".rstrip()


def _chart(chart: Chart) -> str:
    rows = []
    for bar in chart.bars:
        ink = ("░" if bar.tone == "wait" else "█") * max(1, round(bar.width * _BAR_CHARACTERS))
        picture = ("·" * round(bar.start * _BAR_CHARACTERS) + ink).ljust(_BAR_CHARACTERS + 1, "·")
        rows.append((f"{bar.hint} {bar.label}".strip(), f"`{picture}`", bar.value))
    return _table(Table((chart.title, "", ""), rows, numeric=(2,)))


def _table(table: Table) -> str:
    if not table.rows:
        return _words(table.empty)
    columns = table.columns
    lines = [[_inline(row[column]).replace("|", r"\|") for column in columns] for row in (table.header, *table.rows)]
    lines.insert(1, ["--:" if column in table.numeric else "---" for column in columns])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _inline(cell: Cell) -> str:
    if isinstance(cell, Mark):
        return f"**{_words(cell.word)}**"
    return _span(cell) if isinstance(cell, Verbatim) else _words(cell)


def _words(text: str) -> str:
    pieces = CODE.split(" ".join(text.split()))
    return "".join(_span(piece) if odd % 2 else _prose(piece) for odd, piece in enumerate(pieces))


def _prose(text: str) -> str:
    pieces = _LIVE_WORD.split(text)
    return "".join(_span(p) if odd % 2 else _PUNCTUATION.sub(r"\\\g<0>", p) for odd, p in enumerate(pieces))


def _span(text: str) -> str:
    ticks, line = _ticks(text, 1), " ".join(text.split())
    return f"{ticks} {line} {ticks}" if "`" in line or not line else f"`{line}`"


def _fenced(text: str, language: str) -> str:
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{text}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    """A run of backticks that nothing in `text` can close."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
