"""One stay of an object in memory: it opens the file, runs events in order, and ends."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import trio

from actorhost.core import calling
from actorhost.core.errors import ActorHostError, ObjectResetError, OverloadedError, contain, holds
from actorhost.core.fence import Fence, check_fence, current_fence
from actorhost.core.trio_internals import running_task
from actorhost.host.admission import Admission, Work
from actorhost.host.alarm import Alarm
from actorhost.host.calls import Call, StreamCall
from actorhost.host.context import Context
from actorhost.host.copying import Copier
from actorhost.host.current import current_activation
from actorhost.host.disposal import Disposal
from actorhost.host.ending import Ending
from actorhost.host.ids import ObjectId, name_from_column, name_to_column
from actorhost.host.object import DurableObject
from actorhost.host.port import Port
from actorhost.host.sockets import LAST_HOOKS, RESET
from actorhost.host.waker import Waker
from actorhost.storage.file import reset_error
from actorhost.storage.gate import Output
from actorhost.storage.object_file import ObjectFile
from actorhost.storage.storage import Storage
from actorhost.storage.transactions import Transactions

if TYPE_CHECKING:
    from actorhost.host.runtime import Runtime

T = TypeVar("T")

MAX_WAITING_CALLS = 20_000
START_SECONDS = 30
DRAIN_SECONDS = 5
SHRUNK_AT_SHUTDOWN_BYTES = 64 << 20
"""A shutdown does not wait for more data than this to be copied, only to give free space back."""


class Activation:
    # These exist once the file is open, and so before any of the object's code runs.
    file: ObjectFile
    transactions: Transactions
    alarm: Alarm

    def __init__(self, runtime: Runtime, id: ObjectId, predecessor: Activation | None) -> None:
        self.runtime = runtime
        self.id = id
        self.instance: DurableObject[Any] | None = None
        self.waker = Waker(self)
        self.calls: dict[Call, None] = {}
        """Those that are waiting or running, in the order made."""
        self.reading: dict[StreamCall, None] = {}
        """The generators of other objects that this one has begun to read."""
        self.reserved: dict[object, str] = {}
        """Methods that stubs may not reach, and why."""
        self.request_handlers: list[Callable[[Any], Awaitable[Any]]] = []
        self.commands: dict[str, Callable[..., object]] = {}
        self.depth = 0
        self.probing = runtime.world.probe is not None
        self.started = self.called = False
        self.ended: Ending | None = None
        self.closed = trio.Event()
        self.admission = Admission(self)
        self.disposal = Disposal()

        self._opened = False
        self._busy = 1
        self._start_limit = trio.CancelScope()
        self._leaving = trio.Event()
        self._drained: trio.Event | None = None
        self._postponed: list[Call] = []
        self._fence = Fence(None)
        self._context = runtime.context.copy()
        self._context.run(current_activation.set, self)
        self._context.run(current_fence.set, self._fence)
        self._nursery: trio.Nursery | None = None
        # A system task, so that code which shields itself holds up neither the host nor a successor.
        self.task = trio.lowlevel.spawn_system_task(self._live, predecessor, name=f"actorhost {id!r}")

    # Events

    def submit(self, call: Call, *, inline: bool) -> None:
        self.called, admission = True, self.admission
        if len(admission.queue) + len(self._postponed) >= MAX_WAITING_CALLS and call.method.name not in LAST_HOOKS:
            call.release(OverloadedError(f"{self.id!r} has {MAX_WAITING_CALLS:,} calls waiting. Make fewer at once."))
        elif self._leaving.is_set() and not call.depth:
            # Calls from objects still get in, because the calls that we wait for may depend on them.
            self._postponed.append(call)
        elif inline and not (admission.holds or admission.queue or self.file.lent):
            self.calls[call] = None
            self._run_inline(call)
        else:
            self.calls[call] = None
            if call.depth > self.depth and not self.started:
                self.depth = call.depth
                self.runtime.residency.promote(self)
            self.keep_awake()
            admission.enqueue(call)

    def post(self, work: Work) -> None:
        """Run `work` as an event, once all writes so far are durable."""
        self.keep_awake()
        self.file.gate.hold(lambda reason: self.let_sleep() if reason else self.admission.enqueue(work))

    def send(self, output: Output) -> None:
        """The one way out for an object's code: refuse it if it is dead, and hold `output` behind its writes."""
        self._fence.check()
        check_fence()
        self.file.gate.hold(output)

    def answered(self, call: Call) -> bool:
        """Note that a call is over, and say whether its answer still counts."""
        if self.ended:
            return False
        del self.calls[call]
        if self._drained is not None and not self.calls:
            self._note_drained()
        return True

    def _run_inline(self, call: Call) -> None:
        """A method that cannot suspend needs no task."""
        began = time.perf_counter()
        self.run_instant(call)
        self.runtime.stalls.note(self.id, time.perf_counter() - began)
        if not self._busy:
            self.runtime.residency.became_idle(self)

    def run_instant(self, call: Call) -> None:
        try:
            self._context.copy().run(next, call.run(self).__await__(), None)
        except BaseException:
            self.end(Ending.KILLED, ObjectResetError(f"{self.id!r} was interrupted"))
            raise

    # Tasks

    def spawn(self, fn: Callable[..., Awaitable[object]], *args: object) -> None:
        """Run some of the object's code. It keeps the object awake, and whatever it raises goes no further."""
        if self._nursery is not None and not self.ended:
            self.keep_awake()
            self.runtime.stalls.task_began()
            start_soon: Callable[..., None] = self._nursery.start_soon
            self._context.run(start_soon, self._guard, fn, args, name="actorhost object")

    @trio.lowlevel.enable_ki_protection
    async def _guard(self, fn: Callable[..., Awaitable[object]], args: tuple[object, ...]) -> None:
        try:
            if not self.ended:
                await _open_to_ctrl_c(fn, args)
        except BaseException as error:
            if holds(error, KeyboardInterrupt):
                self.end(Ending.KILLED, ObjectResetError(f"{self.id!r} was interrupted"))
                self.runtime.interrupt()
            else:
                self.contained(functools.partial(self.emit, "background:failed", {}, error))
        finally:
            self.runtime.stalls.task_ended()
            self.let_sleep()

    def contained(self, work: Callable[[], T]) -> T | None:
        """Do some of the host's work for this object. If that raises, as over a damaged row, only this object fails.

        The host's own tasks serve every object, and an exception that left one of them would end the program.
        """
        try:
            return work()
        except Exception as error:
            if not self.file.revoked:  # Otherwise this is only the refusal of an activation that has ended.
                self.file.fail_for(error, "the host could not act on what it has stored")
            return None

    @property
    def busy(self) -> bool:
        return self._busy > 0

    def keep_awake(self) -> None:
        self._busy += 1
        if self._busy == 1:
            self.runtime.residency.became_busy(self)

    def let_sleep(self) -> None:
        self._busy -= 1
        if not self._busy and not self.ended:
            self.waker.became_idle()
            self.runtime.residency.became_idle(self)

    @contextlib.contextmanager
    def time_limit(self, seconds: float, what: str) -> Iterator[None]:
        """Reset the object if a block takes too long, even one that shields itself."""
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

    def emit(
        self, type: str, payload: Mapping[str, object], error: BaseException | None = None, source: str = "host"
    ) -> None:
        """Report something once the writes that made it true are durable. A failure is logged in any case."""
        reporter = self.runtime.reporter
        if self.ended or (error is None and not reporter.listening):
            return
        event = self.runtime.event(type, self.id, payload, error, source)

        def release(dropped: Exception | None) -> None:
            if dropped is None:
                reporter.deliver(event)
            elif error is not None:
                reporter.log(event)

        self.file.gate.hold(release)

    # As the file's owner

    def may_commit(self) -> bool:
        return self.waker.may_commit()

    def file_failed(self, error: Exception) -> None:
        self.end(Ending.FILE_FAILED, error)

    def probe(self, point: str) -> None:
        if self.runtime.world.probe is not None and not self.ended:
            self.runtime.world.probe(point, self.id)

    # Beginning

    async def _live(self, predecessor: Activation | None) -> None:
        async with trio.open_nursery() as self._nursery:
            with self.runtime.shield():
                if predecessor is not None:
                    await predecessor.closed.wait()
                    del predecessor
                try:
                    await self._begin()
                except ActorHostError as error:
                    self.end(Ending.FILE_FAILED, error)
                except Exception as error:
                    self.end(Ending.FILE_FAILED, reset_error(f"it could not be opened: {error!r}", error))
                with self._start_limit:
                    await self._leaving.wait()
                if self._start_limit.cancelled_caught:
                    reason = f"{self.id!r} was reset: on_start() took over {START_SECONDS} s"
                    self.end(Ending.ABORTED, ObjectResetError(reason))
                with trio.move_on_after(DRAIN_SECONDS):
                    await self.drain()
                self.end(Ending.EVICTED, ObjectResetError(f"{self.id!r} was evicted before the call had finished"))
                await self._close()

    async def _begin(self) -> None:
        runtime = self.runtime
        await runtime.residency.admit(self)
        if self.ended:
            return
        entry = await runtime.store.entry(self.id)
        while not (self._opened or self.ended):
            if file := await runtime.store.open(self.id, self, create=bool(self.calls)):
                self.file, self._opened = file, True
            elif not self.calls:
                self.waker.found_no_file()
                self.hibernate()
        if self.ended:
            return
        if "name" not in self.file.facts:
            self.file.set_fact("name", name_to_column(self.id.name))
        elif self.id.name is None:
            self.id = attrs.evolve(self.id, name=name_from_column(self.file.facts["name"]))
        if await self.waker.begin(entry) or self.calls:
            self.spawn(self._start)
        else:
            self.hibernate()

    async def _start(self) -> None:
        runtime = self.runtime
        try:
            self.transactions = Transactions(self.file)
            self.alarm = Alarm(Port(self, "alarm"), runtime.classes[self.id.namespace], lambda: self.instance)
            storage = Storage(self.file, self.transactions, self.alarm)
            self.instance = instance = runtime.classes[self.id.namespace](Context(self, storage), runtime.env)
            self._start_limit.deadline = trio.current_time() + START_SECONDS
            self.file.check()  # The constructor may have destroyed the object.
            await self.waker.start_clients()
            await calling.call(instance.on_start)
            self._start_limit.deadline = math.inf
        except BaseException as error:
            self.end(Ending.ABORTED, contain(error))
        if self.ended:
            self._forget_instance()
            return
        self.started = True
        self.emit("object:started", {})
        self.waker.started()
        self.admission.lift_hold()
        self.let_sleep()

    # Ending

    def hibernate(self) -> None:
        self.end(Ending.HIBERNATED, ObjectResetError(f"{self.id!r} has left memory; this instance is over"))

    def evict(self) -> None:
        self._leaving.set()

    async def drain(self) -> None:
        """Wait until no call is waiting or running."""
        while self.calls:
            if self._drained is None:
                self._drained = trio.Event()
            await self._drained.wait()

    def _note_drained(self) -> None:
        drained, self._drained = self._drained, None
        if drained is not None:
            drained.set()

    def delete(self) -> None:
        """End, and remove the object's file before any successor starts.

        If it is one of the object's calls that asks, that call may still answer, so long as it does not await.
        """
        self.disposal.deleting = True
        task = running_task()
        if task and (last := next((call for call in self.calls if call.task is task), None)):
            del self.calls[last]
            self.disposal.last_call = last
        self.end(Ending.KILLED, ObjectResetError(f"{self.id!r} was deleted"))

    def replace(self, file: Path) -> None:
        """End, and make `file` the object's before any successor starts."""
        self.disposal.replacement = file
        self.end(Ending.KILLED, ObjectResetError(f"{self.id!r} was stopped, to be restored from a copy"))

    @trio.lowlevel.enable_ki_protection
    def end(self, ending: Ending, error: Exception) -> None:
        """Fence the object's code, fail its callers with `error`, and cancel it."""
        if self.ended:
            return
        self.ended = ending
        refusal = error if isinstance(error, ActorHostError) else ObjectResetError(f"{self.id!r} failed to start")
        if self._opened:
            # The last writes are the host's, whoever's code has led here.
            self.runtime.context.copy().run(self._seal, ending, refusal)
        self._fence.revoke(functools.partial(ObjectResetError, f"this instance of {self.id!r} is dead: {refusal}"))
        if not ending.clean:
            self.runtime.close_room(self.id, RESET)
        self._forget_instance()
        self.admission.queue.clear()
        calls, self.calls = self.calls, {}
        for call in calls:
            call.release(error if error is refusal else Copier().error(error))
        for stream in list(self.reading):
            stream.cancel()
        if self._nursery is not None:
            self._nursery.cancel_scope.cancel()
        self._leaving.set()
        self._note_drained()
        self.runtime.residency.ended(self)
        self._report_end(ending, error)
        for call in self._postponed:
            self.runtime.submit(call)

    def _forget_instance(self) -> None:
        self.instance = None
        self.request_handlers, self.commands = [], {}
        self.__dict__.pop("alarm", None)  # It knows Lifecycle, and so the instance.

    def _seal(self, ending: Ending, refusal: Exception) -> None:
        if not ending.clean:
            self.contained(functools.partial(self.file.roll_back, refusal))
        self.waker.stop(ending)
        self.file.revoke(refusal)

    def _report_end(self, ending: Ending, error: Exception) -> None:
        if self.disposal.deleting:
            pass  # That is reported once the file is gone.
        elif ending.clean:
            if self.started:
                self.runtime.report(f"object:{ending.value}", self.id)
        else:
            asked_for = ending is Ending.KILLED
            self.runtime.report("object:reset", self.id, {"reason": str(error)}, None if asked_for else error)

    async def _close(self) -> None:
        store = self.runtime.store
        if self._opened:
            self.file.revoke(ObjectResetError(f"{self.id!r} has left memory"))
            shrink_within = SHRUNK_AT_SHUTDOWN_BYTES if self.runtime.closing else math.inf
            await store.close(self.id, self.file, shrink_within=0 if self.disposal.deleting else shrink_within)
        await self.disposal.remove(self)
        self.waker.closed(self.file if self._opened else None)
        await self.disposal.finish(self)
        self.runtime.closed(self)
        self.closed.set()


@trio.lowlevel.disable_ki_protection
async def _open_to_ctrl_c(fn: Callable[..., Awaitable[object]], args: tuple[object, ...]) -> None:
    """An object's code may loop for ever, so Ctrl-C must reach it. The host's bookkeeping around it must finish."""
    await fn(*args)
