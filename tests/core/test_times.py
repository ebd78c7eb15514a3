import math
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actorhost import InvalidInputError
from actorhost.core.times import duration_us, instant_us, to_datetime

NOW = datetime(2030, 1, 1, tzinfo=UTC)

SPELLINGS = {
    0: [0, "0", "0s", timedelta()],
    0.000_25: ["250us", "250 \N{MICRO SIGN}s", "0.25 ms"],
    0.5: [0.5, "500ms", ".5s", "0.5", "500 milliseconds", "PT0.5S"],
    1.5: ["1,500 ms", "1s500ms"],
    30: [30, "30", "30 seconds", " 30 Sec. ", "30-second", "in 30 secs", "30\N{NO-BREAK SPACE}s"],
    60: ["1m", "a minute", "one minute", "1 MIN"],
    5400: ["1h 30m", "1h30m", "1H 30M", "1.5 hours", "1 hr, 30 mins", "an hour and 30 minutes", "1:30:00", "PT1H30M"],
    14 * 86_400: ["14 days", "2w", "P2W", "1 week 7 days", timedelta(days=14)],
}


@pytest.mark.parametrize(("written", "seconds"), [(w, seconds) for seconds, ws in SPELLINGS.items() for w in ws])
def test_a_duration_is_read_as_people_type_it(written, seconds):
    assert duration_us(written) == round(seconds * 1_000_000)


@settings(derandomize=True, database=None, deadline=None)
@given(st.timedeltas(min_value=timedelta(), max_value=timedelta(days=365_000)))
def test_a_printed_timedelta_is_read_exactly(length):
    assert timedelta(microseconds=duration_us(str(length))) == length


REFUSALS = {
    '"30 seconds"': [
        *("", " ", "soon", "s", "P", "1:30", "1h30", "1,5 hours", "1 1/2 hours", "1-2 hours", "1h-30m", "1.2.3s"),
        *("5 minutes ago", "an hour and a half", "1e3", "nan", "1 fortnight", "1.5:00:00", "9" * 5000),
        *(None, True, math.nan, math.inf, b"1s", [1], NOW),
    ],
    "vary in length": ["1 month", "2y", "1 year 2 days", "1d 3mo", "P1M", "P1Y2D"],
    "minutes or months": ["1M", "6 M"],
    "negative": [-1, "-5s", timedelta(seconds=-1), str(timedelta(seconds=-1))],
    "1,000 years": [1e300, 10**400, timedelta.max, "99999999 weeks"],
}


@pytest.mark.parametrize(
    ("written", "advice"), [(w, advice) for advice, ws in REFUSALS.items() for w in ws], ids=lambda v: repr(v)[:20]
)
def test_an_unclear_duration_is_refused_with_advice(written, advice):
    with pytest.raises(InvalidInputError, match=f"^the timeout .*{advice}"):
        duration_us(written, "the timeout")


@pytest.mark.parametrize(
    ("instant", "expected"),
    [
        (timedelta(hours=1), datetime(2030, 1, 1, 1, tzinfo=UTC)),
        (timedelta(days=-1), datetime(2029, 12, 31, tzinfo=UTC)),
        (datetime(2017, 10, 29, 3, 30, fold=1, tzinfo=ZoneInfo("Europe/Helsinki")), datetime(2017, 10, 29, 1, 30)),
        (datetime.max.replace(tzinfo=UTC), datetime.max),
    ],
)
def test_an_instant_comes_back_in_utc_to_the_microsecond(instant, expected):
    back = to_datetime(instant_us(instant, instant_us(NOW, 0)))
    assert (back, back.tzinfo) == (expected.replace(tzinfo=UTC), UTC)


@pytest.mark.parametrize(
    ("instant", "advice"),
    [
        (datetime(2030, 1, 1), "tzinfo=UTC"),
        *((wrong, r"timedelta\(seconds=30\)") for wrong in (30, 1.9e9, "tomorrow", date(2030, 1, 1), None)),
        (datetime(1970, 1, 1, tzinfo=UTC), "after the start of 1970"),
        (datetime.max.replace(tzinfo=ZoneInfo("America/Lima")), "before the year 10000"),
    ],
)
def test_an_unclear_instant_is_refused_with_the_right_spelling(instant, advice):
    with pytest.raises(InvalidInputError, match=advice):
        instant_us(instant, instant_us(NOW, 0))


def test_text_may_be_negative_where_a_number_may():
    assert duration_us(" -5s", signed=True) == duration_us(-5, signed=True) == -5_000_000
