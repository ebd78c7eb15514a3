"""Turns the verdict that ends a run into what is stored and reported."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from actorhost.capabilities.tasks.engine.failures import rebuilt, root_error
from actorhost.capabilities.tasks.errors import CompensationFailedError, StepFailedError, TaskCancelledError
from actorhost.capabilities.tasks.rules.runs import cause_of
from actorhost.capabilities.tasks.rules.verdicts import Cancel, Complete, Fail, Settlement
from actorhost.capabilities.tasks.tables.runs import METADATA, RESULT, Run, RunState
from actorhost.core.annotations import result_type
from actorhost.core.errors import ErrorInfo, FencedError


class Ending(NamedTuple):
    state: RunState
    outcome: str
    reason: Exception
    """What its attempt is stopped with. For a failure, what `on_error` gets."""
    fields: dict[str, Any]
    """Those of its event."""
    raised: Exception | None = None
    """For a failure, the error as it left the handler."""


def ending_of(run: Run, settlement: Settlement, handler: Callable[..., object] | None) -> Ending:
    match settlement:
        case Complete(result):
            assert handler is not None
            try:
                outcome = RESULT.encode_for(result, lambda: result_type(handler))
            except Exception as error:  # Rebuilding a value runs the user's code, which may raise anything.
                return _failure(error)
            return Ending(RunState.COMPLETED, outcome, FencedError(f"run {run.run_id!r} has completed"), {})
        case Cancel(why):
            return _cancellation(why)
        case Fail(raised):
            return _failure(raised)


def ending_after_compensation(run: Run, settlement: Settlement, original: Ending | None) -> Ending:
    """As it would have ended, unless a compensation has failed. `original` is lost if the object has left memory."""
    original = original or _stored_cause(run)
    if not isinstance(settlement, Fail):
        return original
    error, info = root_error(settlement.error)
    which = f"the compensation {settlement.error.step!r}" if isinstance(settlement.error, StepFailedError) else "it"
    if original.state is RunState.FAILED:
        first = ErrorInfo._from_json(original.outcome)
        why = f"failed with {first.name}: {first.message}"
    else:
        why = f"was cancelled: {original.reason}"
    both = CompensationFailedError(f"{which} could not be done ({info.name}: {info.message}), after the run {why}")
    both.__cause__ = ExceptionGroup("why the run was being undone, and why it could not be", [original.reason, error])
    return _failure(both)


def _stored_cause(run: Run) -> Ending:
    state, outcome = cause_of(run)
    if state is RunState.CANCELLED:
        return _cancellation(METADATA.decode(outcome))
    info = ErrorInfo._from_json(outcome)
    return Ending(state, outcome, rebuilt(info), {"error": info.name})


def _cancellation(why: str | None) -> Ending:
    return Ending(RunState.CANCELLED, METADATA.encode(why), TaskCancelledError(why or "cancelled"), {"reason": why})


def _failure(raised: Exception) -> Ending:
    reason, info = root_error(raised)
    return Ending(RunState.FAILED, info._to_json(), reason, {"error": info.name}, raised)
