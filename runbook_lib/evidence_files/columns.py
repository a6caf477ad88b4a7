"""Which of a file's columns are evidence. A name that is nearly right is refused: it would read as a false flag."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable
from typing import NoReturn

from runbook_lib.errors import UsageError
from runbook_lib.rules.gate import Evidence

COLUMNS = {column.replace("_", ""): column for column in Evidence._fields}
# Names that look like an evidence column and plainly mean something else.
_NOT_TYPOS = re.compile(r"expected.*|approver|executor|.+ed(?:by|at|on)")
_SEPARATORS = re.compile(r"[\s_-]+")


def refuse(message: str, next_step: str, detail: str = "") -> NoReturn:
    raise UsageError("bad_evidence", message, next_step, detail=detail)


def refuse_without_columns() -> NoReturn:
    refuse("The file has no evidence columns.", f"Use some of these names: {', '.join(Evidence._fields)}.")


def squashed(name: str) -> str:
    return _SEPARATORS.sub("", name).lower()


def columns_of(names: Iterable[str], where: str) -> list[str]:
    """The gate's name for each evidence column, and the file's own for any other."""
    columns = [COLUMNS.get(squashed(name), name) for name in names]
    if twice := repeated(columns):
        refuse(f"{where}: a column appears twice.", "Remove or rename one.", f"It is {twice:.80}.")
    present = set(columns)
    for column in (name for name in columns if name not in Evidence._fields):
        for meant, likeness in _lookalikes(squashed(column)):
            # Beside the real column, only a near copy of its name is in doubt.
            if meant not in present or likeness >= 0.88:
                next_step = f"Name it {meant}, or something clearly different."
                refuse(f"{where}: a column's name is almost {meant}.", next_step, f"It is {column!r:.80}.")
    return columns


def _lookalikes(name: str) -> list[tuple[str, float]]:
    close = [] if _NOT_TYPOS.fullmatch(name) else difflib.get_close_matches(name, COLUMNS, cutoff=0.8)
    return [(COLUMNS[match], difflib.SequenceMatcher(None, match, name).ratio()) for match in close[:1]]


def repeated(names: Iterable[str]) -> str | None:
    return next((repr(name) for name, count in Counter(names).items() if count > 1), None)
