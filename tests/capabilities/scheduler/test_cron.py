from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from actorhost import InvalidInputError
from tests.capabilities.scheduler.rig import Scheduling


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("line", "tz", "first"),
    [
        ("0 0 * * *", "UTC", "01-02 00:00"),
        ("  30\t9 * *  * \n", "utc", "01-01 09:30"),
        ("*/15 * * * * *", UTC, "01-01 00:00:15"),
        ("*/60 * * * *", "Z", "01-01 01:00"),
        ("0 9, 17 * * *", "UTC", "01-01 09:00"),
        ("0 0 12 * * ?", "UTC", "01-01 12:00"),
        ("0 9 * * 0", "UTC", "01-06 09:00"),
        ("0 9 * * 7", "UTC", "01-06 09:00"),
        ("0 9 * * sat-sun", "UTC", "01-05 09:00"),
        ("0 9 * * Wednesday \N{EN DASH} Friday", "UTC", "01-02 09:00"),
        ("0 9 * * Friday - Monday", "UTC", "01-04 09:00"),
        ("0 9 * * SAT-WED/2", "UTC", "01-02 09:00"),
        ("0 0 15 NOV-FEB *", "UTC", "01-15 00:00"),
        ("0 0 15 * FRI", "UTC", "01-04 00:00"),
        ("0 0 L february *", "UTC", "02-28 00:00"),
        ("@minutely", "UTC", "01-01 00:01"),
        ("@Hourly", "UTC", "01-01 01:00"),
        ("weekly", "UTC", "01-06 00:00"),
        ("@monthly", "UTC", "02-01 00:00"),
        ("0 9 * * *", "Europe/Helsinki", "01-01 07:00"),
        ("0 9 * * *", " america / new york ", "01-01 14:00"),
        ("0 9 * * *", ZoneInfo("Asia/Kathmandu"), "01-01 03:15"),
    ],
)
async def test_lines_and_zones_are_read_as_people_write_them(sim, line, tz, first):
    sim.set_clock(utc("2030-01-01"))  # A Tuesday.
    async with Scheduling(sim).open() as rig:
        assert (await rig.cron(line, "ring", tz=tz)).time == utc(f"2030-{first}")


@pytest.mark.parametrize(
    ("line", "tz", "message"),
    [
        ("", "UTC", "five fields"),
        (None, "UTC", "five fields"),
        ("* * * *", "UTC", "wrong number of fields"),
        ("@reboot", "UTC", "not a cron line"),
        ("0 24 * * *", "UTC", "bad hour"),
        ("*/0 * * * *", "UTC", "bad minute"),
        ("*/90 * * * *", "UTC", r"use every\(\)"),
        ("0 */48 * * *", "UTC", r"use every\(\)"),
        ("0 0 30 2 *", "UTC", "bad day-of-month"),
        ("0 0 */20 * 1#5", "UTC", "no date that exists"),
        ("@daily", "Helsinki", "Did you mean 'Europe/Helsinki'"),
        ("@daily", "Europe/Helsinky", "Did you mean 'Europe/Helsinki'"),
        ("@daily", "UTC+2", "not a time zone"),
        ("@daily", "../UTC", "not a time zone"),
        ("@daily", timezone(timedelta(hours=2)), "a fixed offset"),
        ("@daily", None, "a zone name"),
    ],
)
async def test_a_bad_line_or_zone_is_refused_with_the_reason(sim, line, tz, message):
    async with Scheduling(sim).open() as rig:
        with pytest.raises(InvalidInputError, match=message):
            await rig.cron(line, "ring", tz=tz)


@pytest.mark.parametrize(
    ("line", "tz", "start", "hours"),
    [
        # In Helsinki, 03:00 to 04:00 came twice, from midnight UTC.
        ("30 * * * *", "Europe/Helsinki", "2017-10-29", [0.5, 1.5, 2.5, 3.5]),
        ("30 3 * * *", "Europe/Helsinki", "2017-10-29", [0.5, 25.5]),
        ("30 3 * * *", "Europe/Helsinki", "2017-10-29 01:00", [24.5]),
        # In Berlin, 02:00 to 03:00 was left out, at 01:00 UTC.
        ("30 2 * * *", "Europe/Berlin", "2017-03-26", [1, 24.5]),
        ("0,30 2,3 * * *", "Europe/Berlin", "2017-03-26", [1, 1.5, 24]),
        ("30 * * * *", "Europe/Berlin", "2017-03-26", [0.5, 1.5, 2.5]),
    ],
)
async def test_when_clocks_change_a_fixed_time_runs_once_and_a_wildcard_follows_the_clock(sim, line, tz, start, hours):
    sim.set_clock(utc(start))
    async with Scheduling(sim).open() as rig:
        await rig.cron(line, "ring", tz=tz)
        await sim.advance(timedelta(hours=hours[-1]))
    assert [time / 3600 for time in rig.times] == hours


@pytest.mark.parametrize("line", ["0 9 * * *", "@daily"])
async def test_a_cron_line_given_to_set_is_sent_to_cron(sim, line):
    async with Scheduling(sim).open() as rig:
        with pytest.raises(InvalidInputError, match=r"use cron\(\)"):
            await rig.set(line, "ring")
