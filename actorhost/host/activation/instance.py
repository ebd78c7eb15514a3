"""The host's side of one instance of a user's class."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

import attrs
import trio

from actorhost.core import calling
from actorhost.core.clock import Timers
from actorhost.core.errors import ObjectResetError, UsageError
from actorhost.core.events import Reporter
from actorhost.core.failures import as_object_error
from actorhost.core.fence import Fence, check_fence, current_fence
from actorhost.core.ids import ObjectId
from actorhost.core.world import World
from actorhost.host.activation import stalls
from actorhost.host.activation.admission import Admission
from actorhost.host.activation.in_flight import InFlight
from actorhost.host.activation.invocation import Invocation
from actorhost.host.activation.runner import Runner
from actorhost.host.activation.stalls import StallWatch
from actorhost.host.activation.tasks import TaskGroup
from actorhost.host.api.context import Context
from actorhost.host.api.ending import Ending
from actorhost.host.api.extension import Endpoints, WakeSlot
from actorhost.host.calling.caller import current_caller
from actorhost.host.calling.client import Client
from actorhost.host.calling.message import Pending
from actorhost.host.messaging.deletion import put_back
from actorhost.host.messaging.inbox import Inbox
from actorhost.host.messaging.outbox import Outbox
from actorhost.host.messaging.protocol import Outcome
from actorhost.host.messaging.table import PART as OUTBOX
from actorhost.host.messaging.table import Row
from actorhost.host.messaging.tombstone import DELETED, is_deleted, is_tombstone
from actorhost.host.metrics.instruments import Level
from actorhost.host.metrics.node_meter import NodeMeter
from actorhost.host.metrics.object_meter import ObjectMeter
from actorhost.host.sockets import Rooms
from actorhost.host.wakes.alarm import Alarm
from actorhost.host.wakes.checkout import Checkout
from actorhost.host.wakes.timer import WakeTimer
from actorhost.storage.contents import Contents, has_contents, nothing
from actorhost.storage.gate import Output
from actorhost.storage.storage import Storage
from actorhost.storage.transactions import Transactions
from actorhost.store.api import Opened

T = TypeVar("T")

MAX_ROUNDS_PER_TURN = 3
"""For how many rounds of the event loop a turn's commit may be put off."""


class InstanceOwner(Protocol):
    def started(self) -> None: ...

    def became_busy(self) -> None: ...

    def became_idle(self) -> None: ...

    def end(self, ending: Ending, error: Exception) -> None: ...

    def delete(self) -> None: ...


