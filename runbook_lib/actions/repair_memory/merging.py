"""Puts an earlier version of a note together with what has been written since. No I/O."""

import re
from collections import Counter
from collections.abc import Callable, Set


def _text(data: bytes) -> str:
    """Text that turns back into the same bytes."""
    return data.decode(errors="surrogateescape")


def statements(data: bytes) -> set[str]:
    """The lines that hold a word."""
    return {_bare(line) for line in _text(data).split("\n") if re.search(r"\w", line)}


def merged(earlier: bytes, current: bytes, *, template: Set[str], is_wrong: Callable[[str], bool]) -> bytes:
    """`earlier` as it was, then every line that only `current` has, unless it is wrong or OpenClaw seeded it."""
    known = {*map(_bare, _text(earlier).split("\n")), *template, ""}
    lines = [line for line in _text(current).replace("\0", "").split("\n") if not is_wrong(line)]
    if statements(earlier) <= statements(current):  # nothing comes back, so nothing needs to move
        return "\n".join(lines).encode(errors="surrogateescape")
    unmatched = Counter(map(_bare, _text(earlier).split("\n")))
    kept, staying, in_new_section = [], False, False
    for before, line, after in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        # A line without words goes with the one before it, or, like a fence that opens a block, with the next.
        if re.search(r"\w", line) or _bare(line) not in known:
            if line.startswith("#"):
                in_new_section = _bare(line) not in known
            # The same words under a new heading, or once more than before, are a new entry.
            repeated = in_new_section or unmatched[_bare(line)] <= 0
            staying = _bare(line) not in known or (repeated and _bare(line) not in template)
            unmatched[_bare(line)] -= not in_new_section
        elif _bare(line) and not _bare(before):
            staying = _bare(after) not in known
        kept += [line] if staying else []
    if not (since := "\n".join(kept).strip("\r\n")):
        return earlier
    return earlier + (b"" if earlier.endswith(b"\n") else b"\n") + f"{since}\n".encode(errors="surrogateescape")


def _bare(line: str) -> str:
    return line.replace("\0", "").strip("\ufeff \t\r")
