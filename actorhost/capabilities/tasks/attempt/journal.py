"""An attempt's way through the steps of its run."""

from __future__ import annotations

import itertools
import json
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import TypeAlias

from trio.lowlevel import in_trio_task

from actorhost.capabilities.tasks.attempt.attempt import Attempt, check_step_name
from actorhost.capabilities.tasks.attempt.current import running_step
from actorhost.capabilities.tasks.attempt.requests import withdraw_request
from actorhost.capabilities.tasks.attempt.timeouts import expire_timeout, expired_timeout
from actorhost.capabilities.tasks.errors import (
    DuplicateTaskStepError,
    EventTimeoutError,
    NonRetryableError,
    StepFailedError,
    StepInterruptedError,
    TaskReplayDivergedError,
)
from actorhost.capabilities.tasks.rules.steps import ReplayKey, replay_key
from actorhost.capabilities.tasks.snapshots import StepKind
from actorhost.capabilities.tasks.tables.events import Events, EventType, PendingEvent
from actorhost.capabilities.tasks.tables.steps import StepRecord, Steps, StepState
from actorhost.core.bridge import either
from actorhost.core.bridge.tracking import TrackedTask
from actorhost.core.errors import ErrorInfo, InvalidInputError, contains
from actorhost.core.fence import current_fence

MAX_STEPS = 10_000

_STEP_ERRORS = {kind.__name__: kind for kind in (EventTimeoutError, StepInterruptedError)}

Undo: TypeAlias = Callable[[Attempt, "Journal"], Awaitable[object]]
"""Runs a compensation, as a step of the attempt that it is given."""

_last_reached: ContextVar[StepRecord | None] = ContextVar("actorhost.last_reached", default=None)
"""By the running branch, or by the one that started it."""


