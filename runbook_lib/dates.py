"""Reads a date as people type it, in local time, and refuses one that could mean two things."""

import re
from datetime import datetime, time
from typing import Any, NamedTuple

from runbook_lib.errors import UsageError

_EXAMPLES = 'Write it like "yesterday", "tuesday 18:00", "3 hours ago" or "2026-03-04 18:00".'
# The parser would drop an hour without minutes in silence, and guess which number is a year of two digits.
_BARE_HOUR = re.compile(r"(\bat|day) \d\d?$")
_SHORT_YEAR = re.compile(r"\d\d?([-./])\d\d?\1\d\d?\b")
# It would also take a slip in the month, as in 2026-21-03, for the day.
_YEAR_FIRST = re.compile(r"\d{4}[-./](\d\d?)[-./]")
_WEEKDAY_ALONE = re.compile(r"(on )?(mon|tue|wed|thu|fri|sat|sun)[a-z]*(,? (at )?[\d:apm ]+)?$")


class Span(NamedTuple):
    """A day, or with equal ends a moment. It ends now at the latest."""

    start: datetime
    end: datetime


def parse_when(typed: str, now: datetime | None = None) -> Span:
    """`now` is in local time, without a zone."""
    from dateparser.date import DateDataParser  # slow to load

    now, text = now or datetime.now(), " ".join(typed.lower().split())
    settings: dict[str, Any] = {"PREFER_DATES_FROM": "past", "RETURN_TIME_AS_PERIOD": True, "RELATIVE_BASE": now}
    month_first, day_first = (
        DateDataParser(languages=["en"], settings=settings | {"DATE_ORDER": order}).get_date_data(text)
        for order in ("MDY", "DMY")
    )
    found, period = month_first.date_obj, month_first.period
    month = _YEAR_FIRST.match(text)
    if not found or found.year < 1971 or (month and int(month[1]) > 12):
        raise UsageError("bad_date", "That is not a date that the runbook can read.", _EXAMPLES, detail=typed)
    if found != day_first.date_obj or _SHORT_YEAR.match(text):
        raise _ambiguous(typed, "It is not clear which number is the day, the month or the year.")
    if _BARE_HOUR.search(text):
        raise _ambiguous(typed, "The hour needs its minutes, or am or pm.")
    if period not in ("time", "day") and not text.endswith(" ago"):
        raise _ambiguous(typed, "It names neither one day nor a time.")
    if _WEEKDAY_ALONE.match(text) and found.weekday() == now.weekday():
        raise _ambiguous(typed, "That could be today or a week ago.")

    start, end = (
        (found, found) if period == "time" else (datetime.combine(found, edge) for edge in (time.min, time.max))
    )
    if start.timestamp() > now.timestamp():
        raise UsageError("bad_date", "That time is still to come.", _EXAMPLES, detail=typed)
    if period == "time" and found.replace(fold=0).timestamp() != found.replace(fold=1).timestamp():
        raise _ambiguous(typed, "The clocks changed then, so add the offset from UTC, such as +02:00.")
    return Span(start.astimezone(), min(end.astimezone(), now.astimezone()))


def _ambiguous(typed: str, why: str) -> UsageError:
    return UsageError("ambiguous_date", f"The date is ambiguous. {why}", _EXAMPLES, detail=typed)
