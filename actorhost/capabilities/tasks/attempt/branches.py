"""Watches the tasks of one attempt: to replay their steps in order, and to see when all of them only wait."""

from __future__ import annotations

import functools
import heapq
import itertools
import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

import attrs
import trio

from actorhost.capabilities.tasks.attempt.current import running_step
from actorhost.capabilities.tasks.attempt.guests import Guests
from actorhost.capabilities.tasks.attempt.supervisor import Supervisor
from actorhost.capabilities.tasks.rules.runs import joint_park
from actorhost.capabilities.tasks.rules.steps import UNJOURNALED, ReplayKey, timed_key
from actorhost.capabilities.tasks.rules.verdicts import Park
from actorhost.capabilities.tasks.tables.events import EventType
from actorhost.core.bridge.either import Task, current_task, resume, suspend
from actorhost.core.bridge.tracking import Group, Timer, TrackedTask, current_handler
from actorhost.core.errors import UsageError
from actorhost.core.times import SECOND
from actorhost.core.trio_internals import deadline_of, descendants, has_exited, waits_for_children
from actorhost.host.messaging.protocol import Outcome
from actorhost.lifecycle.capability import Services

_MAX_ROUNDS_UNTIL_IDLE = 100
"""How long a replay waits for the branches to block, so that one that spins cannot hold it up for ever."""

REPLY_SECONDS = 1
"""A run waits in memory at least this long for a reply. Most come sooner even on a busy host, and cost no replay."""

UNWIND_SECONDS = 1
"""An asyncio task is cancelled by its parent, and must not be twice. If that has not come by then, it is shielded."""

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
        if isinstance(branches := task.context.get(current_handler), Branches) and branches in self._watched:
            branches.task_ran(task)


@attrs.define(eq=False)
class Wait:
    """A task in a durable wait. It is the task's `custom_sleep_data`, which is cleared when it is resumed."""

    park: Park
    take: Callable[[Outcome], None] | None = None
    """If it awaits a reply, what to do with one that is handed over."""
    task: Task = attrs.field(factory=current_task)

    @property
    def awaits_reply(self) -> bool:
        return self.park.reason in ("call", "child")

    def resume(self) -> None:
        if self.task.custom_sleep_data is self:
            resume(self.task)


Held: TypeAlias = Task | Timer | Wait


