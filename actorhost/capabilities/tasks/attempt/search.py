"""A replay that begins no step, and only looks for a run's compensations."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import NoReturn

import trio

from actorhost.capabilities.tasks.attempt.attempt import STALLED, Attempt, Handler
from actorhost.capabilities.tasks.attempt.journal import Journal, Undo
from actorhost.capabilities.tasks.rules.verdicts import Fail, Outcome
from actorhost.capabilities.tasks.snapshots import StepKind
from actorhost.capabilities.tasks.tables.events import Events, EventType
from actorhost.capabilities.tasks.tables.runs import Run
from actorhost.capabilities.tasks.tables.steps import StepRecord, Steps, StepState
from actorhost.core.bridge.either import Task, current_task
from actorhost.core.errors import FencedError
from actorhost.core.reply import Reply
from actorhost.core.trio_internals import ignore_in
from actorhost.lifecycle.capability import Services

FIRST_LOOK_SECONDS = 0.05
PATIENCE_SECONDS = 300
"""How long a search waits for a handler that is awaiting something other than a step."""

_has_replayed: ContextVar[Task | None] = ContextVar("actorhost.has_replayed", default=None)
"""The running task, if it has been given a step's result."""


class _Skipped(BaseException):
    """Unwinds one branch, and no other."""


class Search(Attempt):
    """A frozen attempt, which ends once each branch has come to a step that had not ended.

    Branches that share a limiter may get it in another order than they first did. Then those that stall while they
    hold it keep the others out. So if the replay stands still with more to find, the stalled branches are unwound.
    """

    def __init__(self, services: Services, run: Run) -> None:
        super().__init__(services, _Stopper(self), run)
        self.frozen = True
        self.skipping = False
        self.error: Exception | None = None

    async def replay(self, handler: Handler, journal: SearchJournal) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._watch, journal)
                self.start(handler, int, (ended := Reply()).release, sync_first=False)
                await ended.wait()
                nursery.cancel_scope.cancel()
        finally:
            self.end()

    async def _watch(self, journal: SearchJournal) -> None:
        wait, left = FIRST_LOOK_SECONDS, journal.left_to_find()
        while wait < PATIENCE_SECONDS:
            await trio.sleep(wait)
            if left == (left := journal.left_to_find()):
                if not left:
                    break
                self.skipping, wait = True, 2 * wait
                self.branches.notify_event(b"")
        self.end()

    def end(self) -> None:
        if not self.over:
            self.stop(FencedError(f"run {self.run.run_id!r} is being undone"))

    @property
    def _is_halted(self) -> bool:
        return False

    async def stall(self) -> NoReturn:
        while not self.skipping or not self.branches.is_in_nursery:
            await self.wait(STALLED)
        nursery = trio.lowlevel.current_task().parent_nursery
        assert nursery is not None
        nursery.start_soon(Attempt.stall, self)  # In its place, so that what follows the nursery does not run.
        ignore_in(nursery, _Skipped)
        raise _Skipped


class SearchJournal(Journal):
    """It puts the functions of the compensations in `found`, by their names.

    If it is `strict`, no step is replayed before the compensations that were registered before it ended. That finds
    one whose branch was slow to get there, and would otherwise lose its race sooner than it first did.
    """

    def __init__(
        self,
        search: Search,
        steps: Steps,
        events: Events,
        records: Sequence[StepRecord],
        found: dict[str, Undo],
        *,
        strict: bool,
    ) -> None:
        super().__init__(search, steps, events, records)
        self._search = search
        self._found = found
        self._strict = strict
        self._missing = {each.name: each for each in records if is_due(each) and each.name not in found}

    def left_to_find(self) -> int:
        """Ended steps count, because a compensation may use a variable that is set to the result of one."""
        return len(self._missing) + sum(each.finished_at is not None for each in self._not_yet_replayed.values())

    async def reach(self, name: str, kind: StepKind, event_type: EventType | None = None) -> StepRecord:
        stored = self._not_yet_replayed.get(name) if isinstance(name, str) else None
        if self._strict and stored is not None:
            while any(each.position < stored.sequence for each in self._missing.values()):
                await self._attempt.wait(STALLED)
        record = await super().reach(name, kind, event_type)
        _has_replayed.set(current_task())
        return record

    def _registered(self, record: StepRecord, undo: Undo, is_new: bool) -> None:
        """One that is new counts if it follows a step, which may have ended only after the run was cancelled."""
        if is_new:
            if self._search.skipping or _has_replayed.get() is not current_task():
                return
            self._steps.save(self._run, record)
        self._found.setdefault(record.name, undo)
        if self._missing.pop(record.name, None) and self._strict:
            self._attempt.branches.notify_event(b"")


def is_due(record: StepRecord) -> bool:
    """Whether it is a compensation that has yet to be done."""
    return record.kind == "compensation" and record.state is not StepState.COMPLETED


class _Stopper:
    def __init__(self, search: Search) -> None:
        self._search = search

    def conclude(self, run: Run, outcome: Outcome) -> None:
        self._search.error = outcome.error if isinstance(outcome, Fail) else None
        self._search.end()

    # A frozen attempt finishes no step, and says nothing.

    def step_finished(self, run: Run) -> None:
        pass

    def note_compensation(self, run: Run) -> None:
        pass

    def set_status(self, run: Run, message: str) -> None:
        pass

    def emit(self, type: str, run: Run, exception: Exception | None = None, **fields: object) -> None:
        pass