class Instance:
    """Builds the user's object on a file that is open, runs its events, and is all that its code can reach.

    It is the `ObjectHost` behind `ctx` and the extensions, the `Caller` behind the object's stubs, and the `Callee` of
    its invocations. Its code runs under a fence, which `stop` revokes. After that, whatever the code still does can
    neither write nor send.
    """

    __slots__ = (
        "__weakref__", "_alarm", "_checkout", "_client", "_env", "_fence", "_has_other_code", "_host_context", "_inbox",
        "_joined_turn", "_keeps_turn", "_outbox", "_owner", "_probe", "_reporter", "_rooms", "_rounds_taken",
        "_rounds_wanted", "_stalls", "_timers", "_when_draining", "admission", "chance", "draining", "endpoints",
        "file", "follows_storage_fault", "id", "in_flight", "incarnation", "is_tombstone", "left_cleanly", "meter",
        "now", "object", "probing", "random", "reading", "stopped", "tasks", "tracer", "transactions", "wakes",
        "witness",
    )  # fmt: skip

    def __init__(
        self,
        id: ObjectId,
        opened: Opened,
        checkout: Checkout,
        in_flight: InFlight[Invocation],
        nursery: trio.Nursery,
        owner: InstanceOwner,
        *,
        client: Client,
        rooms: Rooms,
        timers: Timers,
        reporter: Reporter,
        meter: NodeMeter | None,
        stall_watch: StallWatch,
        runner: Runner,
        world: World,
        context: contextvars.Context,
        env: object,
        has_other_code: Callable[[str], bool],
        incarnation: int,
    ) -> None:
        self.id = id
        self.object: Any = None
        self.file = opened.file
        self.transactions = Transactions(self.file)
        self.endpoints = Endpoints()
        self.reading: dict[Pending, None] = {}
        self.follows_storage_fault = opened.follows_storage_fault
        self.draining = self.stopped = self.left_cleanly = self.is_tombstone = False
        self.now = world.clock.now
        self.random = world.random
        self.chance: Callable[[str], float] = world.chance
        self.tracer = client.tracer
        self.meter = None if meter is None else ObjectMeter(meter, self)
        self.probing = world.probe is not None
        self.witness = world.witness

        self.in_flight = in_flight
        self._owner = owner
        self._checkout = checkout
        self._client = client
        self._rooms = rooms
        self._timers = timers
        self._reporter = reporter
        self._stalls = stall_watch
        self._probe = world.probe
        self._env = env
        self._has_other_code = has_other_code
        self.incarnation = incarnation
        self._alarm: Alarm | None = None
        self._outbox: Outbox | None = None
        self._inbox: Inbox | None = None
        self._rounds_wanted = self._rounds_taken = 0
        self._joined_turn, self._keeps_turn = -1, False
        self._when_draining: list[Callable[[], None]] = []

        self._fence = Fence(None)
        self._host_context, own_context = context, context.copy()
        own_context.run(current_caller.set, self)
        own_context.run(current_fence.set, self._fence)
        self.tasks = TaskGroup(nursery, own_context, self, stall_watch, runner)
        self.admission = Admission(self.tasks, self.file.backing, world.stopwatch)
        self.wakes = WakeTimer(self.file, checkout, self, timers, self.now, incarnation)

    # Starting and stopping

    async def start(self) -> None:
        """Construct the object, and run its start hooks. Then its events may begin."""
        cls: Any = self._client.methods[self.id.namespace].cls
        try:
            self._resume_sending()
            self._alarm = Alarm(self, self.wakes.slot("alarm"), cls, lambda: self.object)
            storage = Storage(self.file, self.transactions, self._alarm, self._wipe)
            self.object = made = cls(Context(self, storage, self._client, self._rooms), self._env)
            self.file.check()  # The constructor may have destroyed the object.
            await self.wakes.start_sources()
            await calling.call(made.on_start)
        except BaseException as error:
            self.end(Ending.ABORTED, as_object_error(error))
        if self.stopped:
            self._forget_object()
            return
        self._owner.started()
        self.emit("object:started", {})
        if self.meter is not None:
            self.meter.started()
        if not self.draining:
            self.wakes.run()
        self.admission.resume()
        self.let_sleep()

    def answer_without_object(self) -> None:
        """For an object that does not exist: answer the calls that are waiting, unless any of them needs it."""
        calls = list(self.in_flight.calls)
        if is_deleted(self.file.metadata):
            self._resume_sending()
        if all(call.prepare_answer_without_object() for call in calls):
            self.admission.queue.clear()
            for call in calls:
                self.in_flight.call_finished(call)
                self.file.when_durable(call.release)
                self.let_sleep()

    async def start_without_object(self) -> None:
        """For a tombstone: only its outbox runs, and no event ever begins."""
        self.contained(self._resume_sending)
        if not self.stopped:
            self._owner.started()
            if self.meter is not None:
                self.meter.started()
            if not self.draining:
                self.wakes.run()
            self.let_sleep()

    def drain(self) -> None:
        self.draining = True
        self.wakes.pause()
        for callback in self._when_draining:
            self.contained(callback)

    def when_draining(self, callback: Callable[[], None]) -> None:
        self._when_draining.append(callback)

    def stop(self, ending: Ending, refusal: Exception) -> None:
        """Make the last writes, and cut the object's code off. Its tasks are cancelled, and not waited for."""
        self.stopped, self.left_cleanly, self.tasks.cancelled = True, ending.clean, True
        # The last writes are the host's, whoever's code has led here.
        self._host_context.copy().run(self._seal_file, ending, refusal)
        self._fence.revoke(functools.partial(ObjectResetError, f"this instance of {self.id!r} is dead: {refusal}"))
        self._forget_object()
        self.admission.queue.clear()
        for stream in list(self.reading):
            stream.cancel()
        self.tasks.cancel()

    def _seal_file(self, ending: Ending, refusal: Exception) -> None:
        if not (ending.clean or self._keeps_turn):
            self.contained(functools.partial(self.file.roll_back, refusal))
        self.wakes.stop(ending)
        if self.meter is not None:
            self.meter.stop()
        self.file.revoke(refusal)

    def _forget_object(self) -> None:
        """Whoever still holds this, or the `ctx`, must not keep the user's object in memory."""
        self.object, self._alarm, self.endpoints, self._when_draining = None, None, Endpoints(), []

    def end(self, ending: Ending, error: Exception) -> None:
        self._owner.end(ending, error)

    def delete(self) -> None:
        self._keeps_turn = self._joined_turn == self.file.turn  # Otherwise whoever started the work would ask again.
        self._owner.delete()

    # Events

    def admit(self, invocation: Invocation, inline: bool) -> None:
        """Put a call in line. One that may run `inline` does so now if it can, in its caller's task."""
        invocation.callee = self
        if not (inline and self.admission.is_clear()):
            self.tasks.keep_awake()
            self.admission.enqueue(invocation)
            return
        stopwatch, tasks = self._stalls.stopwatch, self.tasks
        began = stopwatch()
        tasks.run_instant(invocation.run)
        if stopwatch() - began > stalls.BLOCKED_SECONDS:
            self._stalls.report(self.id, stopwatch() - began)
        if not (tasks.busy or tasks.cancelled):
            self._owner.became_idle()

    def post(self, work: Callable[[], Awaitable[object]], *, gated: bool = True, instant: bool = False) -> None:
        self.tasks.keep_awake()
        event = _DueWork(functools.partial(self._run_due_work, work), instant)
        if gated:
            self.file.gate.hold(lambda dropped: self.let_sleep() if dropped else self.admission.enqueue(event))
        else:
            self.admission.enqueue(event)
            self.expect_more_writes()

    async def _run_due_work(self, work: Callable[[], Awaitable[object]]) -> None:
        if not self.draining:  # Otherwise it stays due, for the next host.
            self.job_began()
            try:
                await work()
            finally:
                self.job_ended()

    def job_began(self) -> None:
        self.in_flight.jobs += 1

    def job_ended(self) -> None:
        self.in_flight.job_finished()

    def watching(self) -> contextlib.AbstractContextManager[None]:
        return self.in_flight.watching()

    def holding_events(self) -> contextlib.AbstractContextManager[None]:
        return self.admission.paused()

    @property
    def takes_events(self) -> bool:
        return not (self.stopped or self.draining or self.admission.is_paused)

    # Durable messages. Most objects have none, so each half is made when it is first needed.

    @property
    def outbox(self) -> Outbox:
        if self._outbox is None:
            self._outbox = Outbox(self, self.wakes.slot(OUTBOX), self._client)
            if self.meter is not None:
                self.meter.watch(Level.MESSAGES, self._outbox.table.count_by_progress)
        return self._outbox

    @property
    def inbox(self) -> Inbox:
        if self._inbox is None:
            self._inbox = Inbox(self.file, self.transactions)
        return self._inbox

    @property
    def on_outcome(self) -> Callable[[Row, Outcome], None] | None:
        return self.endpoints.on_outcome

    def _resume_sending(self) -> None:
        if is_deleted(self.file.metadata) and not is_tombstone(self.file):
            self.file.set_metadata(DELETED, None)
        if f"schema:{OUTBOX}" in self.file.metadata:
            self.outbox.resume()

    def _wipe(self) -> None:
        """What has been sent is still delivered, and what has been received is still not run again."""
        rows, receipts = self.outbox.table.all(), self.inbox.set_aside()
        had_contents = has_contents(self.file.metadata)
        self.file.wipe()
        if had_contents:
            self.change_catalog(nothing())
        self.inbox.put_back(receipts)
        put_back(self.outbox.table, rows, self.now())
        self.wakes.wiped()

    def change_catalog(self, contents: Contents) -> None:
        self.transactions.unless_undone(lambda: self._checkout.change_catalog(self.file, contents))

    def expect_more_writes(self) -> None:
        self._rounds_wanted = min(self._rounds_wanted + 1, MAX_ROUNDS_PER_TURN)

    def join_turn(self) -> None:
        self._joined_turn = self.file.turn
        self.expect_more_writes()

    def may_commit(self) -> bool:
        is_put_off = self._rounds_taken < self._rounds_wanted
        may = not is_put_off and self.wakes.may_commit()  # That may post work, whose writes are to join this turn.
        if self._rounds_taken < self._rounds_wanted:
            self._rounds_taken += is_put_off
            self.file.ask_for_commit()
            return False
        self._rounds_wanted = self._rounds_taken = 0
        if may and self.meter is not None:
            self.meter.turn_is_ending()
        return may

    # Output

    def check(self) -> None:
        self.file.check()
        check_fence()

    def send(self, output: Output) -> None:
        self._fence.check()
        check_fence()
        self.file.when_durable(output)

    @property
    def listening(self) -> bool:
        return self._reporter.listening

    def wants(self, type: str) -> bool:
        return self._reporter.wants(type)

    def emit(
        self, type: str, payload: Mapping[str, object], error: BaseException | None = None, source: str = "host"
    ) -> None:
        reporter = self._reporter
        if self.stopped or (error is None and not reporter.wants(type)):
            return
        event = reporter.event(type, self.id, payload, error, source)

        def release(dropped: Exception | None) -> None:
            if dropped is None:
                reporter.deliver(event)
            elif error is not None:
                reporter.log(event)

        self.file.gate.hold(release)

    def report(self, type: str, payload: Mapping[str, object], error: BaseException) -> None:
        self._reporter.report(type, self.id, payload, error)

    def probe(self, point: str) -> None:
        if self._probe is not None and not self.stopped:
            self._probe(point, self.id)

    # Tasks

    def spawn(self, fn: Callable[..., Awaitable[object]], *args: object) -> None:
        self.tasks.spawn(fn, *args)

    def call_soon(self, fn: Callable[[], None]) -> None:
        self.tasks.call_soon(fn)

    def keep_awake(self) -> None:
        self.tasks.keep_awake()

    def let_sleep(self) -> None:
        self.tasks.let_sleep()

    def became_busy(self) -> None:
        self._owner.became_busy()

    def became_idle(self) -> None:
        self.wakes.became_idle()
        self._owner.became_idle()

    def task_failed(self, error: BaseException) -> None:
        self.contained(functools.partial(self.emit, "background:failed", {}, error))

    def killed_mid_turn(self) -> None:
        self.end(Ending.KILLED, ObjectResetError(f"{self.id!r} was interrupted"))

    def got_ctrl_c(self) -> None:
        self.killed_mid_turn()
        self._reporter.interrupt()

    def contained(self, work: Callable[[], T]) -> T | None:
        """Do some of the host's work for this object. If that raises, as over a damaged row, only this object fails.

        The host's own tasks serve every object, and an exception that left one of them would end the program.
        """
        try:
            return work()
        except Exception as error:
            if not self.file.revoked:  # Otherwise this is only the refusal of an instance that has ended.
                self.file.fail_for(error, "the host could not act on what it has stored")
            return None

    # Time

    def set_timer(self, callback: Callable[[], None], when: int | None) -> None:
        # `int` refuses a damaged time here, before it is compared with those of other objects.
        self._timers.set(_Timer(self.contained, callback), when and int(when))

    @contextlib.contextmanager
    def time_limit(self, seconds: float, what: str) -> Iterator[None]:
        deadline = trio.current_time() + seconds
        scope = trio.CancelScope()

        async def watch() -> None:
            with scope:
                await trio.sleep_until(deadline)
                if not scope.cancel_called:
                    self.end(Ending.ABORTED, ObjectResetError(f"{self.id!r} was reset: {what} took over {seconds} s"))

        self.spawn(watch)
        try:
            yield
        finally:
            scope.cancel()

    def take_alarm(self, name: str, shown: Callable[[], int | None]) -> WakeSlot:
        if self.object is not None or self._alarm is None:
            raise UsageError("install it in the object's __init__, so that it is there each time the object wakes")
        self._alarm.hand_over(shown)
        return self.wakes.slot(name)

    def progressed(self) -> None:
        self.wakes.progressed()

    def other_code_is_running(self) -> bool:
        return self._has_other_code(self.id.namespace)

    def once_per_host(self, asker: str) -> bool:
        first: bool = self.file.metadata.get(f"asked:{asker}") != self.incarnation
        self.file.set_metadata(f"asked:{asker}", self.incarnation)
        return first


@attrs.frozen
class _DueWork:
    run: Callable[[], Awaitable[object]]
    instant: bool


@attrs.frozen
class _Timer:
    """Equal for equal callbacks, so that setting a timer again moves it."""

    contained: Callable[[Callable[[], None]], object]
    callback: Callable[[], None]

    def __call__(self) -> None:
        self.contained(self.callback)
