"""A report as data, so that its HTML and its Markdown cannot say different things.

In a plain string, backticks mark code and nothing else has a meaning. In a `Verbatim` or a `Quote`, nothing has.
"""

from collections.abc import Sequence
from typing import NamedTuple

from runbook_lib.report.words import Tone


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
