"""One retry policy for steps, schedules and interruptions."""

from __future__ import annotations

import json
import math
from datetime import timedelta
from typing import Literal, TypeAlias, cast, get_args

import attrs

from actorhost.core.checks import check_choice, check_count
from actorhost.core.errors import ActorHostError, InvalidInputError, leaves
from actorhost.core.times import SECOND, Duration, duration_us

Backoff: TypeAlias = Literal["constant", "linear", "exponential"]


def outage_wait(lasted: int) -> int:
    """How long to wait for a disk that has failed. No retry is spent on that, so the wait grows with the outage."""
    return min(max(lasted, SECOND), 60 * SECOND)


def with_jitter(wait: int, chance: float) -> int:
    """`wait`, made up to a quarter longer by a `chance` from 0 to 1, so that what failed together retries apart."""
    return int(wait * (1 + chance / 4))


class RetryAfterError(ActorHostError):
    """Raise it in a callback to set the wait before its next attempt, as a server's `Retry-After` asks."""

    def __init__(self, delay: Duration, message: str = "") -> None:
        super().__init__(delay, message)
        self.delay = timedelta(microseconds=duration_us(delay, "RetryAfterError's delay"))

    def __str__(self) -> str:
        return str(self.args[1] or f"it is to be tried again after {self.delay}")


def wait_asked_for(error: BaseException) -> int | None:
    return max((duration_us(leaf.delay) for leaf in leaves(error) if isinstance(leaf, RetryAfterError)), default=None)


def _limit(value: float | None) -> float | None:
    return value if value is None or value == math.inf else check_count(value, "Retry's limit")


def _delay(value: Duration | None) -> timedelta | None:
    return None if value is None else timedelta(microseconds=duration_us(value, "Retry's delay"))


def _max_delay(value: Duration | None) -> timedelta | None:
    return None if value is None else timedelta(microseconds=duration_us(value, "Retry's max_delay"))


def _backoff(value: Backoff | None) -> Backoff | None:
    return None if value is None else cast(Backoff, check_choice(value, get_args(Backoff), "Retry's backoff"))


@attrs.frozen
class Retry:
    """How often to try, and how long to wait in between. Unset fields take the owner's defaults.

    `limit` counts all attempts, the first too, and may be `math.inf`.
    After failure n the wait is `delay` ("constant"), `delay * n` ("linear") or `delay * 2 ** (n - 1)`
    ("exponential"), and at most `max_delay`.
    """

    limit: float | None = attrs.field(default=None, converter=_limit)
    delay: timedelta | None = attrs.field(default=None, converter=_delay)
    backoff: Backoff | None = attrs.field(default=None, converter=_backoff)
    max_delay: timedelta | None = attrs.field(default=None, converter=_max_delay)

    def __attrs_post_init__(self) -> None:
        if self.delay is not None and self.max_delay is not None and self.max_delay < self.delay:
            raise InvalidInputError(f"Retry's max_delay ({self.max_delay}) is shorter than its delay ({self.delay})")


@attrs.frozen
class Policy:
    """A `Retry` with every field decided, and its times in microseconds."""

    limit: float
    delay: int
    backoff: Backoff
    max_delay: int

    def overridden_by(self, retry: Retry | None) -> Policy:
        if retry is None:
            return self
        if not isinstance(retry, Retry):
            raise InvalidInputError(f"a retry policy is written Retry(limit=3, delay='1 second'), not {retry!r}")
        delay = self.delay if retry.delay is None else duration_us(retry.delay)
        if retry.max_delay is not None:
            max_delay = duration_us(retry.max_delay)
        else:
            # An inherited cap never shortens a delay that was asked for.
            max_delay = self.max_delay if retry.delay is None else max(self.max_delay, delay)
        return Policy(retry.limit or self.limit, delay, retry.backoff or self.backoff, max_delay)

    def wait_after(self, failures: int, error: BaseException | None = None) -> int:
        if error is not None and (asked := wait_asked_for(error)) is not None:
            return asked
        factor = {"constant": 1, "linear": failures, "exponential": 1 << min(failures - 1, 64)}[self.backoff]
        return min(self.delay * factor, self.max_delay)

    def as_retry(self) -> Retry:
        delay, max_delay = (timedelta(microseconds=us) for us in (min(self.delay, self.max_delay), self.max_delay))
        return Retry(self.limit, delay, self.backoff, max_delay)

    def to_json(self) -> str:
        return json.dumps([self.limit, self.delay, self.backoff, self.max_delay])

    @classmethod
    def from_json(cls, text: str) -> Policy:
        return cls(*json.loads(text))


def is_never_retried(name: str) -> bool:
    """Going by the name of an error's class, which is all that is stored, and which other libraries use as well."""
    return name in ("NonRetryableError", "WrongAsyncLibraryError")
