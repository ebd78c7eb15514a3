"""Cron lines, zones and durations in the styles of other systems. Each is read rightly, or refused with a way out."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import pytz

from actorhost import InvalidInputError
from actorhost.capabilities.scheduler.schedule import next_time
from tests.capabilities.scheduler.rig import Scheduling

START = datetime(2030, 1, 1, tzinfo=UTC)  # A Tuesday.
NOON = "01-01 12:00, 01-02 12:00, 01-03 12:00"
PARIS_AT_NINE = "01-01 08:00, 01-02 08:00, 01-03 08:00"

READ = {
    # crontab
    "0 12 * * *  # lunch": NOON,
    "\N{BYTE ORDER MARK}0\t12\N{NO-BREAK SPACE}* * *\r\n": NOON,
    "\N{LEFT DOUBLE QUOTATION MARK}0 12 * * *\N{RIGHT DOUBLE QUOTATION MARK}": NOON,
    "CRON_TZ=Europe/Paris\n0 9 * * *": PARIS_AT_NINE,
    "05 04 * * sun": "01-06 04:05, 01-13 04:05, 01-20 04:05",
    "0 0 1,15 * 5": "01-04 00:00, 01-11 00:00, 01-15 00:00",
    "0 9 * * 5\N{MINUS SIGN}7": "01-04 09:00, 01-05 09:00, 01-06 09:00, 01-11 09:00",
    # Kubernetes and GitHub
    'schedule: "0 12 * * *"': NOON,
    '"schedule": "0 12 * * *",': NOON,
    "# lunch\n0 12 * * *": NOON,
    "- cron: '0 12 * * *' # daily": NOON,
    "CRON_TZ=Europe/Paris 0 9 * * *": PARIS_AT_NINE,
    "TZ='Europe/Paris' 0 9 * * ?": PARIS_AT_NINE,
    "TZ=Asia/Tokyo @daily": "01-01 15:00, 01-02 15:00",
    # AWS
    "0 12 * * ? *": NOON,
    "cron(0 12 * * ? *)": NOON,
    "cron(0 12 * * * *)": NOON,
    "cron(0 18 ? * THU-FRI *)": "01-03 18:00, 01-04 18:00, 01-10 18:00",
    "0 18 * * THU-FRI *": "01-03 18:00, 01-04 18:00, 01-10 18:00",
    "0 8 1 * ? *": "01-01 08:00, 02-01 08:00",
    "cron(5/25 20 L * ? *)": "01-31 20:05, 01-31 20:30, 01-31 20:55, 02-28 20:05",
    "cron(0 9 ? * MON#2 *)": "01-14 09:00, 02-11 09:00",
    # Quartz and Spring
    "0 0 12 * * ?": NOON,
    "0 0 12 ? * * *": NOON,
    "30 15 10 ? * FRIL": "01-25 10:15:30, 02-22 10:15:30",
    "0 0 6 LW 3,6 ?": "03-29 06:00, 06-28 06:00",
    "0 0 9 * * 1": "01-07 09:00, 01-14 09:00",
    # Ranges that wrap
    "0 22-1 * * *": "01-01 01:00, 01-01 22:00, 01-01 23:00, 01-02 00:00, 01-02 01:00, 01-02 22:00",
    "0 21-3/3 * * *": "01-01 03:00, 01-01 21:00, 01-02 00:00, 01-02 03:00",
    "59-1 5 * * *": "01-01 05:00, 01-01 05:01, 01-01 05:59",
    "0 9 30-1 * *": "01-01 09:00, 01-30 09:00, 01-31 09:00, 02-01 09:00, 03-01 09:00",
    "0 9 1 12-2 *": "01-01 09:00, 02-01 09:00, 12-01 09:00",
    "0 9 * * 6-1": "01-05 09:00, 01-06 09:00, 01-07 09:00, 01-12 09:00",
    "0 9 * * 7-1": "01-06 09:00, 01-07 09:00, 01-13 09:00",
}
REFUSED = {
    "0 5 * * * /usr/bin/backup --all": r'follows its fields. Write "0 5 \* \* \*"',
    "0 5 * * 1 root run-parts": r'Write "0 5 \* \* 1"',
    "@daily backup.sh": r'Write "0 0 \* \* \*"',
    "0 9 * * * Europe/Paris": "time zone goes in tz=",
    "# 0 5 * * *": "comment",
    "@reboot": "on_start",
    "@every 1h30m": r'every\("1h30m"',
    "rate(5 minutes)": r'every\("5 minutes"',
    "at(2030-11-20T13:00:00)": r"use set\(\)",
    "cron(0 9 ? * 2 *)": r'"0 9 \* \* MON" for what Quartz and AWS mean, or "0 9 \* \* TUE"',
    "0 0 9 ? * 2-6": r'"0 0 9 \* \* MON-FRI" for what Quartz',
    "0 15 10 ? * 6#3": r'"0 15 10 \* \* FRI#3" for what Quartz',
    "0 15 10 ? * 6L *": r'"0 15 10 \* \* FRIL" for what Quartz',
    "0 0 9 * * 2 *": "number the weekdays differently",
    "0 15 10 * * ? 2031": "years",
    "cron(0 12 * * ? 2030-2032)": "years",
    "0 0 9 15W * ?": "nearest weekday",
    "0 0 9 L-2 * ?": "counting back",
    "0 0 12 /2 * ?": "step stands alone",
    "every day at 9am": "in words",
    "H/15 * * * *": "chance",
    "? 9 * * *": r"\? stands only",
    "Mon *-*-* 09:00:00": "systemd",
    "0 0 9 13 * FRI": "both '13' and 'FRI'",
    "0 9 */2 * MON": "either",
    "0 9 * * 1/2": "runs on to Sunday",
    "0 9 25-5/2 * *": "differ in length",
    "CRON_TZ=EST 0 9 * * *": "America/New_York",
}


def times(text):
    return [datetime.fromisoformat(f"2030-{each}").replace(tzinfo=UTC) for each in text.split(", ")]


def ticks(schedule, count):
    found = [schedule.time]
    while len(found) < count:
        found.append(next_time(schedule, found[-1]))
    return found


@pytest.mark.parametrize(("line", "expected"), READ.items(), ids=list(map(ascii, READ)))
async def test_a_cron_line_is_read_rightly(sim, line, expected):
    async with Scheduling(sim).open() as rig:
        assert ticks(await rig.cron(line, "ring"), len(times(expected))) == times(expected)


@pytest.mark.parametrize(("line", "cause"), REFUSED.items(), ids=list(REFUSED))
async def test_a_cron_line_is_refused_with_its_cause_and_any_line_offered_is_accepted(sim, line, cause):
    async with Scheduling(sim).open() as rig:
        with pytest.raises(InvalidInputError, match=cause) as refusal:
            await rig.cron(line, "ring")
        assert await rig.list() == []
        for offered in re.findall(r'"((?:[^" ]+ ){4,5}[^" ]+)"', str(refusal.value).replace(line, "")):
            if "*" in offered:
                await rig.cron(offered, "ring")


@pytest.mark.parametrize("tz", ["UTC", "Asia/Tokyo"])
async def test_a_line_that_names_a_zone_refuses_another(sim, tz):
    async with Scheduling(sim).open() as rig:
        with pytest.raises(InvalidInputError, match="only one"):
            await rig.cron("CRON_TZ=Europe/Paris 0 9 * * *", "ring", tz=tz)
        assert (await rig.cron("CRON_TZ=Europe/Paris 0 9 * * *", "ring", tz="europe/paris")).tz == "Europe/Paris"


@pytest.mark.parametrize(
    ("tz", "refused", "hours_ahead_in_july"),
    [
        *((name, False, -4) for name in ("US/Eastern", "EST5EDT", '"America/New_York"', pytz.timezone("US/Eastern"))),
        *(("CET", False, 2), ("GMT", False, 0), (pytz.utc, False, 0)),
        *((name, True, -4) for name in ("EST", "edt", ZoneInfo("EST"), "Eastern Standard Time", "New York")),
        *((name, True, -7) for name in ("PST", "PT", "Pacific Time", "Los Angelos")),
        *(("MST", True, -6), ("CEST", True, 2), ("IST", True, 5.5), ("GMT Standard Time", True, 1)),
        *(("GMT+2", True, 2), ("UTC+02:00", True, 2), ("+0200", True, 2), ("UTC\N{MINUS SIGN}5", True, -5)),
    ],
)
async def test_a_zone_is_read_rightly_or_refused_with_the_one_that_is_meant(sim, tz, refused, hours_ahead_in_july):
    async with Scheduling(sim).open() as rig:
        if refused:
            with pytest.raises(InvalidInputError) as refusal:
                await rig.cron("0 12 1 7 *", "ring", tz=tz)
            tz = re.search(r"(?:mean|write) '(.*?)'", str(refusal.value))[1]
        time = (await rig.cron("0 12 1 7 *", "ring", tz=tz)).time
    assert time == datetime(2030, 7, 1, 12, tzinfo=UTC) - timedelta(hours=hours_ahead_in_july)


@pytest.mark.parametrize("tz", ["GMT+5:30", "Etc/GMT+15", "NST", "SAST", "MSK", "WEST", "Australia/Eastern"])
async def test_a_zone_that_could_be_many_gets_no_guess(sim, tz):
    async with Scheduling(sim).open() as rig:
        with pytest.raises(InvalidInputError, match=r"(name a place|nearest large city, with its continent)\.$"):
            await rig.cron("@daily", "ring", tz=tz)


def by_watching_the_clock(start, zone, minutes, hours, fixed):
    """The documented rule, carried out a minute at a time."""
    found, latest = [], start.astimezone(zone).replace(tzinfo=None)
    for time in (start + timedelta(minutes=n) for n in range(1, 2 * 24 * 60)):
        reading = time.astimezone(zone).replace(tzinfo=None)
        passed = [latest + timedelta(minutes=n + 1) for n in range((reading - latest) // timedelta(minutes=1))]
        latest = max(latest, reading)
        if any(each.minute in minutes and each.hour in hours for each in (passed if fixed else [reading])):
            found.append(time)
    return found


@pytest.mark.parametrize(
    ("zone", "eve"),
    [
        *(("Europe/Helsinki", eve) for eve in ("2027-03-27", "2027-10-30")),
        *(("Australia/Lord_Howe", eve) for eve in ("2024-04-06", "2024-10-05")),  # By half an hour.
        *(("America/Santiago", eve) for eve in ("2024-04-06", "2024-09-07")),  # At midnight.
        *(("America/Havana", eve) for eve in ("2024-03-09", "2024-11-02")),
    ],
)
async def test_five_and_six_fields_keep_the_rule_for_a_change_of_the_clocks(sim, zone, eve):
    sim.set_clock(start := datetime.fromisoformat(eve).replace(tzinfo=UTC))
    lines = {
        "30 3": ({30}, {3}),
        "15,45 0-2,23": ({15, 45}, {0, 1, 2, 23}),
        "*/20 0,2,3": ({0, 20, 40}, {0, 2, 3}),
        "*/20 1,23": ({0, 20, 40}, {1, 23}),
        "40 *": ({40}, range(24)),
    }
    async with Scheduling(sim).open() as rig:
        for line, (minutes, hours) in lines.items():
            expected = by_watching_the_clock(start, ZoneInfo(zone), minutes, hours, fixed="*" not in line)
            for seconds in ("", "0 "):
                schedule = await rig.cron(f"{seconds}{line} * * *", "ring", tz=zone)
                assert ticks(schedule, len(expected)) == expected, seconds + line


DURATIONS = {
    -3600: ["-1 day, 23:00:00", "-1 days +23:00:00", "-1h", "-PT1H", "\N{MINUS SIGN}1:00:00"],
    0.5: ["PT0,5S", "500000000ns", "half a second"],
    90: ["1M30S", "1m30s", "PT1M30S", "+90", "00:01:30"],
    1800: ["half an hour", "after 30 min", "30 minutes from now", "'30m'", "\N{BYTE ORDER MARK}30m\n"],
    7500: ["2 hrs 5 mins", "2h5m0s", "two hours and five minutes", "2H5M", "pt2h5m"],
    93_600: ["P1DT2H", "P0Y0M1DT2H0M0S", "1 day, 2:00:00", "1d 2h"],
}


@pytest.mark.parametrize(("written", "seconds"), [(text, n) for n, texts in DURATIONS.items() for text in texts])
async def test_a_duration_is_read_rightly(sim, written, seconds):
    async with Scheduling(sim).open() as rig:
        assert (await rig.set(written, "ring")).time == START + timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        *((text, "minutes or months") for text in ("1M 2d", "in 1M", "2d 1M", "1M2w", "-1M")),
        *((time, r"Unix time: 2027-01-15.*fromtimestamp\(1800000000,") for time in (1.8e9, 18 * 10**11, "1800000000")),
        *((text, "vary in length") for text in ("P1M", "P1Y", "a month", "1y2d")),
        *((text, '"1.5 hours"') for text in ("1,5 h", "an hour and a half", "1\N{VULGAR FRACTION ONE HALF} hours")),
        *((text, "aware datetime") for text in ("2030-01-01T09:00:00Z", "9am", "tomorrow")),
        ("1:30", "hours and minutes, or minutes and seconds"),
        ("1h30", "no unit"),
        ("2 hours a day", "rate"),
        ("PT-5M", "sign goes before"),
        ("3-5 days", "range"),
        ("2 fortnights", "'fortnights' is not a unit"),
        ("5 minutes ago", "past"),
        ("every 5 minutes", r"every\(\)"),
    ],
)
async def test_a_duration_is_refused_with_its_cause(sim, written, cause):
    async with Scheduling(sim).open() as rig:
        with pytest.raises(InvalidInputError, match=cause):
            await rig.set(written, "ring")