class Branches:
    """The tasks of one attempt: the handler's own, all that run in its nurseries, and its guests. Each is a *branch*.

    Parking. A branch in a durable wait sleeps in `wait`. The run may park once every branch does that or only waits
    for its children, which the supervisor asks of `ready_to_park`.

    Replay. Trio runs ready tasks in no fixed order, yet a race must have the same winner on every replay. So a branch
    that reaches a step sleeps in `wait_in_order`. In `release_in_order` the supervisor waits until no branch is
    running, resumes the one with the lowest key, and repeats.

    A handler with no open nursery and at most one guest is `alone`, and needs none of this.
    """

    def __init__(self, services: Services, supervisor: Supervisor) -> None:
        self._services = services
        self._supervisor = supervisor
        self._shortest_park: Callable[[], int] = int
        self._interrupt: Callable[[], object] = int
        self._is_watched = self._is_over = False
        self._root: trio.lowlevel.Task | None = None
        self._guests: Guests | None = None
        self._waits: dict[Wait, None] = {}
        self._waits_by_event: dict[EventType, dict[Wait, None]] = {}
        self._ended_while_paused: dict[Wait, None] | None = None
        """None unless the branches are paused."""
        self._last_request_at = -math.inf
        self.may_park_at = math.inf
        """When to ask `ready_to_park` again, on trio's clock."""
        self._replay_heap: list[tuple[ReplayKey, int, Held]] = []
        self._tiebreakers = itertools.count()
        self._any_task_ran = False
        self._blockers: set[Task] = set()
        """The tasks that last kept the run from parking. The tree of tasks is not walked again while one is left."""

    def begin(self, shortest_park: Callable[[], int], interrupt: Callable[[], None]) -> None:
        """Take the current task as the handler's, and so as the root of all branches.

        `shortest_park` gives the microseconds of the shortest wait for which the run is to park.
        """
        self._shortest_park, self._interrupt = shortest_park, interrupt
        self._root = trio.lowlevel.current_task()
        current_handler.set(self)

    def let_go(self) -> None:
        """The handler has exited."""
        if self._guests is not None:
            self._guests.cancel_strays()
        # These would form cycles, and leave each attempt to the garbage collector.
        self._root, self._shortest_park, self._interrupt, self._guests = None, int, int, None

    def interrupt(self) -> None:
        self._interrupt()

    def owner_of_asyncio(self) -> Guests | None:
        if self._root is None or running_step.get() is not None:
            return None
        self._guests = self._guests or Guests(self)
        return self._guests

    @property
    def has_guests(self) -> bool:
        return self._guests is not None

    def guest_reached_step(self) -> TrackedTask:
        task = current_task()
        if self._guests is None or not isinstance(task, TrackedTask) or task not in self._guests.tasks:
            raise UsageError("a step can be awaited only by the tasks of its own handler")
        self._guests.tasks[task] = True
        task.mark()
        return task

    def end(self) -> None:
        """Resume every task that sleeps here, even a shielded one."""
        self._is_over, self._ended_while_paused = True, None
        if self._waits or self._replay_heap:
            for wait in self._waits:
                if isinstance(wait.task, TrackedTask):
                    wait.task.group.loop.call_later(UNWIND_SECONDS, wait.resume)
                else:
                    wait.resume()
            for _, _, held in self._replay_heap:
                _release(held)
            self._replay_heap.clear()
            self._waits.clear()
            self._watch()

    @property
    def alone(self) -> bool:
        return current_task() is self._only_branch

    @property
    def _only_branch(self) -> Task | None:
        """Leaving aside a handler that only waits for it."""
        if (root := self._root) is None or root.child_nurseries:
            return None
        if self._guests is None or not self._guests.tasks:
            return root
        guest = next(iter(self._guests.tasks))
        return guest if len(self._guests.tasks) == 1 and guest.parent is None else None

    @property
    def is_in_nursery(self) -> bool:
        """Whether the running task is a trio task other than the handler's own, and has no branches itself."""
        task = current_task()
        return isinstance(task, trio.lowlevel.Task) and task is not self._root and not task.child_nurseries

    def task_ran(self, task: Task) -> None:
        self._any_task_ran = True
        if task in self._blockers and (_has_ended(task) or self._allows_park(task)):
            self._blockers.remove(task)
        if self._waits and not self._blockers:
            self._supervisor.notify()

    def _watch(self) -> None:
        if (wanted := bool(self._waits or self._replay_heap) and not self.is_paused) != self._is_watched:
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
        on_time = functools.partial(self._end_wait, wait)
        if is_timed := wait.park.until is not None and not self._services._host.draining:
            self._services._host.set_timer(on_time, wait.park.until)
        try:
            await suspend(wait.task, wait, cancellable=True)
        finally:
            if is_timed:
                self._services._host.set_timer(on_time, None)
            self._waits.pop(wait, None)
            for type in wait.park.events:
                del self._waits_by_event[type][wait]
                if not self._waits_by_event[type]:
                    del self._waits_by_event[type]
            self._watch()

    def _end_wait(self, wait: Wait) -> None:
        if self._ended_while_paused is None:
            wait.resume()
        else:
            self._ended_while_paused[wait] = None

    def park_for(self, wait: Wait) -> Park | None:
        """None if one of the handler's own timeouts would end the wait first, since a park would lose that timeout.

        A shutdown loses it anyway, so then the run parks only until the next host can replay it.
        """
        return self._park_unless_after(_deadline_of(wait.task), wait.park)

    def _park_unless_after(self, deadline: float, park: Park) -> Park | None:
        now, left = self._services._host.now(), deadline - trio.current_time()
        if left == math.inf if park.until is None else left * SECOND > park.until - now:
            return park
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
        guests = self._guests
        branches: Iterable[Task] = itertools.chain(descendants(self._root), guests.tasks if guests else ())
        self._blockers = {task for task in branches if not self._allows_park(task)}
        if self._blockers:
            return None
        park = joint_park([self.park_for(wait) or wait.park for wait in self._waits])
        if guests is None:
            return park
        if not self._services._host.draining and (until := guests.signals_expected_by()) > trio.current_time():
            self.may_park_at = until
            return None
        return self._park_unless_after(guests.next_timer, park)

    def _reply_expected_by(self, shortest_park: int) -> float:
        """Nobody knows when a reply will come, so the latest request is given a while."""
        return self._last_request_at + (shortest_park and max(shortest_park / SECOND, REPLY_SECONDS))

    def reconsider_park(self) -> None:
        """The reasons for not parking may be gone."""
        self._blockers.clear()
        self._supervisor.notify()

    def notify_event(self, event_type: EventType) -> None:
        """Resume the branches that wait in memory for this type of event."""
        for wait in self._waits_by_event.get(event_type, ()):
            self._end_wait(wait)

    def hand_over(self, event_type: EventType, reply: Outcome) -> bool:
        """Give a reply to the handler and resume it, if it waits for that and has no branch to race with."""
        wait = None if (branch := self._only_branch) is None else branch.custom_sleep_data
        if not isinstance(wait, Wait) or wait.take is None or event_type not in wait.park.events:
            return False
        if self.is_paused or (wait.park.until is not None and wait.park.until < self._services._host.now()):
            return False
        wait.take(reply)
        wait.resume()
        return True

    def _allows_park(self, task: Task) -> bool:
        if isinstance(wait := task.custom_sleep_data, Wait):
            return self.park_for(wait) is not None
        if isinstance(task, TrackedTask):
            return self._guests is not None and self._guests.only_waits_for_others(task)
        if isinstance(wait, Group):
            return wait.owner is self._guests is not None and any(each.parent is None for each in wait.tasks)
        return waits_for_children(task)

    # Pausing

    @property
    def is_paused(self) -> bool:
        return self._ended_while_paused is not None

    def try_to_pause(self) -> bool:
        """Let no wait end until `unpause`, unless something else could move a branch meanwhile.

        That is any timeout of the handler's own, which also has to start afresh. Among several asyncio tasks, it is
        whatever they share with other code.
        """
        lone = self._only_branch
        if lone is None and self._guests is not None:
            return False
        tasks = [wait.task for wait in self._waits] if lone is None else [lone]
        if any(_deadline_of(task) < math.inf for task in tasks):
            return False
        self._ended_while_paused = self._ended_while_paused or {}
        self._watch()
        return True

    def unpause(self) -> None:
        """End the waits whose time or event has come meanwhile, in the order in which a replay would."""
        ended, self._ended_while_paused = self._ended_while_paused, None
        self._any_task_ran = True
        for wait in ended or ():
            if wait.park.events or wait.park.until is None or self._only_branch is not None:
                wait.resume()  # Among others, it takes its own place in the order.
            else:
                self._hold(timed_key(wait.park.until), wait)
        self._watch()

    # Replay

    @property
    def replaying(self) -> bool:
        return bool(self._replay_heap)

    async def wait_in_order(self, key: ReplayKey) -> None:
        """Wait until the steps that ended earlier have been replayed, and the code after them has run.

        It cannot be cancelled, because a step that gave its result once must give it again.
        """
        self._hold(key, task := current_task())
        await suspend(task, cancellable=False)

    def fire_in_order(self, timer: Timer) -> None:
        """A timeout is stored with the step that it cancels, so it must not fire between a step's end and result."""
        if self._is_over or self._only_branch is not None:
            timer.fire()
        else:
            self._hold(UNJOURNALED, timer)

    def _hold(self, key: ReplayKey, held: Held) -> None:
        if not self._replay_heap:
            self._supervisor.notify()
        heapq.heappush(self._replay_heap, (key, next(self._tiebreakers), held))
        self._watch()

    async def release_in_order(self) -> None:
        """Resume the branches in `wait_in_order` one at a time, and those at steps with no outcome all together.

        An asyncio task may look blocked while what wakes it is on its way, so this also waits before any park.
        """
        while self._replay_heap or (self._guests and self._waits and self._any_task_ran and not self._blockers):
            await self._wait_until_idle()
            while self._replay_heap:
                key, _, held = heapq.heappop(self._replay_heap)
                _release(held)
                if key != UNJOURNALED:
                    break
            self._watch()

    async def _wait_until_idle(self) -> None:
        for _ in range(_MAX_ROUNDS_UNTIL_IDLE):
            self._any_task_ran = False
            if self._guests is not None:
                await self._guests.let_them_run()
            # Only the second of two rounds is sure to come after every task that was ready.
            await trio.lowlevel.checkpoint()
            await trio.lowlevel.checkpoint()
            if not self._any_task_ran:
                break
        self._any_task_ran = False


def _release(held: Held) -> None:
    if isinstance(held, Timer):
        held.fire_soon()
    else:
        held.resume() if isinstance(held, Wait) else resume(held)


def _deadline_of(task: Task) -> float:
    if isinstance(task, TrackedTask):
        return min([deadline_of(task.group.trio_task), *(timer.deadline for timer in task.timers_around())])
    return deadline_of(task)


def _has_ended(task: Task) -> bool:
    return task.has_ended if isinstance(task, TrackedTask) else has_exited(task)
