"""The pure rules, as tables."""

import pytest

from actorhost import MissingTaskDefinitionError, NonRetryableError, Retry, StepTimeoutError, TaskSerializationError
from actorhost.capabilities.tasks.options import DEFAULT_RETRY
from actorhost.capabilities.tasks.rules import Claim, on_wake, retry_wait
from actorhost.capabilities.tasks.runs import Run
from actorhost.core.times import SECOND
from tests.capabilities.tasks.bench import DAY


@pytest.mark.parametrize(("state", "interrupted"), [("pending", False), ("waiting", False), ("running", True)])
def test_a_due_run_is_claimed_if_it_has_a_definition_and_fails_if_not(state, interrupted):
    run = Run(1, "r", None, "token", "job@v1", True, 0, state)
    assert on_wake(run, defined=True) == Claim(interrupted)
    error = on_wake(run, defined=False).error
    assert isinstance(error, MissingTaskDefinitionError)
    assert "job@v1" in str(error)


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