class Journal:
    """Matches the steps that a handler reaches with those that earlier attempts stored, and stores what happens next.

    The records are read once, before the attempt begins. Every kind of step starts with `reach`, which finds its
    record by name and holds it back until the steps that ended before it have been replayed. If the record is
    finished, the step only gives `result_of` it. Otherwise the step does its work, and reports each change through
    `claim`, `wait`, `complete`, `fail` or `abandon`. Those number the changes, which is how a replay knows their order.
    """

    def __init__(self, attempt: Attempt, steps: Steps, events: Events, records: Sequence[StepRecord]) -> None:
        self._attempt = attempt
        self._steps = steps
        self._events = events
        self._run = attempt.run.number
        self._now = attempt.services._host.now
        self._not_yet_replayed = {record.name: record for record in records}
        self._reached: set[str] = set()
        self._reached_unfinished = False
        self._patches: dict[str, bool] = {}
        attempt.steps = len(records)
        self._sequence = itertools.count(max((record.sequence for record in records), default=0) + 1)

    @property
    def caught_up(self) -> bool:
        """Whether the handler has got past what earlier attempts did."""
        return self._reached_unfinished or not self._not_yet_replayed

    # Replaying

    async def reach(self, name: str, kind: StepKind, event_type: EventType | None = None) -> StepRecord:
        """The record of a step that the handler has reached, once it is next in the order of the replay."""
        attempt = self._attempt
        if attempt.over or attempt.run.deadline is not None or current_fence.get() is not attempt.fence:
            await self.check_may_go_on(name)
        guest = None if in_trio_task() else attempt.branches.guest_reached_step()
        if (handled := sys.exception()) is not None:
            attempt.note_reaction(handled, name)
        record = self._record_for(check_step_name(name), kind)
        _last_reached.set(record)
        if (witness := attempt.services._host.witness) is not None:
            witness.step_reached(name)
        if self._not_yet_replayed or attempt.branches.replaying or event_type or record.state is not StepState.NEW:
            await self.wait_for_earlier_steps(record, event_type)
        if record.finished_at is None:
            if record.expired is not None and record.state is StepState.ABANDONED:
                await self._expire_timeout(record, record.expired, guest)
            try:
                await either.checkpoint_if_cancelled()
            except either.CANCELLED as raised:
                if record.state is not StepState.ABANDONED:
                    self.abandon(record, raised)
                raise
            if attempt.frozen:
                await attempt.stall()
            self._reached_unfinished = True
        return record

    async def _expire_timeout(self, record: StepRecord, index: int, guest: TrackedTask | None) -> None:
        if guest is None:
            expire_timeout(index)
        elif not guest.is_cancelled:
            expire_timeout(index)
            await self._wait_in_order(replay_key(record, None, self._now()))  # The cancellation takes some rounds.

    async def take_turn(self, record: StepRecord) -> None:
        """After a step has finished. asyncio would show steps that end together as one, and a replay one by one."""
        if not in_trio_task():
            await self.wait_for_earlier_steps(record, None)

    async def check_may_go_on(self, name: str) -> None:
        """Unwind if the attempt is over, and raise if the running code is not the handler's own."""
        attempt = self._attempt
        attempt.check_deadline()  # The supervisor cannot notice it while the handler blocks the event loop.
        if attempt.over:
            await attempt.unwind()
        _refuse_nesting(name)
        if (fence := current_fence.get()) is not attempt.fence and fence is not None:
            # This may be inside a transaction, which fails at its first await. It has to fail before the step writes
            # anything, because its rollback would undo a park, and with it the job that wakes the run.
            await either.cancel_shielded_checkpoint()
            fence.check()
            attempt.fence.check()

    def register(self, name: str, undo: Undo) -> None:
        """Store that the handler has a compensation. Only a `Collector` needs the function."""
        attempt = self._attempt
        attempt.fence.check()
        _refuse_nesting(name)
        is_new = check_step_name(name) not in self._not_yet_replayed
        record = self._record_for(name, "compensation")
        if is_new and not attempt.frozen:
            self._steps.save(self._run, record)
            attempt.owner.note_compensation(attempt.run)
        self._registered(record, undo, is_new)

    def _registered(self, record: StepRecord, undo: Undo, is_new: bool) -> None:
        pass

    async def patched(self, patch: str) -> bool:
        """Whether the run first came to this place with the patch in its code. The first answer is stored."""
        await self.check_may_go_on(patch)
        name = f"patched:{check_step_name(patch)}"
        is_known = name in self._patches or name in self._not_yet_replayed
        applies = is_known or not await self._has_passed_here()
        if name not in self._patches:  # Another branch may have asked meanwhile.
            record = self._record_for(name, "patch")
            if record.result is None:
                record.complete(next(self._sequence), self._now(), json.dumps(applies))
                if not self._attempt.frozen:
                    self._steps.save(self._run, record)
            self._patches[name] = json.loads(record.result or "")
        return self._patches[name]

    async def _has_passed_here(self) -> bool:
        """It has if an earlier attempt reached a step after this branch's last, and no other branch now comes to it."""
        attempt, since = self._attempt, last.sequence if (last := _last_reached.get()) else 0
        for later in [each for each in self._not_yet_replayed.values() if each.position > since]:
            if later.kind != "patch" and later.name in self._not_yet_replayed:
                if not attempt.branches.alone:
                    await self._wait_in_order((0, later.position))
                if later.name in self._not_yet_replayed:
                    return True
        return False

    def _record_for(self, name: str, kind: StepKind) -> StepRecord:
        if name in self._reached:
            raise DuplicateTaskStepError(
                f"the step name {name!r} is used twice in one run. In a loop, add the index: f'{name}:{{i}}'."
            )
        record = self._not_yet_replayed.get(name)
        if record is None:
            if kind != "sleep" and self._attempt.steps >= MAX_STEPS:
                raise InvalidInputError(
                    f"a run can have at most {MAX_STEPS:,} steps. Batch them, or use step.continue_as_new()."
                )
            record = StepRecord(name, kind, next(self._sequence), self._now())
            self._attempt.steps += 1
        elif record.kind != kind:
            raise TaskReplayDivergedError(
                f"the step {name!r} was of the kind {record.kind!r} and is now {kind!r}. "
                "Keep the old code for runs in flight, and register the new under a new name, such as '...@v2'."
            )
        else:
            del self._not_yet_replayed[name]
        self._reached.add(name)
        return record

    async def wait_for_earlier_steps(self, record: StepRecord, event_type: EventType | None) -> None:
        """Let the steps of other branches go first, if they ended first."""
        if not self._attempt.branches.alone:
            event = self.event_for(record, event_type) if event_type and record.finished_at is None else None
            await self._wait_in_order(replay_key(record, event, self._now()))

    async def _wait_in_order(self, key: ReplayKey) -> None:
        if not self._attempt.over:
            await self._attempt.branches.wait_in_order(key)
        if self._attempt.over:
            await self._attempt.unwind()

    # Events

    def event_for(self, record: StepRecord, event_type: EventType) -> PendingEvent | None:
        """The oldest pending event of a type, if it was sent before the step's timeout."""
        return self._events.first(self._run, event_type, record.until)

    def consume(self, event: PendingEvent) -> None:
        self._events.consume(event)

    # Recording

    def claim(self, record: StepRecord) -> None:
        """Store that a step's callback is about to be called."""
        first = _is_first_try(record)
        if not first:
            record.note_start(self._now())
        record.claim(next(self._sequence))
        (self._steps.save_first_claim if first else self._steps.save)(self._run, record)

    def wait(self, record: StepRecord, until: int | None) -> None:
        """Store that a step waits: for its time, its event or its next try."""
        record.wait(next(self._sequence), until)
        self._steps.save(self._run, record)

    def request(self, record: StepRecord, target: str, until: int | None) -> None:
        """Store that a step has sent its request, and waits for the reply."""
        first = _is_first_try(record)
        record.note_request(target)
        record.wait(next(self._sequence), until)
        (self._steps.save_first_request if first and until is None else self._steps.save)(self._run, record)

    def begin_wait(self, record: StepRecord, until: int | None) -> bool:
        """Like `wait`, but `until` counts only the first time that the step is reached. Say whether this is it."""
        first = record.state is StepState.NEW
        if record.state is not StepState.WAITING:
            self.wait(record, until if first else record.until)
        return first

    def complete(self, record: StepRecord, result: str) -> None:
        record.complete(next(self._sequence), self._now(), result)
        self._steps.save_completion(self._run, record)
        self._attempt.owner.step_finished(self._attempt.run)

    def fail(self, record: StepRecord, error: ErrorInfo, *, counts: bool = False) -> None:
        """Store that a step has failed for good. If `counts`, this is one more failure of its callback."""
        record.note_error(error._to_json(), counts=counts)
        record.fail(next(self._sequence), self._now())
        self._steps.save(self._run, record)
        self._attempt.owner.step_finished(self._attempt.run)

    def abandon(self, record: StepRecord, raised: BaseException) -> None:
        """If `raised` is a cancellation by the handler's own scope, store it, so that a replay ends the step alike."""
        if contains(raised, either.CANCELLED) and not (self._attempt.over or self._attempt.frozen):
            record.abandon(next(self._sequence), expired_timeout())
            self._steps.save(self._run, record)
            if record.target is not None:
                withdraw_request(self._attempt.services._host.outbox, self._attempt.run, record.name)


def _is_first_try(record: StepRecord) -> bool:
    """Whether a step is about to be tried for the first time, and so can be saved by one of the short statements."""
    return record.state is StepState.NEW and not record.attempts and record.kind != "compensation"


def _refuse_nesting(name: str) -> None:
    if (outer := running_step.get()) is not None:
        raise NonRetryableError(f"step {name!r} is inside the callback of step {outer.name!r}. Steps cannot nest.")


def result_of(record: StepRecord, cause: Exception | None = None) -> str:
    """A finished step's result. A failed step's error is raised from its record, so it is the same on a replay."""
    if record.result is None:
        error = ErrorInfo._from_json(record.error or "")
        raise _STEP_ERRORS.get(error.name, StepFailedError)(record.name, error) from cause
    return record.result
