"""Compares two sequences of lines, in linear time however much they repeat themselves."""

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from rapidfuzz.distance import Indel

from runbook_lib.text import at_most

_WINDOW = 4000  # lines that are compared at once, which takes quadratic time
_CONTEXT = 2
_LINES_SHOWN = 400
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


def lines_of(text: str) -> list[str]:
    """With their ends. Unlike `str.splitlines`, it breaks only where Markdown does."""
    return _LINE.findall(text)


def matches(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """The positions of equal items, rising on both sides."""
    shared = {item: number for number, item in enumerate(set(old) & set(new))}
    old_places, new_places = ([n for n, item in enumerate(side) if item in shared] for side in (old, new))
    left, right = [shared[old[n]] for n in old_places], [shared[new[n]] for n in new_places]
    i = j = 0
    while i < len(left) and j < len(right):
        blocks = Indel.opcodes(left[i : i + _WINDOW], right[j : j + _WINDOW]).as_matching_blocks()
        pairs = [(i + block.a + n, j + block.b + n) for block in blocks for n in range(block.size)]
        if not pairs:
            i += _WINDOW
            continue
        # Matches near a window's end may be there only because it ends.
        sure = [(a, b) for a, b in pairs if max(a - i, b - j) < _WINDOW // 2] or pairs
        yield from ((old_places[a], new_places[b]) for a, b in sure)
        i, j = sure[-1][0] + 1, sure[-1][1] + 1


def compared(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    """Every line of both, behind `-` if it goes, `+` if it comes and a space if it stays."""
    i = j = 0
    for a, b in (*matches(old, new), (len(old), len(new))):
        yield from (f"-{line}" for line in old[i:a])
        yield from (f"+{line}" for line in new[j:b])
        yield from (f" {line}" for line in old[a : a + 1])
        i, j = a + 1, b + 1


def unified(old: str, new: str) -> list[str]:
    """The hunks of a unified diff. Line ends are not compared."""
    rows = list(compared(*([line.rstrip("\r\n") for line in lines_of(text)] for text in (old, new))))
    changed = (n for n, row in enumerate(rows) if row[0] != " ")
    shown = {near for n in changed for near in range(n - _CONTEXT, n + _CONTEXT + 1)}
    diff, old_line, new_line = [], 1, 1
    for is_shown, group in groupby(range(len(rows)), shown.__contains__):
        hunk = [rows[n] for n in group]
        old_count, new_count = (sum(row[0] != other for row in hunk) for other in "+-")
        if is_shown:
            diff += [f"@@ -{_span(old_line, old_count)} +{_span(new_line, new_count)} @@", *hunk]
        old_line, new_line = old_line + old_count, new_line + new_count
    return diff


def diff_of(path: Path, origin: str, old: str, new: str) -> str:
    """As a plan shows it. `origin` says where the new text comes from."""
    return "\n".join([f"--- {path}", f"+++ {origin}", *at_most(_LINES_SHOWN, unified(old, new)), ""])


def _span(first: int, count: int) -> str:
    return f"{first if count else first - 1},{count}"
