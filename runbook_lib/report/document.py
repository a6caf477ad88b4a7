"""A report as data, so that its HTML and its Markdown cannot say different things.

In a plain string, backticks mark code and nothing else has a meaning. In a `Verbatim` or a `Quote`, nothing has.
"""

import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from runbook_lib.report.words import CODE, COLOURS, Tone, Verbatim, View


class Mark(NamedTuple):
    """A result: always a word, with colour only to help."""

    word: str
    tone: Tone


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


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    numeric: Sequence[int] = ()  # the columns that align right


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
    return _fill("page.html.j2", document)


def as_view(document: Document) -> View:
    """The opening alone, as a notebook shows it."""
    text = "\n\n".join([document.title, *document.cautions, *map(_block, document.opening)])
    return View(_fill("glance.html.j2", document), text)


def _fill(template: str, document: Document) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined  # slow to load, and the terminal has no use for it

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(kind=lambda value: type(value).__name__, split_code=CODE.split)
    return environment.get_template(template).render(document=document, tints=COLOURS)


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
        case Table(header, rows, numeric):
            return _table(header, rows, numeric)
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
    return _table((chart.title, "", ""), rows, (2,))


def _table(header: Sequence[str], rows: Sequence[Sequence[Cell]], numeric: Sequence[int]) -> str:
    lines = [[_inline(cell).replace("|", r"\|") for cell in row] for row in (header, *rows)]
    lines.insert(1, ["--:" if column in numeric else "---" for column in range(len(header))])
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
