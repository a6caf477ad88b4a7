import time
from datetime import datetime

import pytest

from runbook_lib.dates import parse_when
from runbook_lib.errors import UsageError

THURSDAY = datetime(2026, 10, 29, 10, 30)


@pytest.fixture(autouse=True)
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("typed", "start", "end"),
    [
        ("yesterday", "2026-10-28 00:00+01:00", "2026-10-28 23:59+01:00"),
        (" Tuesday ", "2026-10-27 00:00+01:00", "2026-10-27 23:59+01:00"),
        ("last thursday", "2026-10-22 00:00+02:00", "2026-10-22 23:59+02:00"),
        ("a week ago", "2026-10-22 00:00+02:00", "2026-10-22 23:59+02:00"),
        ("today", "2026-10-29 00:00+01:00", "2026-10-29 10:30+01:00"),
        ("2026-03-04", "2026-03-04 00:00+01:00", "2026-03-04 23:59+01:00"),
        ("13.4.2026", "2026-04-13 00:00+02:00", "2026-04-13 23:59+02:00"),
        ("2026-03-04 18:00", "2026-03-04 18:00+01:00", None),
        ("2026-03-04T18:00Z", "2026-03-04 19:00+01:00", None),
        ("2026-10-25 02:30 +02:00", "2026-10-25 02:30+02:00", None),
        ("tue 6pm", "2026-10-27 18:00+01:00", None),
        ("18:00", "2026-10-28 18:00+01:00", None),
        ("2 hours ago", "2026-10-29 08:30+01:00", None),
    ],
)
def test_a_date_is_read_in_local_time(typed, start, end):
    assert [edge.isoformat(" ", "minutes") for edge in parse_when(typed, THURSDAY)] == [start, end or start]


AMBIGUOUS = ["03/04/2026", "4.3.2026", "26-03-04", "thursday", "Thu 9:00", "yesterday at 6", "March", "last week"]
CLOCKS_CHANGE = ["2026-10-25 02:30", "2026-03-29 02:30"]


@pytest.mark.parametrize(
    ("typed", "code"),
    [
        *((typed, "ambiguous_date") for typed in (*AMBIGUOUS, *CLOCKS_CHANGE)),
        *((typed, "bad_date") for typed in ("tomorrow", "2026-02-30", "2026-21-03", "whenever", "", "0001-01-01")),
    ],
)
def test_what_is_unclear_is_refused_by_name(typed, code):
    with pytest.raises(UsageError) as refusal:
        parse_when(typed, THURSDAY)
    assert (refusal.value.code, refusal.value.detail) == (code, typed)
