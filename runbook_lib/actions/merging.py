"""Takes lines out of a note, and puts earlier ones back, so that every line stays under its own heading. No I/O.

A note is read as an outline: each line stands under the nearest line above it that has a lower rank.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from runbook_lib.diffs import lines_of, matches
from runbook_lib.gate.phrase import Phrase, plain

_BOM = "\ufeff"
_MARKER = r"\s*(?:(?:[-*+]|\d+[.)])\s+)"
_HEADING = re.compile(r" {0,3}(#{1,6})(?:\s|$)")
_UNDERLINE = re.compile(r" {0,3}(=+|-{2,})\s*$")
_FENCE = re.compile(rf"(?P<indent>{_MARKER}|\s*)(?P<fence>`{{3,}}+(?!.*`)|~{{3,}})")
_NO_PARAGRAPH = re.compile(rf"{_MARKER}|[\s>|<]|[-=*_\s]+$")
_LABEL = re.compile(r"(.*:[*_]*|(\*\*|__)[^*_]+\2)\s*$")  # "Never delete:" and "**Bob**" serve as headings

# Headings have their level as their rank. Other lines have more, the further they are indented.
_LABEL_RANK, _BODY_RANK, _DEEPEST_INDENT = 7, 8, 40
_CLOSING_RANK, _CODE_RANK, _FRONT_MATTER_RANK = 100, 101, 102


@dataclass(eq=False)
class _Line:
    number: int
    text: str  # with its end; a heading's underline belongs to it
    rank: int
    blanks: str = ""  # the blank lines after it
    below: list["_Line"] = field(default_factory=list)
    opens_block: bool = False
    implied: bool = False  # the closing fence that a note lacks
    earlier: bool = False  # the present note does not have it
    earlier_blanks: str | None = None  # set if both versions have it

    @property
    def key(self) -> str:
        """What makes it the same line in another version. A block of code is known by how it begins."""
        if self.rank == _CLOSING_RANK:
            return ""
        if self.opens_block and self.rank != _FRONT_MATTER_RANK:
            return f"{self.text.rstrip()}\n{self.below[0].key}"
        return "\n".join(line.rstrip() for line in lines_of(self.text))


_Place = tuple[int, str]  # the number of a path of headings, and a line's words
_Paths = dict[_Place, int]  # those numbers, by the place of each path's last heading


class Lost(NamedTuple):
    heading: str  # the nearest one above it
    line: str

    def __str__(self) -> str:
        return f"{self.heading} > {self.line}" if self.heading else self.line


class Section(NamedTuple):
    title: str
    lines: range  # counted from 0, with its heading and its subsections


class Merged(NamedTuple):
    text: str
    superseded: list[str]  # earlier lines that stay out, because the note has corrected them


def statements(text: str) -> set[str]:
    """The lines that hold a word, stripped."""
    return {line.strip() for line in lines_of(text.removeprefix(_BOM)) if re.search(r"\w", line)}


def lost_lines(before: str, after: str) -> list[Lost]:
    """The lines of `before` that `after` does not have under the same headings."""
    lacking = _lacking(_outline(before), _outline(after), {})
    return [Lost(heading, lines_of(line.text)[0].strip()) for _, line, heading in lacking]


def without(text: str, phrase: Phrase) -> tuple[str, list[str]]:
    """The text without the lines that hold the phrase, and those lines. Every other byte stays."""
    lines = lines_of(text.removeprefix(_BOM))
    going = _holding(lines, phrase)
    gone = [lines[number].strip() for number in sorted(going)]

    def remove(parent: _Line) -> list[_Line]:
        """Returns the lines that are then directly under `parent`."""
        staying: list[_Line] = []
        for line in parent.below:
            below = remove(line)
            would_adopt = below and staying and staying[-1].rank < below[0].rank
            if line.number not in going:
                staying.append(line)
            elif would_adopt or line.opens_block:
                lines[line.number] = _emptied(line)
                staying.append(line)
            else:
                lines[line.number : line.number + len(lines_of(line.text))] = [""] * len(lines_of(line.text))
                staying += below
        return staying

    remove(_outline(text))
    return _bom_of(text) + "".join(lines), gone


def sections_of(text: str) -> list[Section]:
    headings = [line for line in _flattened(_outline(text)) if line.rank < _LABEL_RANK]
    ends, unended = dict.fromkeys(headings, len(lines_of(text))), list[_Line]()
    for heading in headings:
        while unended and unended[-1].rank >= heading.rank:
            ends[unended.pop()] = heading.number
        unended.append(heading)
    return [Section(lines_of(line.text)[0].strip(" #\r\n"), range(line.number, ends[line])) for line in headings]


def last_section(text: str) -> str:
    """The subheading or label under which a line at the note's end would stand, if any."""
    line, found = _outline(text), ""
    while line.below:
        if 1 < (line := line.below[-1]).rank <= _LABEL_RANK:
            found = line.text.strip()
    return found


