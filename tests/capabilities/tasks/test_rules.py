"""The pure rules, as tables."""

import pytest
from msgspec.structs import replace

from actorhost import (
    MissingTaskDefinitionError,
    NonRetryableError,
    Retry,
    StepTimeoutError,
    TaskDeadlineExceededError,
    TaskInterruptionsExhaustedError,
    TaskMemoryLimitSealed,
    TaskSerializationError,
)
from actorhost.capabilities.tasks.options import DEFAULT_RETRY
from actorhost.capabilities.tasks.rules.runs import joint_park, must_queue, next_wake, on_due, on_outcome
from actorhost.capabilities.tasks.rules.steps import retry_wait
from actorhost.capabilities.tasks.rules.verdicts import Claim, Complete, Fail, Park
from actorhost.capabilities.tasks.tables.runs import Run, RunState
from actorhost.core.times import SECOND
from tests.capabilities.tasks.bench import DAY

NOW = 1000 * SECOND
OUT_OF_MEMORY = Fail(MemoryError())


def row(state="running", number=5, retry=None, **fields):
    policy = retry and DEFAULT_RETRY.overridden_by(retry).to_json()
    return Run(number, "r", None, "token", "job@v1", True, 0, RunState(state), interruption_policy=policy, **fields)


def backoff(seconds, **counts):
    return Park("interrupted", NOW + seconds * SECOND, **counts)


def plain(verdict):
    return type(verdict.error) if isinstance(verdict, Fail) else verdict


@pytest.mark.parametrize(
    ("run", "defined", "verdict"),
    [
        (row("pending"), True, Claim(0)),
        (row("waiting"), True, Claim(0)),
        (row("running"), True, Claim(0)),
        (row("pending"), False, MissingTaskDefinitionError),
        (row("waiting"), False, MissingTaskDefinitionError),
        (row(retry=Retry(1)), False, MissingTaskDefinitionError),
        (row("pending", deadline=NOW + 1), True, Claim(0)),
        (row("pending", deadline=NOW), True, TaskDeadlineExceededError),
        (row("waiting", deadline=NOW - 1, queued=True), False, TaskDeadlineExceededError),
        (row(deadline=NOW, retry=Retry(1)), True, TaskDeadlineExceededError),
        (row("pending", retry=Retry(1)), True, Claim(0)),
        (row("waiting", retry=Retry(3), interruptions=2), True, Claim(2)),
        (row(retry=Retry(1)), True, TaskInterruptionsExhaustedError),
        (row(retry=Retry(3, 10)), True, backoff(10, interruptions=1)),
        (row(retry=Retry(3, 10), interruptions=1), True, backoff(20, interruptions=2)),
        (row(retry=Retry(3, 10), interruptions=2), True, TaskInterruptionsExhaustedError),
        (row(retry=Retry(3, 10), interruptions=2, interruption_excused=True), True, Claim(2)),
        (row(retry=Retry(3, 0), interruptions=1), True, Claim(2)),
        (row(retry=Retry(3, 10), memory_errors=2), True, backoff(10, interruptions=1, memory_errors=2)),
    ],
)
def test_what_becomes_of_a_run_that_is_due(run, defined, verdict):
    assert plain(on_due(run, NOW, defined=defined)) == verdict


@pytest.mark.parametrize(
    ("run", "outcome", "verdict"),
    [
        (row(deadline=NOW + 1), Complete(1), Complete(1)),
        (row(), Fail(OSError()), OSError),
        (row(interruptions=2, memory_errors=2), Park("sleep", 9), Park("sleep", 9, interruptions=0, memory_errors=0)),
        (row(deadline=NOW), Complete(1), TaskDeadlineExceededError),
        (row(deadline=NOW), Fail(OSError()), TaskDeadlineExceededError),
        (row(deadline=NOW), Park("sleep", 9), TaskDeadlineExceededError),
        (row(deadline=NOW), OUT_OF_MEMORY, TaskDeadlineExceededError),
        (row(), OUT_OF_MEMORY, backoff(30, memory_errors=1)),
        (row(), Fail(ExceptionGroup("", [OSError(), MemoryError()])), backoff(30, memory_errors=1)),
        (row(memory_errors=1, interruptions=2), OUT_OF_MEMORY, backoff(60, memory_errors=2, interruptions=2)),
        (row(memory_errors=2), OUT_OF_MEMORY, TaskMemoryLimitSealed),
    ],
)
def test_what_becomes_of_a_run_whose_attempt_has_ended(run, outcome, verdict):
    assert plain(on_outcome(run, NOW, outcome)) == verdict


