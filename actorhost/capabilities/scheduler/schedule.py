"""What a schedule looks like from outside, and when a recurring one is next due."""

from __future__ import annotations

import itertools
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias

import attrs

from actorhost.capabilities.scheduler.cron import Cron
from actorhost.core.errors import ErrorInfo
from actorhost.core.retry import Retry

ScheduleType: TypeAlias = Literal["scheduled", "delayed", "cron", "interval"]
ScheduleState: TypeAlias = Literal["pending", "running", "held", "failed"]

MAX_MISSED_COUNTED = 100


@attrs.frozen(kw_only=True)
class Schedule:
    id: str
    callback: str
    payload: Any
    type: ScheduleType
    time: datetime
    """When it is, or was, meant to run. Retries do not move it."""
    state: ScheduleState
    attempt: int
    retry: Retry
    error: ErrorInfo | None
    """Its last failure, or why it is held."""
    cron: str | None = None
    tz: str | None = None
    interval: timedelta | None = None
    missed: int = 0
    """How many more ticks have come due since `time`. For a cron line, the count stops at 100."""


def next_time(schedule: Schedule, now: datetime) -> datetime | None:
    """The first tick after both the schedule's `time` and `now`, if it recurs."""
    if schedule.interval is not None:
        return schedule.time + (ticks_missed_by(schedule, now) + 1) * schedule.interval
    if schedule.cron is not None and schedule.tz is not None:
        return next(Cron(schedule.cron, schedule.tz).after(max(schedule.time, now)), None)
    return None


def ticks_missed_by(schedule: Schedule, now: datetime) -> int:
    """How many ticks after the schedule's `time` have come due by `now`."""
    if now <= schedule.time:
        return 0
    if schedule.interval is not None:
        return (now - schedule.time) // schedule.interval
    if schedule.cron is not None and schedule.tz is not None:
        ticks = itertools.islice(Cron(schedule.cron, schedule.tz).after(schedule.time), MAX_MISSED_COUNTED)
        return sum(1 for _ in itertools.takewhile(lambda tick: tick <= now, ticks))
    return 0
