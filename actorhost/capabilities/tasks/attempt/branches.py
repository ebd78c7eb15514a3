"""Watches the trio tasks of one attempt: to replay their steps in order, and to see when all of them only wait."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable
from contextvars import ContextVar

import attrs
import trio

from actorhost.capabilities.tasks.rules.runs import joint_park
from actorhost.capabilities.tasks.rules.steps import UNJOURNALED, ReplayKey
from actorhost.capabilities.tasks.rules.verdicts import Park
from actorhost.capabilities.tasks.tables.events import EventType
from actorhost.core.times import SECOND
from actorhost.core.trio_internals import deadline_of, descendants, has_exited, waits_for_children
from actorhost.core.wakeup import Wakeup
from actorhost.host.messaging.protocol import Outcome
from actorhost.lifecycle.capability import Services

_MAX_ROUNDS_UNTIL_IDLE = 100
"""How long a replay waits for the branches to block, so that one that spins cannot hold it up for ever."""

REPLY_SECONDS = 1
"""A run waits in memory at least this long for a reply. Most come sooner even on a busy host, and cost no replay."""

_current: ContextVar[Branches] = ContextVar("actorhost.branches")
_watcher: trio.lowlevel.RunVar[_Watcher | None] = trio.lowlevel.RunVar("actorhost.watcher", default=None)


class _Watcher(trio.abc.Instrument):
    """Tells a `Branches` whenever one of its tasks has run.

    An instrument slows every task in the process, so all attempts share one, which is installed only while needed.
    """

    def __init__(self) -> None:
        self._watched: set[Branches] = set()

    @classmethod
    def watch(cls, branches: Branches, wanted: bool) -> None:
        self = _watcher.get() or cls()
        _watcher.set(self)
        was_installed = bool(self._watched)
        (self._watched.add if wanted else self._watched.discard)(branches)
        if was_installed != bool(self._watched):
            (trio.lowlevel.remove_instrument if was_installed else trio.lowlevel.add_instrument)(self)

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        if (branches := task.context.get(_current)) is not None and branches in self._watched:
            branches.task_ran(task)


@attrs.define(eq=False)
class Wait:
    """A task in a durable wait. It is the task's `custom_sleep_data`, which trio clears when it is rescheduled."""

    park: Park
    take: Callable[[Outcome], None] | None = None
    """If it awaits a reply, what to do with one that is handed over."""
    task: trio.lowlevel.Task = attrs.field(factory=trio.lowlevel.current_task)

    @property
    def awaits_reply(self) -> bool:
        return self.park.reason in ("call", "child")

    def resume(self) -> None:
        if self.task.custom_sleep_data is self:
            trio.lowlevel.reschedule(self.task)


