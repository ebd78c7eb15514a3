"""Schedules as version 0.1.0 stored them."""

from datetime import UTC, datetime

import pytest

from tests.capabilities.scheduler.rig import Scheduling


def utc(text):
    return datetime.fromisoformat(f"2030-{text}").replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("line", "tz", "first", "second"),
    [
        ("0 12 * * * *", "UTC", "01-01 00:12", "01-01 01:12"),  # From AWS's "0 12 * * ? *".
        ("0 0 9 * * 2", "UTC", "01-01 09:00", "01-08 09:00"),  # From Quartz's "0 0 9 ? * 2".
        ("0 9 * * *", "EST", "01-01 14:00", "01-02 14:00"),
        ("0 9 */2 * MON", "UTC", "01-07 09:00", "01-21 09:00"),
    ],
)
async def test_a_line_that_would_be_refused_today_fires_as_it_did(sim, line, tz, first, second):
    def store(thing):
        details = {"type": "cron", "cron": line, "tz": tz}
        thing.scheduler.services.jobs.push("ring", utc(first), id="old", details=details, standing=True)

    async with Scheduling(sim).open() as rig:
        await rig.do(store)
    async with rig.open():
        await sim.advance(utc(second) - sim.now())
        assert [schedule.time for schedule in rig.rung] == [utc(first), utc(second)]
        assert await rig.cancel("old")


@pytest.mark.parametrize(
    ("line", "tz", "id"),
    [
        ("0 9 * * Friday - Monday", "europe/paris", "5380778b29ed237311b117f6"),
        ("30 9 * * sat-sun", "GMT", "547b92f1d11390afd941029f"),
        ("@daily", "UTC", "3c6d6e36daf2e81cb8a3bf96"),
        ("0 0 12 * * ?", "UTC", "f635c3d888ef5f353e9506c5"),
        ("0 0 1 nov-feb/2 *", "UTC", "42727453f15a5e4553838413"),
    ],
)
async def test_a_line_that_is_said_again_gets_the_id_that_it_had_and_so_makes_no_second_schedule(sim, line, tz, id):
    async with Scheduling(sim).open() as rig:
        assert (await rig.cron(line, "ring", tz=tz)).id == id
