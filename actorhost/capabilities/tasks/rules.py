"""What a run or a step does next, as pure functions of what is stored and of the time."""

from __future__ import annotations

from collections.abc import Collection
from typing import TypeAlias

import attrs

from actorhost.capabilities.tasks.errors import (
    MissingTaskDefinitionError,
    NonRetryableError,
    TaskDeadlineExceededError,
    TaskInterruptionsExhaustedError,
    TaskMemoryLimitSealed,
    TaskSerializationError,
)
from actorhost.capabilities.tasks.runs import Run
from actorhost.capabilities.tasks.snapshots import WaitReason
from actorhost.core.errors import holds, is_storage_fault, leaves
from actorhost.core.retry import Policy, outage_wait
from actorhost.core.times import SECOND, to_datetime

MEMORY_ERRORS_TO_SEAL = 3
MEMORY_BACKOFF = 30 * SECOND
WIDE_RUN_STEPS = 100
STAY_PER_STEP = SECOND // 200
LONGEST_STAY = 10 * SECOND


@attrs.frozen
class Claim:
    interruptions: int
    """The run's count from here on."""


@attrs.frozen
class Park:
    reason: WaitReason
    until: int | None
    events: frozenset[str] = frozenset()
    """The types of event that end it early."""
    only_events: bool = False
    interruptions: int = 0
    memory_errors: int = 0
    """The run's counts from here on. A run that parks under its own power starts both again."""


@attrs.frozen
class Complete:
    result: object


@attrs.frozen
class Fail:
    error: Exception


@attrs.frozen
class Cancel:
    reason: str | None


Settlement: TypeAlias = Complete | Fail | Cancel


def overdue(run: Run, now: int) -> Fail | None:
    if run.deadline is None or now < run.deadline:
        return None
    return Fail(TaskDeadlineExceededError(f"run {run.run_id!r} passed its deadline, {to_datetime(run.deadline)}"))


def on_wake(run: Run, now: int, *, defined: bool) -> Claim | Park | Fail:
    """What becomes of an unsettled run whose job has come due. One that is still `running` has been cut off."""
    if late := overdue(run, now):
        return late
    if not defined:
        reason = f"run {run.run_id!r} needs the task {run.definition!r}. Register it, then call tasks.retry()."
        return Fail(MissingTaskDefinitionError(reason))
    if run.state != "running" or run.spared or run.interruption_policy is None:
        return Claim(run.interruptions)
    policy, count = Policy.from_json(run.interruption_policy), run.interruptions + 1
    if count >= policy.limit:
        return Fail(TaskInterruptionsExhaustedError(f"run {run.run_id!r} was interrupted {count} times in a row"))
    if wait := policy.wait_after(count):
        return Park("interrupted", now + wait, interruptions=count, memory_errors=run.memory_errors)
    return Claim(count)


def must_queue(run: Run, first_queued: Run | None, *, room: bool) -> bool:
    """Whether a run that is ready to be claimed waits its turn instead. One that was cut off takes its place back."""
    behind = first_queued is not None and first_queued.number < run.number
    return not room or (behind and run.state != "running")


def on_outcome(run: Run, now: int, outcome: Complete | Fail | Park) -> Complete | Fail | Park:
    """What becomes of a run whose attempt has come to an end. A cancel never gets here: it has ended the attempt."""
    if late := overdue(run, now):
        return late
    if isinstance(outcome, Fail) and is_storage_fault(outcome.error):
        until = now + outage_wait(now - (run.started_at or now))
        return Park("interrupted", until, interruptions=run.interruptions, memory_errors=run.memory_errors)
    if not (isinstance(outcome, Fail) and holds(outcome.error, MemoryError)):
        return outcome
    count = run.memory_errors + 1
    if count >= MEMORY_ERRORS_TO_SEAL:
        sealed = TaskMemoryLimitSealed(f"run {run.run_id!r} ran out of memory {count} times in a row")
        sealed.__cause__ = outcome.error
        return Fail(sealed)
    return Park("interrupted", now + count * MEMORY_BACKOFF, interruptions=run.interruptions, memory_errors=count)


def keeps_place(park: Park, max_concurrent: int | None) -> bool:
    """A cap of one is a queue, and a failure must not change its order. A run that chooses to wait steps aside."""
    return max_concurrent == 1 and park.reason in ("retry", "interrupted")


def is_backing_off(run: Run, now: int) -> bool:
    return run.state == "waiting" and run.wake_at is not None and run.wake_at > now


def next_wake(run: Run, now: int) -> int | None:
    """When an unsettled run's job is due. It has none while only an event or a free place can move it."""
    own = run.wake_at if run.state == "waiting" else now
    if run.queued and not is_backing_off(run, now):
        own = None
    return min((when for when in (own, run.deadline) if when is not None), default=None)


def shortest_park(run: Run, steps: int, max_concurrent: int | None) -> int:
    """A run with branches sits out any shorter wait in memory. Its replay takes about a hundredth of this.

    Otherwise a fan-out whose branches wake one after another would replay all of them for each. But only a
    park gives up a place under a cap, and keeps a death from counting as an interruption.
    """
    if steps < WIDE_RUN_STEPS or max_concurrent is not None or run.interruption_policy is not None:
        return 0
    return min(steps * STAY_PER_STEP, LONGEST_STAY)


def joint_park(parks: Collection[Park]) -> Park:
    """The park of a run whose branches are in these waits: the earliest, ended early by any of their events."""
    earliest = min(parks, key=lambda park: (park.until is None, park.until or 0))
    events = frozenset().union(*(park.events for park in parks))
    return attrs.evolve(earliest, events=events, only_events=all(park.only_events for park in parks))


def retry_wait(error: Exception, failures: int, policy: Policy) -> int | None:
    """How long after its nth failure a step runs again; None if it has failed for good."""
    return None if any(map(_is_final, leaves(error))) or failures >= policy.limit else policy.wait_after(failures)


def _is_final(error: BaseException) -> bool:
    return isinstance(error, NonRetryableError | TaskSerializationError) or type(error).__name__ == "NonRetryableError"