def cut_out(text: str, numbers: Set[int]) -> tuple[str, str]:
    """What stays, and the lines with these numbers. Each part has the headings that its lines stood under."""

    def part(parent: _Line, moved: bool) -> Iterator[str]:
        for line in parent.below:
            is_own = (line.number in numbers) is moved
            if line.opens_block:  # code goes whole
                below = [inner.text + inner.blanks for inner in _flattened(line) if is_own and not inner.implied]
            else:
                below = list(part(line, moved))
            if is_own or below:
                yield line.text + line.blanks + "".join(below)

    top = _outline(text)
    return _bom_of(text) + top.blanks + "".join(part(top, False)), "".join(part(top, True))


def merged(earlier: str, present: str, *, only: Phrase | None = None, template: Set[str] = frozenset()) -> Merged:
    """`present`, and in their old places the lines of `earlier` that it lacks: all, or those that hold `only`.

    Lines of `template`, which nobody wrote, give way unless something else stands under them.
    """
    old, new = _outline(earlier), _outline(present)
    _drop(new, {line for line in _flattened(new) if line.text.strip() in template})
    wanted = _holding(lines_of(earlier.removeprefix(_BOM)), only) if only else None
    superseded: list[str] = []
    _merge(old, new, wanted, superseded)
    lines = list(_flattened(new))
    if not any(line.earlier for line in lines):
        return Merged(present, superseded)
    if all(line.earlier for line in lines) and not only:
        return Merged(earlier, superseded)
    return Merged(_text_of(new, present, earlier), superseded)


def rebased(base: bytes, present: bytes, wanted: bytes) -> bytes:
    """Make the change from `base` to `wanted` in a note that has been edited since `base`. Those edits stay."""
    before, now, after = (data.decode(errors="surrogateescape") for data in (base, present, wanted))
    paths: _Paths = {}
    old, new = _outline(after), _outline(now)
    coming = {place for place, _, _ in _lacking(old, _outline(before), paths)}
    due = Counter(place for place, _, _ in _lacking(_outline(before), old, paths))
    _merge(old, new, {line.number for place, line, _ in _placed(old, paths) if place in coming}, [])
    going = set()
    for place, line, _ in _placed(new, paths):
        if due[place] and not line.earlier and line.earlier_blanks is None:  # so `wanted` does not have it
            due[place] -= 1
            going.add(line)
    lines = list(_flattened(new))
    _drop(new, going)
    staying, last = set(_flattened(new)), new
    for line, following in pairwise(lines):  # the gap before a line that stays is part of its meaning
        last = line if line in staying else last
        if line not in staying and following in staying and last is not new:
            last.blanks = line.blanks or last.blanks
    return _text_of(new, now, after).encode(errors="surrogateescape")


def _placed(parent: _Line, paths: _Paths, path: int = 0, heading: str = "") -> Iterator[tuple[_Place, _Line, str]]:
    """Each line with its place, and its nearest heading."""
    for line in parent.below:
        place = path, " ".join(line.text.split())
        if not line.implied:
            yield place, line, heading
        if line.rank < _LABEL_RANK:
            yield from _placed(line, paths, paths.setdefault(place, len(paths) + 1), lines_of(line.text)[0].strip())
        else:
            yield from _placed(line, paths, path, heading)


def _lacking(one: _Line, other: _Line, paths: _Paths) -> Iterator[tuple[_Place, _Line, str]]:
    left = Counter(place for place, _, _ in _placed(other, paths))
    for place, line, heading in _placed(one, paths):
        left[place] -= 1
        if left[place] < 0:
            yield place, line, heading


def _outline(text: str) -> _Line:
    top = _Line(-1, "", 0)
    open_lines = [top]
    for line in _ranked(lines_of(text.removeprefix(_BOM))):
        if not line.text.strip():
            open_lines[-1].blanks += line.text
            continue
        while line.rank <= open_lines[-1].rank and not _is_open_block(open_lines[-1]):
            open_lines.pop()
        open_lines[-1].below.append(line)
        open_lines.append(line)
    return top


