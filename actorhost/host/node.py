"""The table of activations, which is all that a host has in memory, and so all that a crash takes away."""

from __future__ import annotations

import contextlib
import contextvars
import enum
import functools
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence

import trio

from actorhost.core.clock import Timers
from actorhost.core.errors import (
    ActorHostError,
    HostClosedError,
    InvalidInputError,
    ObjectResetError,
    StorageFaultError,
    UsageError,
)
from actorhost.core.events import Reporter
from actorhost.core.ids import ObjectId
from actorhost.core.reply import Reply
from actorhost.core.world import World
from actorhost.host.activation.activation import Activation
from actorhost.host.activation.delivery import DeliveryInvocation
from actorhost.host.activation.instance import Instance
from actorhost.host.activation.invocation import (
    CommandInvocation,
    Invocation,
    SocketEventInvocation,
    SocketOpenInvocation,
    StreamInvocation,
)
from actorhost.host.activation.json_call import JsonInvocation
from actorhost.host.activation.runner import Runner
from actorhost.host.activation.stalls import StallWatch
from actorhost.host.api.ending import Ending
from actorhost.host.calling.caller import Caller
from actorhost.host.calling.client import Client
from actorhost.host.calling.encoding import decode_arguments
from actorhost.host.calling.exceptions import encode_error
from actorhost.host.calling.finding import answer_search
from actorhost.host.calling.message import Answer, Kind, Message, Pending
from actorhost.host.calling.methods import Methods
from actorhost.host.metrics.instruments import find_instruments
from actorhost.host.metrics.node_meter import NodeMeter
from actorhost.host.readiness import READY, Readiness
from actorhost.host.residency import Residency
from actorhost.host.settings import Settings
from actorhost.host.sockets import RESET, SHUTDOWN, Closing, Rooms
from actorhost.host.wakes.checkout import report_any_backoff
from actorhost.host.wakes.dispatcher import Dispatcher
from actorhost.host.wakes.rules import after_takeover
from actorhost.store.api import Store
from actorhost.store.entries import Listing, WakeEntry

CLOSING_PATIENCE_SECONDS = 3
"""Once the drain's time is up, a shutdown waits for the store only while files keep closing at least this often."""


class Phase(enum.Enum):
    SERVING = enum.auto()
    DRAINING = enum.auto()
    """Only objects may still make calls, and no due work begins."""
    STOPPED = enum.auto()


_SERVING = Phase.SERVING  # An enum is slow to give its members.


def _none(id: ObjectId) -> bool:
    return False


def _fetch_invocation(message: Message, answer: Answer, methods: Methods, stubs: Client) -> Invocation:
    return _import_http()(message, answer, methods.hooks, stubs)


@functools.cache
def _import_http() -> type[Invocation]:
    from actorhost.host.activation.http import FetchInvocation

    return FetchInvocation


_INVOCATIONS: Mapping[Kind, Callable[[Message, Answer, Methods, Client], Invocation] | None] = {
    Kind.CALL: Invocation,
    Kind.STREAM: StreamInvocation,
    Kind.COMMAND: CommandInvocation,
    Kind.FETCH: _fetch_invocation,
    Kind.SOCKET_OPEN: SocketOpenInvocation,
    Kind.SOCKET_EVENT: SocketEventInvocation,
    Kind.JSON_CALL: JsonInvocation,
    Kind.DELIVERY: DeliveryInvocation,
    Kind.EVICT: None,
    Kind.KILL: None,
    Kind.DELETE: None,
    Kind.RESTORE: None,
    Kind.EXISTS: None,
    Kind.LIST: None,
    Kind.FIND_RUNS: None,
    Kind.PING: None,
}
"""What runs each kind of message inside its object. Those with None run none of its code, and go to `Node._control`."""


