"""The errors of runs and steps."""

from actorhost.core.errors import ActorHostError, ErrorInfo, SerializationError, UsageError


class NonRetryableError(ActorHostError):
    """Raise it in a step's callback to fail the step at once."""


class StepFailedError(ActorHostError):
    """A step has failed for good. It is the same on a replay, so `error` only describes what the callback raised."""

    def __init__(self, step: str, error: ErrorInfo) -> None:
        super().__init__(step, error)
        self.step = step
        self.error = error

    def __str__(self) -> str:
        return f"step {self.step!r} failed: {self.error.name}: {self.error.message}"


class StepInterruptedError(StepFailedError):
    """An `at_most_once` step was cut off. It may or may not have had its effect, and is not run again."""


class EventTimeoutError(StepFailedError, TimeoutError):
    """No event came within the `timeout` of a `wait_for_event`."""


class StepTimeoutError(ActorHostError):
    """One attempt at a step took longer than its `timeout`."""


class TaskCancelledError(ActorHostError):
    """The `reason` of a signal whose run was cancelled."""


class TaskSerializationError(SerializationError):
    """An input, a result or metadata cannot be stored, or no longer fits its type."""


class DuplicateTaskStepError(UsageError):
    """Two steps of one run have the same name."""


class TaskReplayDivergedError(UsageError):
    """A step is not of the kind that the journal says it is."""


class MissingTaskDefinitionError(ActorHostError):
    """A run came due, and its definition is not registered."""


class RunNotFoundError(ActorHostError, LookupError):
    """The object has no run with that id."""


class RunSettledError(ActorHostError):
    """An event was sent to a run that is over."""


class RunNotRetryableError(ActorHostError):
    """`retry` was asked of a run that has not failed, or that cannot soundly go on."""


class TaskDeadlineExceededError(ActorHostError):
    """A run had not settled by its `deadline`."""


class TaskInterruptionsExhaustedError(ActorHostError):
    """A run was cut off as many times in a row as its `interruptions` allow."""


class TaskMemoryLimitSealed(ActorHostError):
    """A run raised `MemoryError` three times in a row."""


class CompensationFailedError(ActorHostError):
    """One of a run's compensations has failed for good. The message has its error, and why the run was being undone."""


IMPOSED = (
    DuplicateTaskStepError,
    MissingTaskDefinitionError,
    TaskDeadlineExceededError,
    TaskInterruptionsExhaustedError,
    TaskMemoryLimitSealed,
    TaskReplayDivergedError,
    TaskSerializationError,
)
"""The errors with which the runtime fails a run, as opposed to those of its handler's choosing."""


class SimulatedStepError(ConnectionError):
    """What the simulator has a step's callback raise. It stands for any error that the step retries."""
