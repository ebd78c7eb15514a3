"""An attempt's way through its journal: when each step has its turn, and how it ended."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import trio

from actorhost.capabilities.tasks.attempt import Attempt
from actorhost.capabilities.tasks.branches import NEW_GROUND, Place
from actorhost.capabilities.tasks.callbacks import check_not_nested
from actorhost.capabilities.tasks.errors import EventTimeoutError, StepFailedError, StepInterruptedError
from actorhost.capabilities.tasks.journal import Entry
from actorhost.capabilities.tasks.snapshots import StepKind
from actorhost.capabilities.tasks.timeouts import expire_timeout, expired_timeout
from actorhost.core.checks import check_name
from actorhost.core.errors import ErrorInfo, holds
from actorhost.core.fence import current_fence

if TYPE_CHECKING:
    from actorhost.capabilities.tasks.engine import Engine

_FAILURES = {kind.__name__: kind for kind in (EventTimeoutError, StepInterruptedError)}


class Progress:
    def __init__(self, engine: Engine, attempt: Attempt) -> None:
        self.engine = engine
        self.services = engine.services
        self.attempt = attempt
        self.journal = attempt.journal
        self._on_new_ground = False

    @property
    def caught_up(self) -> bool:
        return self._on_new_ground or not self.journal.unmet

    async def reach(self, name: str, kind: StepKind, event_type: str | None = None) -> Entry:
        """The journal's entry for a step, once it is that step's turn."""
        attempt, journal = self.attempt, self.journal
        if attempt.run.deadline is not None:
            attempt.check_deadline()  # Code that blocks the event loop can pass it unnoticed.
        if attempt.over:
            await attempt.unwind()
        check_not_nested(name)
        if (handled := sys.exception()) is not None and not (
            attempt.reacted_to and attempt.reacted_to[-1][0] is handled
        ):
            attempt.reacted_to.append((handled, name))
        if (fence := current_fence.get()) is not attempt.fence and fence is not None:
            # An open transaction must fail before anything is written: it would take back a park, and so the wake.
            await trio.lowlevel.cancel_shielded_checkpoint()
            fence.check()
            attempt.fence.check()
        entry = journal.meet(check_step_name(name), kind, self.services.now_us())
        if entry.state != "new" or journal.unmet or attempt.branches.replaying or event_type:
            await self.take_turn(entry, event_type)
        if entry.finished_at is None:
            if entry.state == "abandoned" and entry.expired is not None:
                expire_timeout(entry.expired)
            try:
                await trio.lowlevel.checkpoint_if_cancelled()
            except trio.Cancelled as raised:
                if entry.state != "abandoned":
                    self.abandon(entry, raised)
                raise
            self._on_new_ground = True
        return entry

    async def take_turn(self, entry: Entry, event_type: str | None) -> None:
        """Let the steps of other branches go first, if they ended first."""
        attempt = self.attempt
        if not attempt.branches.alone:
            await attempt.branches.take_turn(self._place_in_line(entry, event_type))
            if attempt.over:
                await attempt.unwind()

    def _place_in_line(self, entry: Entry, event_type: str | None) -> Place:
        """Steps replay in the order in which they ended. Then come the waits that have ended since, then the rest."""
        if entry.finished_at is not None or entry.state == "abandoned":
            return 0, entry.moment
        if event_type and (letter := self.engine.inbox.first(self.attempt.run.number, event_type, entry.until)):
            return 1, letter.sent_at, 0, letter.number, entry.position
        if entry.state == "waiting" and entry.until is not None and entry.until <= self.services.now_us():
            return 1, entry.until, 1
        return NEW_GROUND

    def abandon(self, entry: Entry, raised: BaseException) -> None:
        """Journal that one of the handler's own scopes has cancelled a step, so that a replay ends it the same way."""
        if holds(raised, trio.Cancelled) and not self.attempt.over:
            entry.expired = expired_timeout()
            self.journal.save(entry, "abandoned")

    def finish(self, entry: Entry, result: str | None) -> None:
        entry.result, entry.finished_at = result, self.services.now_us()
        self.journal.save(entry, "failed" if result is None else "completed")
        self.engine.step_finished(self.attempt)

    def fail(self, entry: Entry, error: ErrorInfo) -> None:
        entry.error = error.to_json()
        self.finish(entry, None)


def result_of(entry: Entry, cause: Exception | None = None) -> str:
    """A finished step's result. Its error is made from the journal, so that it is the same on a replay."""
    if entry.result is None:
        error = ErrorInfo.from_json(entry.error or "")
        raise _FAILURES.get(error.name, StepFailedError)(entry.name, error) from cause
    return entry.result


def check_step_name(name: str) -> str:
    return check_name(name, "a step's name")