class Node:
    """The `Router` that delivers to objects in this process.

    It gives each message to its object's `Activation`, and begins one where there is none. It also owns the tasks that
    serve all objects (the store's, the timers, residency and the dispatcher of wakes), and it carries out the shutdown.
    """

    def __init__(
        self, store: Store, client: Client, settings: Settings, world: World, interrupt: Callable[[], None]
    ) -> None:
        """Call this in the context that objects are to inherit."""
        self.activations: dict[str, Activation] = {}
        """The latest of each object, by the digits of its id."""
        self.store = store
        self.context = contextvars.copy_context()
        self.now = world.clock.now
        self.incarnation = world.random.getrandbits(62)
        """Tells this host's life from earlier ones."""
        self.phase = Phase.SERVING
        self.on_phase: list[Callable[[Phase], None]] = []
        """These are told as a shutdown enters each phase."""
        self.calls_made = self.activations_begun = 0
        self.started = Reply()
        """Released once the store has given us its objects, or with the reason why it has not."""
        self.rooms = Rooms(lambda id: id.hex in self.activations)
        self.residency = Residency(settings.hibernate_after, settings.max_resident, store.capacity)

        self._client = client
        self.settings = settings
        self._world = world
        self.meter = meter = self._find_meter()
        self._reporter = reporter = Reporter(settings.on_event, self.now, self.got_ctrl_c, meter)
        self._interrupt = interrupt
        self._readiness = Readiness(store, self.context)
        self._timers = Timers(world.clock)
        self._runner = Runner()
        self.stalls = StallWatch(reporter, world.stopwatch, self._is_ours)
        self._dispatcher = Dispatcher(store.index, settings.classes, self._timers, self.now, self._wake_for_due_work)
        self._new_activation = functools.partial(
            Activation,
            store=store,
            residency=self.residency,
            rooms=self.rooms,
            reporter=reporter,
            meter=meter,
            world=world,
            incarnation=self.incarnation,
            make_instance=functools.partial(
                Instance,
                client=client,
                rooms=self.rooms,
                timers=self._timers,
                reporter=reporter,
                meter=meter,
                stall_watch=self.stalls,
                runner=self._runner,
                world=world,
                context=self.context,
                env=settings.env,
                has_other_code=store.has_other_code,
                incarnation=self.incarnation,
            ),
        )
        self._refusal: Exception = HostClosedError("the host is shutting down")
        self._drained_by = math.inf
        self._is_leaving: Callable[[ObjectId], bool] = _none
        self._patience: trio.CancelScope | None = None
        self._stop_services = trio.Event()
        self._services_stopped = trio.Event()
        self._shields: set[trio.CancelScope] = set()
        trio.lowlevel.spawn_system_task(self._run_services, name="actorhost", context=self.context.copy())

    def _find_meter(self) -> NodeMeter | None:
        if (instruments := find_instruments()) is None:
            return None
        return NodeMeter(instruments, self.settings.classes, lambda: self.activations.copy().values())

    async def _run_services(self) -> None:
        try:
            async with contextlib.AsyncExitStack() as stack:
                try:
                    await stack.enter_async_context(self.store.running(self))
                except Exception as error:
                    self.started.release(error)
                    return
                stack.callback(self._readiness.close)
                if self.meter is not None:
                    self.meter.open()
                    stack.callback(self.meter.close)
                async with trio.open_nursery() as nursery:
                    for service in (self._timers, self._runner, self.residency, self._dispatcher):
                        nursery.start_soon(service.run)
                    await self._stop_services.wait()
                    nursery.cancel_scope.cancel()
        finally:
            self._services_stopped.set()
            for scope in self._shields:
                scope.shield = False

    # As the router

    def send(self, message: Message, answer: Answer) -> Pending | None:
        if self.phase is not _SERVING and (self.phase is Phase.STOPPED or not message.nested):
            answer.refused(encode_error(self._refusal, self._client))
            return None
        try:
            if (make := _INVOCATIONS[message.kind]) is None:
                self._control(message, answer)
                return None
            if (methods := self._client.methods.get(message.id.namespace)) is None:
                known = ", ".join(self._client.methods) or "none"
                raise InvalidInputError(
                    f"the running host has no class for the namespace {message.id.namespace!r} (it has: {known})"
                )
            invocation = make(message, answer, methods, self._client)
        except ActorHostError as error:
            answer.finish(None, encode_error(error, self._client))
            return None
        self.calls_made += 1
        self.activation(message.id).submit(
            invocation, invocation.instant and answer.inline and not self._reporter.delivering
        )
        return invocation

    def activation(self, id: ObjectId) -> Activation:
        """The object's live activation, which is begun if there is none."""
        activation = self.activations.get(id.hex)
        if activation is None or activation.ending is not None:
            self.activations_begun += 1
            activation = self.activations[id.hex] = self._new_activation(id, activation, self)
            if self._drained_by < math.inf or self._is_leaving(id):
                activation.drain()
        return activation

    def _control(self, message: Message, answer: Answer) -> None:
        """Carry out a message that acts on an activation. Each case answers for itself."""

        def done(error: Exception | None = None) -> None:
            answer.finish(None, error and encode_error(error, self._client))

        def done_once_closed(activation: Activation | None) -> None:
            """The answer says whether the object was in memory."""
            answer.finish(False, None) if activation is None else activation.when_closed(
                lambda _: answer.finish(True, None)
            )

        id, activation = message.id, self.activations.get(message.id.hex)
        match message.kind:
            case Kind.EVICT:
                if activation is not None:
                    activation.evict()
                done_once_closed(activation)
            case Kind.KILL:
                if activation is not None:
                    activation.end(Ending.KILLED, ObjectResetError(f"{activation.id!r} was killed"))
                self.rooms.close(id, RESET)  # It may be asleep, or have been leaving cleanly already.
                done_once_closed(activation)
            case Kind.DELETE:
                (activation := self.activation(id)).delete()
                activation.when_closed(done)
            case Kind.RESTORE:
                (snapshot, replace), _ = decode_arguments(message.arguments, self._client, None)
                if not replace and activation is not None and activation.may_have_written:
                    raise InvalidInputError(f"{id!r} is there already")
                self.store.check_replacement(id, snapshot, overwrite=replace)  # Nothing is stopped for a bad copy.
                (activation := self.activation(id)).replace(snapshot)
                activation.when_closed(done)
            case Kind.EXISTS:
                self._ask_store(answer, self.store.exists, id)
            case Kind.LIST | Kind.FIND_RUNS:
                self._ask_store(answer, answer_search, self.store, message)
            case Kind.PING if message.name == READY:
                self._ask_store(answer, self._readiness.check)
            case Kind.PING:
                done()

    def _ask_store(self, answer: Answer, question: Callable[..., Awaitable[object]], *args: object) -> None:
        async def ask() -> None:
            try:
                value = await question(*args)
            except Exception as error:
                if self.phase is Phase.STOPPED:
                    answer.refused(encode_error(self._refusal, self._client))
                else:
                    answer.finish(None, encode_error(error, self._client))
            else:
                answer.finish(value, None)

        trio.lowlevel.spawn_system_task(ask, context=self.context.copy())

    def _is_ours(self, caller: Caller) -> bool:
        activation = self.activations.get(caller.id.hex)
        return activation is not None and activation.instance is caller

    # For the store

    def acquired(self, unfinished: Sequence[Listing], waking: Mapping[str, ObjectId]) -> None:
        for id, entry in unfinished:
            after = after_takeover(entry, self.now(), self._world.chance(id.hex))
            self.store.index.put(id, after)
            report_any_backoff(self._reporter, id, entry, after)
        for namespace, id in {**{id.namespace: id for id, _ in unfinished}, **waking}.items():
            if namespace not in self.settings.classes and namespace not in self.settings.retired:
                reason = (
                    f"objects of {namespace!r} have alarms or jobs, and no such class is registered. They are kept."
                )
                self._reporter.report("namespace:held", id, {}, UsageError(reason))
        self.started.release(None)

    def lost(self, which: Callable[[ObjectId], bool], reason: str) -> None:
        self._refuse_and_end(self._those(which), Ending.KILLED, reason)

    def failed(self, error: Exception) -> None:
        if self.started.done:
            self._reporter.report("index:failed", None, {}, error)
        self.started.release(error)

    def wake_moved(self, when: int) -> None:
        self._dispatcher.look_by(when)

    # For the dispatcher and the activations

    def _wake_for_due_work(self, id: ObjectId, entry: WakeEntry) -> None:
        self.activation(id).wake_for_due_work(entry)

    def wake_handled(self, id: ObjectId) -> None:
        self._dispatcher.wake_handled(id)

    def resubmit(self, invocation: Invocation) -> None:
        if self.phase is Phase.SERVING and not self._is_leaving(invocation.message.id):
            self.activation(invocation.message.id).submit(invocation, inline=False)
        else:
            invocation.refuse(self._refusal)

    def closed(self, activation: Activation) -> None:
        if self.activations.get(activation.id.hex) is activation:
            del self.activations[activation.id.hex]
            self.rooms.drop_if_unused(activation.id)
        self._renew_patience()

    @contextlib.contextmanager
    def shield(self) -> Iterator[None]:
        """If trio ends the services, as when a program exits with its host open, what waits on them must end too."""
        with trio.CancelScope(shield=not self._services_stopped.is_set()) as scope:
            self._shields.add(scope)
            try:
                yield
            finally:
                self._shields.remove(scope)

    # Handing some objects over

    async def drain(self, which: Callable[[ObjectId], bool]) -> None:
        """Begin no more due work in some objects, and give what they are running the drain's time. `vacate` follows."""
        self._is_leaving = which
        for activation in self._those(which):
            activation.drain()
        left = self.settings.drain
        while left > 0:  # A second at a time, so that a step which blocks the event loop does not use it all up.
            with trio.move_on_after(min(left, 1)):
                await self._until_drained(which, trio.current_time() + left)
                return
            left -= 1

    async def vacate(self, which: Callable[[ObjectId], bool], closing: Closing) -> None:
        """End and close some objects, which are sent no more messages, and close their sockets."""
        self._is_leaving = which
        while leaving := self._those(which):
            self._refuse_and_end(leaving, Ending.EVICTED, "it has moved to another host")
            for activation in leaving:
                await activation.wait_closed()
        self.rooms.close_those(which, closing)
        if self.meter is not None:
            self.meter.forget(which)
        self._is_leaving = _none

    def _those(self, which: Callable[[ObjectId], bool]) -> list[Activation]:
        return [each for each in self.activations.values() if which(each.id)]

    async def _until_drained(self, which: Callable[[ObjectId], bool], deadline: float) -> None:
        while any(each.in_flight for each in self._those(which)):
            await trio.lowlevel.checkpoint()  # A watcher that has just been woken may be about to finish.
            in_flight = [each.in_flight for each in self._those(which)]
            if not (working := [each for each in in_flight if each.can_finish_something_by(deadline)]):
                return
            for each in working:
                await each.wait_while(functools.partial(each.can_finish_something_by, deadline))

    def _refuse_and_end(self, activations: list[Activation], ending: Ending, reason: str) -> None:
        """Calls that have not begun are refused, so that another host may take them."""
        for activation in activations:
            activation.refuse_those_waiting(ObjectResetError(f"{activation.id!r} was stopped: {reason}"))
        self._end(activations, ending, reason)

    # Stopping

    def got_ctrl_c(self) -> None:
        self.stop_starting_work()  # Otherwise the work that it has cut off would begin again, and hold up the exit.
        self._interrupt()

    def stop_starting_work(self) -> None:
        """Begin no more due work, and count the drain's time from now. `serve` does this as it stops listening."""
        if self._drained_by == math.inf:
            self._drained_by = trio.current_time() + self.settings.drain
            self._dispatcher.stop()
            for activation in self.activations.values():
                activation.drain()

    async def stop(self) -> None:
        """Give calls and jobs in flight the drain's time, and close all. This is bounded, and cannot be cancelled."""
        if self.phase is Phase.SERVING:
            self._enter(Phase.DRAINING)
        self.stop_starting_work()
        try:
            with self.shield(), trio.move_on_at(self._drained_by):
                await self._until_drained(lambda id: True, self._drained_by)
        finally:  # A second Ctrl-C cuts only the drain short.
            with self.shield():
                await self._close_within_bounds()
        with trio.CancelScope(shield=True):
            await self._services_stopped.wait()

    def _enter(self, phase: Phase) -> None:
        self.phase = phase
        for tell in self.on_phase:
            tell(phase)

    async def _close_within_bounds(self) -> None:
        if self.phase is Phase.DRAINING:
            self._refusal = HostClosedError("the host has shut down")
            self._enter(Phase.STOPPED)
        self._refuse_and_end(list(self.activations.values()), Ending.EVICTED, "the host shut down")
        with trio.CancelScope() as self._patience:
            self._renew_patience()
            await self._close_all()
        if self._patience.cancelled_caught:
            error = StorageFaultError("the host shut down without waiting any longer for its disk")
            self._reporter.report("host:abandoned", None, {}, error)
            self.store.abandon(error)
            await self._close_all()

    async def _close_all(self) -> None:
        for activation in list(self.activations.values()):
            await activation.wait_closed()
        self.rooms.close_all(SHUTDOWN)
        self._stop_services.set()
        await self._services_stopped.wait()

    def _renew_patience(self) -> None:
        if self._patience is not None:
            self._patience.deadline = max(self._drained_by, trio.current_time() + CLOSING_PATIENCE_SECONDS)

    def crash(self) -> None:
        """For the simulator: die as the process would. `stop` then only clears up."""
        self._reporter.muted = True
        if self.meter is not None:
            self.meter.close()
        self.phase, self._refusal = Phase.STOPPED, ObjectResetError("the host crashed")
        self._drained_by = trio.current_time()
        self._dispatcher.stop()
        self._end(list(self.activations.values()), Ending.CRASHED, "the host crashed")
        self.rooms.close_all(RESET)
        self.store.abandon(self._refusal)

    def _end(self, activations: list[Activation], ending: Ending, reason: str) -> None:
        for activation in activations:
            activation.end(ending, ObjectResetError(f"{activation.id!r} was stopped: {reason}"))
