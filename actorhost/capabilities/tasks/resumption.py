"""Whether a failed run can soundly go on, and from which steps. It is decided while the error is at hand."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence

import attrs
import trio

from actorhost.capabilities.tasks import errors
from actorhost.capabilities.tasks.journal import Entry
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


def resumption(
    error: BaseException, entries: Sequence[Entry], reacted_to: Sequence[tuple[BaseException, str]]
) -> Resumption:
    """A run that has acted on its failure, with a refund say, must not go on as if it had not."""
    causes = list(_causes(error))
    ids = set(map(id, causes))
    for exception, step in reacted_to:
        # `except*` hands out copies of groups, so only their leaves keep their identity.
        if any(id(leaf) in ids for leaf in leaves(exception)):
            return _went_on(step)

    culprits = _culprits(error, causes, entries)
    for culprit in culprits:
        if culprit.at_most_once and _may_have_worked(culprit):
            return Resumption(refusal=f"the step {culprit.name!r} runs at most once, and may have had its effect")
    first_failure = min((culprit.moment for culprit in culprits), default=math.inf)
    names = {culprit.name for culprit in culprits}
    for entry in entries:
        if entry.position > first_failure and (entry.finished_at or entry.attempts) and entry.name not in names:
            return _went_on(entry.name)
    return Resumption(sorted(names))


def reopened(entry: Entry) -> Entry:
    """A step that failed its run, as it is to be met again."""
    return attrs.evolve(entry, state="new", failures=0, until=None, finished_at=None, expired=None)


def _culprits(error: BaseException, causes: Sequence[BaseException], entries: Sequence[Entry]) -> list[Entry]:
    named = {cause.step for cause in causes if isinstance(cause, errors.StepFailedError)}
    failed = [entry for entry in entries if entry.state == "failed"]
    if culprits := [entry for entry in failed if entry.name in named]:
        return culprits
    if isinstance(only_leaf(error), errors.IMPOSED):
        return []
    timed_out = [entry for entry in entries if entry.state == "abandoned" and entry.expired is not None]
    if timed_out and any(isinstance(cause, trio.TooSlowError) for cause in causes):
        # The handler's own timeout, which a replay would otherwise expire again. It cut off all that ran together.
        last = max(timed_out, key=lambda entry: entry.moment)
        return [entry for entry in timed_out if entry.moment > last.position]
    # The handler raised an error of its own, which is taken to answer the last step that failed.
    return sorted(failed, key=lambda entry: entry.moment)[-1:]


def _may_have_worked(entry: Entry) -> bool:
    if entry.state == "abandoned":
        return entry.attempts > entry.failures
    return ErrorInfo.from_json(entry.error or "").name in _NO_PROOF_OF_FAILURE


def _went_on(step: str) -> Resumption:
    return Resumption(refusal=f"its handler went on to the step {step!r} after the failure")


def _causes(error: BaseException) -> Iterator[BaseException]:
    """`error` and what led to it, as far back as the first failed step on each path. That can be very far."""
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