@pytest.mark.parametrize(
    ("run", "without_deadline", "with_deadline"),
    [
        (row("pending"), NOW, NOW),
        (row("running"), NOW, NOW),
        (row("waiting", wake_at=NOW + 1), NOW + 1, NOW + 1),
        (row("waiting", wake_at=NOW + 9), NOW + 9, NOW + 5),
        (row("waiting"), None, NOW + 5),
        (row("pending", queued=True), None, NOW + 5),
        (row("waiting", wake_at=NOW - 1, queued=True), None, NOW + 5),
    ],
)
def test_when_a_run_next_wakes(run, without_deadline, with_deadline):
    assert next_wake(run, NOW) == without_deadline
    assert next_wake(replace(run, deadline=NOW + 5), NOW) == with_deadline


@pytest.mark.parametrize(
    ("state", "first", "queues_despite_a_free_slot"),
    [
        ("pending", None, False),
        ("pending", 4, True),
        ("pending", 5, False),
        ("waiting", 4, True),
        ("waiting", 6, False),
        ("running", 4, False),
    ],
)
def test_who_has_to_queue(state, first, queues_despite_a_free_slot):
    first_queued = first and row("pending", first, queued=True)
    assert must_queue(row(state), first_queued, slot_free=True) == queues_despite_a_free_slot
    assert must_queue(row(state), first_queued, slot_free=False)


def event(until, *types, only_events=True):
    return Park("event", until, frozenset(types), only_events)


@pytest.mark.parametrize(
    ("parks", "joint"),
    [
        ([Park("sleep", 9), Park("retry", 5)], Park("retry", 5)),
        ([event(None, "a"), event(None, "b")], event(None, "a", "b")),
        ([event(None, "a"), event(7, "b")], event(7, "a", "b")),
        ([event(None, "a"), Park("sleep", 9)], Park("sleep", 9, frozenset("a"))),
        ([event(7, "a"), Park("sleep", 9)], event(7, "a", only_events=False)),
    ],
)
def test_the_park_of_several_branches(parks, joint):
    assert joint_park(parks) == joint_park(parks[::-1]) == joint


@pytest.mark.parametrize(
    ("retry", "waits"),
    [
        (Retry(), [1, 2, 4, 8]),
        (Retry(limit=1), []),
        (Retry(4, 3, "constant"), [3, 3, 3]),
        (Retry(4, 3, "linear"), [3, 6, 9]),
        (Retry(4, 3, max_delay=7), [3, 6, 7]),
        (Retry(4, DAY / 2), [DAY / 2, DAY, DAY]),
        (Retry(3, 7 * DAY), [7 * DAY, 7 * DAY]),
    ],
)
def test_the_wait_after_each_failure(retry, waits):
    policy = DEFAULT_RETRY.overridden_by(retry)
    found = [retry_wait(OSError(), failures, policy) for failures in range(1, len(waits) + 3)]
    assert found == [*(wait * SECOND for wait in waits), None, None]


@pytest.mark.parametrize(
    ("error", "final"),
    [
        (NonRetryableError(), True),
        (type("Declined", (NonRetryableError,), {})(), True),
        (type("NonRetryableError", (Exception,), {})(), True),
        (TaskSerializationError(), True),
        (ExceptionGroup("", [ExceptionGroup("", [NonRetryableError()])]), True),
        (ExceptionGroup("", [NonRetryableError(), NonRetryableError()]), True),
        (ExceptionGroup("", [OSError(), NonRetryableError()]), True),
        (ExceptionGroup("", [OSError(), OSError()]), False),
        (StepTimeoutError(), False),
        (OSError("NonRetryableError"), False),
    ],
)
def test_which_errors_end_a_step_at_once(error, final):
    assert (retry_wait(error, 1, DEFAULT_RETRY) is None) == final
