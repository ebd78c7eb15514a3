"""Whether a failed run can soundly go on, and from which steps. It is decided while the error is at hand."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

import attrs

from actorhost.capabilities.tasks import errors
from actorhost.capabilities.tasks.journal import Entry
from actorhost.core.errors import ErrorInfo

_NOT_THE_HANDLERS = (
    errors.DuplicateTaskStepError,
    errors.MissingTaskDefinitionError,
    errors.TaskDeadlineExceededError,
    errors.TaskInterruptionsExhaustedError,
    errors.TaskMemoryLimitSealed,
    errors.TaskReplayDivergedError,
    errors.TaskSerializationError,
)


@attrs.frozen
class Resumption:
    steps: Sequence[str] = ()
    """The failed steps that are to run again. Every other step replays."""
    refusal: str | None = None

    def to_json(self) -> str:
        return json.dumps(attrs.asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Resumption:
        return cls(**json.loads(text))


def resumption(
    error: BaseException, entries: Sequence[Entry], reacted_to: Sequence[tuple[BaseException, str]]
) -> Resumption:
    """A run that has acted on its failure, with a refund say, must not go on as if it had not."""
    causes = list(_causes(error, set()))
    for exception, step in reacted_to:
        if any(exception is cause for cause in causes):
            return Resumption(refusal=f"its handler went on to the step {step!r} after the failure")

    named = {cause.step for cause in causes if isinstance(cause, errors.StepFailedError)}
    failed = [entry for entry in entries if entry.state == "failed"]
    culprits = [entry for entry in failed if entry.name in named]
    if failed and not culprits and not isinstance(error, _NOT_THE_HANDLERS):
        # The handler raised an error of its own, which is taken to answer the last step that failed.
        culprits = [max(failed, key=lambda entry: entry.moment)]

    for culprit in culprits:
        if ErrorInfo.from_json(culprit.error or "").name == errors.StepInterruptedError.__name__:
            return Resumption(refusal=f"the step {culprit.name!r} runs at most once, and may have had its effect")
    first_failure = min((culprit.moment for culprit in culprits), default=None)
    names = [culprit.name for culprit in culprits]
    for entry in entries:
        if first_failure and entry.position > first_failure and entry.finished_at and entry.name not in names:
            return Resumption(refusal=f"its handler went on to the step {entry.name!r} after the failure")
    return Resumption(names)


def _causes(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    """`error` and what led to it, as far back as the first failed step on each path."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    yield error
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _causes(inner, seen)
    elif not isinstance(error, errors.StepFailedError):
        yield from _causes(error.__cause__ or error.__context__, seen)
