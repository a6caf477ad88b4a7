"""Text that is safe and short enough to show."""

from collections.abc import Sequence
from datetime import UTC, datetime

_LOG_LINES, _LOG_WIDTH = 12, 500


def printable(text: str) -> str:
    """Names, notes and tool output may hold terminal escapes, marks that reverse text, or bytes that are not UTF-8."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)


def at_most(limit: int, lines: Sequence[str]) -> list[str]:
    """The first lines, and one that counts the rest."""
    return [*lines[:limit], f"and {len(lines) - limit:,} more"] if len(lines) > limit else [*lines]


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def last_lines(log: str) -> str:
    """Where a program says why it failed."""
    return "\n".join(line[:_LOG_WIDTH] for line in log.splitlines()[-_LOG_LINES:])


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def utf8_text(data: bytes) -> str | None:
    """None unless it is UTF-8 text. A file that a crash has filled with NULs holds no text, and counts as empty."""
    if not data.strip(b"\0"):
        return ""
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


def text_to_compare(data: bytes) -> str:
    text = utf8_text(data)
    return f"({len(data):,} bytes that are not UTF-8 text)" if text is None else text.removeprefix("\ufeff")
