"""The settings of one object's Tasks."""

from datetime import timedelta

import attrs

from actorhost.core.checks import check_count
from actorhost.core.errors import InvalidInputError
from actorhost.core.retry import Policy, Retry
from actorhost.core.times import DAY, SECOND, Duration, duration_us
from actorhost.lifecycle.retention import check_retention

DEFAULT_RETRY = Policy(limit=5, delay=SECOND, backoff="exponential", max_delay=DAY)
COMPENSATION_RETRY = Policy(limit=36, delay=SECOND, backoff="exponential", max_delay=DAY // 24)
"""Its waits add up to a day."""


def timeout_seconds(value: Duration) -> float:
    length = duration_us(value, "a step's timeout")
    if not length:
        raise InvalidInputError("a step's timeout must be longer than zero")
    return length / SECOND


def _timeout(value: Duration | None) -> timedelta:
    return timedelta(minutes=5) if value is None else timedelta(seconds=timeout_seconds(value))


def _cap(value: int | None) -> int | None:
    return None if value is None else check_count(value, "max_concurrent")


@attrs.frozen(kw_only=True)
class TaskOptions:
    retries: Retry | None = None
    """The default for steps. Unset fields mean 5 attempts, and waits that double from one second."""
    step_timeout: timedelta = attrs.field(default=None, converter=_timeout)
    """The default for one attempt at a step, which is otherwise five minutes."""
    max_concurrent: int | None = attrs.field(default=None, converter=_cap)
    """How many attempts may be live at once. The other runs wait, oldest first.

    A parked run takes no slot, except that under a cap of 1 nothing overtakes a run that waits to try again.
    """
    retain_for: timedelta | None = attrs.field(default=None, converter=check_retention)
    """How long a settled run is kept. Otherwise it is kept until it is deleted."""

    def __attrs_post_init__(self) -> None:
        default_policy(self)  # Raises now if `retries` is not valid.


def default_policy(options: TaskOptions) -> Policy:
    """The retry policy of a step that has no `retries` of its own."""
    return DEFAULT_RETRY.overridden_by(options.retries)