def _is_open_block(line: _Line) -> bool:
    return line.opens_block and not (line.below and line.below[-1].rank <= _CLOSING_RANK)


def _ranked(lines: Sequence[str]) -> Iterator[_Line]:
    number = 0
    while number < len(lines):
        text, before = lines[number], lines[number - 1] if number else ""
        rank = _BODY_RANK + min(len(re.split(r"\S", text, maxsplit=1)[0].expandtabs(4)), _DEEPEST_INDENT)
        underline = _UNDERLINE.match("".join(lines[number + 1 : number + 2]))
        if number == 0 and _has_front_matter(lines):
            found = list(_block(lines, number, _FRONT_MATTER_RANK, "", "---"))
        elif fence := _FENCE.match(text):
            found = list(_block(lines, number, rank, " " * len(fence["indent"]), fence["fence"]))
        elif heading := _HEADING.match(text):
            found = [_Line(number, text, len(heading[1]))]
        elif text.lstrip().startswith("|"):  # the rows of a table stand under its first
            found = [_Line(number, text, rank + before.lstrip().startswith("|"))]
        elif _NO_PARAGRAPH.match(text):
            found = [_Line(number, text, rank)]
        elif underline:
            found = [_Line(number, text + lines[number + 1], 1 if "=" in underline[1] else 2)]
        else:
            found = [_Line(number, text, _LABEL_RANK if _LABEL.match(text) else rank)]
        yield from found
        number = found[-1].number + len(lines_of(found[-1].text))


def _has_front_matter(lines: Sequence[str]) -> bool:
    begins = lines[0].rstrip() == "---" and re.match(r"[\w-]+:", "".join(lines[1:2]))
    return bool(begins) and any(line.rstrip() == "---" for line in lines[1:])


def _block(lines: Sequence[str], first: int, rank: int, indent: str, fence: str) -> Iterator[_Line]:
    yield _Line(first, lines[first], rank, opens_block=True)
    for number in range(first + 1, len(lines)):
        bare = lines[number].strip()
        if bare.startswith(fence) and not bare.strip(fence[0]):
            yield _Line(number, lines[number], _CLOSING_RANK)
            return
        yield _Line(number, lines[number], _CODE_RANK)
    yield _Line(len(lines), f"{indent}{fence}", _CLOSING_RANK, implied=True)


def _flattened(parent: _Line) -> Iterator[_Line]:
    for line in parent.below:
        yield line
        yield from _flattened(line)


def _holding(lines: Sequence[str], phrase: Phrase) -> set[int]:
    """The numbers of the lines that hold the phrase, or a part of it where it runs on over a line's end."""
    found: set[int] = set()
    others: list[int] = []
    most = len(phrase.text.split())

    def ends_with_phrase(count: int) -> bool:
        return phrase.is_in(" ".join(lines[number] for number in others[-count:]))

    for number, line in enumerate(lines):
        if not plain(line):
            continue
        others.append(number)
        if ends_with_phrase(most):
            count = next(count for count in range(1, most + 1) if ends_with_phrase(count))
            found.update(others[-count:])
            del others[-count:]
    return found


def _emptied(line: _Line) -> str:
    """A line without its words, so that what stands under it does not fall under the one before."""
    first = lines_of(line.text)[0]
    end = first[len(first.rstrip("\r\n")) :]
    if fence := _FENCE.match(first):
        return fence[0] + end
    marker = re.match(rf"{_MARKER}|\s*(?:#+ |\| ?)?", first)
    return f"{marker[0] if marker else ''}…{':' if line.rank == _LABEL_RANK else ''}{end}"


def _drop(parent: _Line, going: Set[_Line]) -> None:
    """A line stays for as long as something stands under it, and a closing fence as long as the opening one."""
    for line in parent.below:
        _drop(line, going)
    parent.below = [
        line for line in parent.below if line not in going or line.rank == _CLOSING_RANK or _is_parent(line)
    ]


def _is_parent(line: _Line) -> bool:
    return any(below.rank != _CLOSING_RANK for below in line.below)


