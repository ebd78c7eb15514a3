"""Whether `tasks.retry` may resume a failed run, and which of its steps then run again."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence

import attrs
import trio

from actorhost.capabilities.tasks import errors
from actorhost.capabilities.tasks.tables.steps import StepRecord, StepState
from actorhost.core.errors import ErrorInfo, leaves, only_leaf

_NO_PROOF_OF_FAILURE = (errors.StepInterruptedError.__name__, errors.TaskSerializationError.__name__)


@attrs.frozen
class Resumption:
    steps: Sequence[str] = ()
    """The steps that failed the run, and are to run again. Every other step replays."""
    refusal: str | None = None

    def to_json(self) -> str:
        return json.dumps(attrs.asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Resumption:
        return cls(**json.loads(text))


def plan_resumption(
    error: BaseException, records: Sequence[StepRecord], reactions: Sequence[tuple[BaseException, str]]
) -> Resumption:
    """Find the steps that failed a run, or the reason why it cannot be resumed.

    A run that has acted on its failure, with a refund say, must not go on as if it had not. This is decided when the
    run fails, because it needs the exception and its causes, which are not stored.
    """
    causes = list(_causes(error))
    ids = set(map(id, causes))
    for exception, step in reactions:
        # `except*` hands out copies of groups, so only their leaves keep their identity.
        if any(id(leaf) in ids for leaf in leaves(exception)):
            return _went_on(step)

    culprits = _culprits(error, causes, records)
    for culprit in culprits:
        if culprit.at_most_once and _may_have_worked(culprit):
            return Resumption(refusal=f"the step {culprit.name!r} runs at most once, and may have had its effect")
    first_failure = min((culprit.sequence for culprit in culprits), default=math.inf)
    names = {culprit.name for culprit in culprits}
    for record in records:
        acted = record.kind != "patch" and (record.finished_at or record.attempts)
        if record.position > first_failure and acted and record.name not in names:
            return _went_on(record.name)
    return Resumption(sorted(names))


COMPENSATED = Resumption(refusal="its compensations have undone it")


def plan_compensation(records: Sequence[StepRecord]) -> Resumption:
    """A run whose compensation has failed goes on from that one."""
    return Resumption([each.name for each in records if each.kind == "compensation" and each.state is StepState.FAILED])


def reopen_step(record: StepRecord) -> StepRecord:
    """Put a step that failed its run back to `NEW`, with all its retries."""
    return attrs.evolve(record, state=StepState.NEW, failures=0, until=None, finished_at=None, expired=None)


def _culprits(error: BaseException, causes: Sequence[BaseException], records: Sequence[StepRecord]) -> list[StepRecord]:
    """The steps whose failure or timeout led to `error`."""
    named = {cause.step for cause in causes if isinstance(cause, errors.StepFailedError)}
    failed = [record for record in records if record.state is StepState.FAILED]
    if culprits := [record for record in failed if record.name in named]:
        return culprits
    if isinstance(only_leaf(error), errors.IMPOSED):
        return []
    timed_out = [record for record in records if record.state is StepState.ABANDONED and record.expired is not None]
    if timed_out and any(isinstance(cause, trio.TooSlowError) for cause in causes):
        # The handler's own timeout failed the run. Reopen every step that it cut off, or a replay expires it again.
        last = max(timed_out, key=lambda record: record.sequence)
        return [record for record in timed_out if record.sequence > last.position]
    # The handler raised an error of its own, which is taken to answer the last step that failed.
    return sorted(failed, key=lambda record: record.sequence)[-1:]


def _may_have_worked(record: StepRecord) -> bool:
    if record.state is StepState.ABANDONED:
        return record.attempts > record.failures
    return ErrorInfo._from_json(record.error or "").name in _NO_PROOF_OF_FAILURE


def _went_on(step: str) -> Resumption:
    return Resumption(refusal=f"its handler went on to the step {step!r} after the failure")


def _causes(error: BaseException) -> Iterator[BaseException]:
    """`error` and what led to it, as far back as the first failed step on each path. Chains may be very long."""
    seen, ahead = set(), [error]
    while ahead:
        if id(cause := ahead.pop()) in seen:
            continue
        seen.add(id(cause))
        yield cause
        if isinstance(cause, BaseExceptionGroup):
            ahead += cause.exceptions
        elif not isinstance(cause, errors.StepFailedError) and (earlier := cause.__cause__ or cause.__context__):
            ahead.append(earlier)