class Branches:
    """The trio tasks of one attempt: the handler's own, and all that run in its nurseries. Each is a *branch*.

    Parking. A branch in a durable wait sleeps in `wait`. The run may park once every branch does that or only waits
    for its children, which the supervisor asks of `ready_to_park`.

    Replay. Trio runs ready tasks in no fixed order, yet a race must have the same winner on every replay. So a branch
    that reaches a step sleeps in `wait_in_order`. In `release_in_order` the supervisor waits until no branch is
    running, resumes the one with the lowest key, and repeats.

    A handler with no open nursery is `alone`, and needs none of this.
    """

    def __init__(self, services: Services, supervisor: Wakeup) -> None:
        self._services = services
        self._supervisor = supervisor
        self._notify_supervisor = supervisor.notify
        self._shortest_park: Callable[[], int] = int
        self._is_watched = False
        self._root: trio.lowlevel.Task | None = None
        self._waits: dict[Wait, None] = {}
        self._waits_by_event: dict[EventType, dict[Wait, None]] = {}
        self._last_request_at = -math.inf
        self.may_park_at = math.inf
        """When to ask `ready_to_park` again, on trio's clock."""
        self._replay_heap: list[tuple[ReplayKey, int, trio.lowlevel.Task]] = []
        self._tiebreakers = itertools.count()
        self._any_task_ran = False
        self._blockers: set[trio.lowlevel.Task] = set()
        """The tasks that last kept the run from parking. The tree of tasks is not walked again while one is left."""

    def begin(self, shortest_park: Callable[[], int]) -> None:
        """Take the current task as the handler's, and so as the root of all branches.

        `shortest_park` gives the microseconds of the shortest wait for which the run is to park.
        """
        self._shortest_park = shortest_park
        self._root = trio.lowlevel.current_task()
        _current.set(self)

    def let_go(self) -> None:
        """The handler has exited. These would form cycles, and leave each attempt to the garbage collector."""
        self._root, self._shortest_park = None, int

    def end(self) -> None:
        """Resume every task that sleeps here, even a shielded one."""
        if self._waits or self._replay_heap:
            for wait in self._waits:
                wait.resume()
            for _, _, task in self._replay_heap:
                trio.lowlevel.reschedule(task)
            self._replay_heap.clear()
            self._waits.clear()
            self._watch()

    @property
    def alone(self) -> bool:
        return trio.lowlevel.current_task() is self._root and not self._root.child_nurseries

    @property
    def is_in_nursery(self) -> bool:
        """Whether the running task is a branch other than the handler's own, and has no branches itself."""
        task = trio.lowlevel.current_task()
        return task is not self._root and not task.child_nurseries

    def task_ran(self, task: trio.lowlevel.Task) -> None:
        self._any_task_ran = True
        if task in self._blockers and (has_exited(task) or self._allows_park(task)):
            self._blockers.remove(task)
        if self._waits and not self._blockers:
            self._notify_supervisor()

    def _watch(self) -> None:
        if (wanted := bool(self._waits or self._replay_heap)) != self._is_watched:
            self._is_watched = wanted
            _Watcher.watch(self, wanted)

    # Durable waits

    async def wait(self, wait: Wait) -> None:
        """Wait in memory, for as long as the run cannot park."""
        if not self._waits:
            self._blockers.clear()
        self._waits[wait] = None
        for type in wait.park.events:
            self._waits_by_event.setdefault(type, {})[wait] = None
        if wait.awaits_reply:
            self._last_request_at = trio.current_time()
        if wait.awaits_reply and self.alone:  # No other task can change anything, so none needs watching.
            self.may_park_at = self._reply_expected_by(self._shortest_park())
            self._supervisor.notify_by(self.may_park_at)
        else:
            self._watch()
        if not self._services._host.draining:
            self._services._host.set_timer(wait.resume, wait.park.until)
        wait.task.custom_sleep_data = wait
        try:
            await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.SUCCEEDED)
        finally:
            self._services._host.set_timer(wait.resume, None)
            self._waits.pop(wait, None)
            for type in wait.park.events:
                del self._waits_by_event[type][wait]
                if not self._waits_by_event[type]:
                    del self._waits_by_event[type]
            self._watch()

    def park_for(self, wait: Wait) -> Park | None:
        """None if one of the handler's own timeouts would end the wait first, since a park would lose that timeout.

        A shutdown loses it anyway, so then the run parks only until the next host can replay it.
        """
        now, until = self._services._host.now(), wait.park.until
        left = deadline_of(wait.task) - trio.current_time()
        if left == float("inf") if until is None else left * SECOND > until - now:
            return wait.park
        return Park("interrupted", now) if self._services._host.draining else None

    def ready_to_park(self) -> Park | None:
        """The run's park, if every branch only waits, and no wait ends or is expected to within the shortest park."""
        self.may_park_at = math.inf
        if not self._waits or self._blockers or self._root is None:
            return None
        soon = self._services._host.now() + (length := self._shortest_park())
        if (until := self._reply_expected_by(length)) > trio.current_time():
            self.may_park_at = until
            return None
        if length and any(wait.park.until is not None and wait.park.until < soon for wait in self._waits):
            return None
        self._blockers = {task for task in descendants(self._root) if not self._allows_park(task)}
        if self._blockers:
            return None
        return joint_park([self.park_for(wait) or wait.park for wait in self._waits])

    def _reply_expected_by(self, shortest_park: int) -> float:
        """Nobody knows when a reply will come, so the latest request is given a while."""
        return self._last_request_at + (shortest_park and max(shortest_park / SECOND, REPLY_SECONDS))

    def reconsider_park(self) -> None:
        """The reasons for not parking may be gone."""
        self._blockers.clear()
        self._notify_supervisor()

    def notify_event(self, event_type: EventType) -> None:
        """Resume the branches that wait in memory for this type of event."""
        for wait in self._waits_by_event.get(event_type, ()):
            wait.resume()

    def hand_over(self, event_type: EventType, reply: Outcome) -> bool:
        """Give a reply to the handler and resume it, if it waits for that and has no branch to race with."""
        wait = None if self._root is None or self._root.child_nurseries else self._root.custom_sleep_data
        if not isinstance(wait, Wait) or wait.take is None or event_type not in wait.park.events:
            return False
        if wait.park.until is not None and wait.park.until < self._services._host.now():
            return False
        wait.take(reply)
        wait.resume()
        return True

    def _allows_park(self, task: trio.lowlevel.Task) -> bool:
        wait = task.custom_sleep_data
        return self.park_for(wait) is not None if isinstance(wait, Wait) else waits_for_children(task)

    # Replay

    @property
    def replaying(self) -> bool:
        return bool(self._replay_heap)

    async def wait_in_order(self, key: ReplayKey) -> None:
        """Wait until the steps that ended earlier have been replayed, and the code after them has run.

        It cannot be cancelled, because a step that gave its result once must give it again.
        """
        if not self._replay_heap:
            self._notify_supervisor()
        heapq.heappush(self._replay_heap, (key, next(self._tiebreakers), trio.lowlevel.current_task()))
        self._watch()
        await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)

    async def release_in_order(self) -> None:
        """Resume the branches in `wait_in_order` one at a time, and those at steps with no outcome all together."""
        while self._replay_heap:
            for _ in range(_MAX_ROUNDS_UNTIL_IDLE):
                self._any_task_ran = False
                # Only the second of two rounds is sure to come after every task that was ready.
                await trio.lowlevel.checkpoint()
                await trio.lowlevel.checkpoint()
                if not self._any_task_ran:
                    break
            while self._replay_heap:
                key, _, task = heapq.heappop(self._replay_heap)
                trio.lowlevel.reschedule(task)
                if key != UNJOURNALED:
                    break
            self._watch()