def _merge(old: _Line, new: _Line, wanted: set[int] | None, superseded: list[str]) -> None:
    """Add to `new` what only `old` has. The lines of `new` keep their order."""
    new.earlier_blanks = old.blanks
    if not old.below:
        return
    if old.number in (wanted or ()):
        wanted = {line.number for line in _flattened(old)}
    anchors = list(matches([line.key for line in old.below], [line.key for line in new.below]))
    partners = _partners(old.below, new.below, anchors)
    corrected = _corrected(old.below, new.below, partners) if wanted is None else set()
    superseded += [line.text.strip() for line in old.below if line in corrected]
    for line, partner in partners.items():
        partner.implied &= line.implied
        _merge(line, partner, wanted, superseded)
    lines, i, j = [], 0, 0
    for a, b in (*anchors, (len(old.below), len(new.below))):
        missing = (line for line in old.below[i:a] if line not in partners and line not in corrected)
        lines += [line for line in missing if _comes_back(line, wanted)]
        lines += new.below[j : b + 1]
        i, j = a + 1, b + 1
    # Behind a line of a lower rank, a line would stand under that.
    new.below = sorted(lines, key=lambda line: -line.rank)


def _partners(old: list[_Line], new: list[_Line], anchors: list[tuple[int, int]]) -> dict[_Line, _Line]:
    """Each earlier line that is still there: in its place, or elsewhere under the same heading."""
    partners = {old[a]: new[b] for a, b in anchors}
    taken = set(partners.values())
    moved: dict[str, deque[_Line]] = defaultdict(deque)
    for line in new:
        if line not in taken:
            moved[line.key].append(line)
    return partners | {line: moved[line.key].popleft() for line in old if line not in partners and moved[line.key]}


def _corrected(old: list[_Line], new: list[_Line], partners: dict[_Line, _Line]) -> set[_Line]:
    """Earlier lines that were alone of their kind, and have given way to a single other of that kind."""
    old_kinds, new_kinds = Counter(map(_kind, old)), Counter(map(_kind, new))
    alone = (line for line in old if not line.below and line.rank > _LABEL_RANK and line not in partners)
    return {line for line in alone if (kind := _kind(line)) and old_kinds[kind] == new_kinds[kind] == 1}


def _kind(line: _Line) -> str:
    """What a correction leaves of a line: the label before its colon, or else its words without the numbers."""
    label, colon, _ = plain(line.text).partition(": ")
    words = [word for word in label.split() if colon or not re.search(r"\d", word)]
    return " ".join(words) if re.search(r"\w", "".join(words)) else ""


def _comes_back(line: _Line, wanted: set[int] | None) -> bool:
    """Cuts an earlier line down to what is wanted under it, and says whether anything is."""
    line.earlier = True
    if wanted is None or line.number in wanted:
        for below in _flattened(line):
            below.earlier = True
        return True
    line.below = [below for below in line.below if _comes_back(below, wanted) or below.rank == _CLOSING_RANK]
    return _is_parent(line)


def _text_of(top: _Line, present: str, earlier: str) -> str:
    if not top.below:
        return ""
    end = re.search(r"\r\n|\r|\n", present + earlier)
    return _bom_of(present or earlier) + top.blanks + "".join(_written(list(_flattened(top)), end[0] if end else "\n"))


def _written(lines: list[_Line], end: str) -> Iterator[str]:
    """Lines that come back get the note's own line ends."""

    def converted(text: str) -> str:
        return "".join(part.rstrip("\r\n") + end for part in lines_of(text))

    for line, following in pairwise(lines):
        text = converted(line.text + line.blanks) if line.earlier else line.text + line.blanks
        was_next = following.earlier and not line.earlier and line.earlier_blanks is not None
        if was_next:
            text = line.text + converted(line.earlier_blanks or "")
        yield text if text.endswith(("\n", "\r")) else text + end
        # Where the two versions meet, a heading gets room, and a rule must not become an underline.
        meet = line.earlier != following.earlier and not was_next and not line.blanks
        if (meet and following.rank < _LABEL_RANK) or _would_underline(line, following, text):
            yield end
    if not (last := lines[-1]).implied:
        yield converted(last.text + last.blanks) if last.earlier else last.text + last.blanks


def _would_underline(line: _Line, following: _Line, written: str) -> bool:
    in_text = all(_LABEL_RANK <= one.rank < _CLOSING_RANK for one in (line, following))
    is_paragraph = in_text and not _NO_PARAGRAPH.match(line.text) and bool(lines_of(written)[-1].strip())
    return is_paragraph and bool(_UNDERLINE.match(following.text))


def _bom_of(text: str) -> str:
    return _BOM if text.startswith(_BOM) else ""
