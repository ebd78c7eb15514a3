"""The handles that a program holds, and running a node behind one."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, TypeAlias

import trio

from actorhost.core.fence import check_fence, current_fence
from actorhost.core.ids import ObjectId
from actorhost.core.world import World
from actorhost.host.api.object import DurableObject
from actorhost.host.calling.caller import current_caller
from actorhost.host.calling.calls import Call
from actorhost.host.calling.client import Client
from actorhost.host.calling.finding import FoundRun, list_runs
from actorhost.host.calling.message import Kind, Message, Router
from actorhost.host.calling.stub import Namespace, O, Stub, id_of
from actorhost.host.node import Node
from actorhost.host.settings import Settings
from actorhost.host.stats import HostStats, statistics
from actorhost.store.api import Store

Target: TypeAlias = DurableObject[Any] | ObjectId


class HostClient:
    """Addresses and controls the objects of one data directory, wherever their host is. Get one from `connect`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._node: Node | None = None
        self._settings: Settings | None = None
        self._serves: Callable[[ObjectId], bool] = lambda id: True

    def namespace(self, cls: type[O]) -> Namespace[O]:
        return Namespace(self._client, cls, None)

    def get(self, cls: type[O], name_or_id: str | ObjectId) -> O:
        """A stub, typed as `cls`. Any text is a safe name. Nothing wakes until a call."""
        return self.namespace(cls).get(name_or_id)

    def id_of(self, stub: Target) -> ObjectId:
        return id_of(stub)

    def find_runs(
        self, *, run_id: str | None = None, state: str | None = None, definition: str | None = None
    ) -> AsyncIterator[FoundRun]:
        """The runs of all objects, last changed first. `run_id` matches an idempotency key too. Nothing is woken."""
        return list_runs(self._client, run_id, state, definition)

    async def evict(self, stub: Target) -> None:
        """Give calls in flight up to five seconds, then take the object out of memory. Its jobs resume."""
        await self._control(Kind.EVICT, stub)

    async def kill(self, stub: Target) -> None:
        """End the object at once, as a crash would: uncommitted writes are dropped, and callers fail."""
        await self._control(Kind.KILL, stub)

    async def delete(self, stub: Target) -> None:
        """Kill the object, and remove its file and its wake. A later call finds an empty object."""
        await self._control(Kind.DELETE, stub)

    async def _control(self, kind: Kind, stub: Target) -> None:
        """What one object does to another is output, and waits for its writes. What it does to itself does not."""
        self._client.check_open()
        self._client.check_thread()
        check_fence()
        id, caller, call = id_of(stub), current_caller.get(), Call(self._client)
        call.send(Message(id, kind, kind.name.lower(), ()), () if caller is None or caller.id == id else (caller,))
        await call.wait()


class Host(HostClient):
    """A `HostClient` that holds the objects, or is ready to. Get one from `open_host`."""

    def __init__(self, client: Client, settings: Settings, path_of: Callable[[ObjectId], Path]) -> None:
        super().__init__(client)
        self._settings = settings
        self._path_of = path_of

    @property
    def holds_objects(self) -> bool:
        """False while a shared host forwards to another process."""
        return self._node is not None

    def path(self, stub: Target) -> Path:
        """The object's SQLite file, which is there from its first write. Other processes may read it."""
        return self._path_of(id_of(stub))

    def is_resident(self, stub: Target) -> bool:
        """Whether an instance of the object is in this process's memory."""
        activation = None if self._node is None else self._node.activations.get(id_of(stub).hex)
        return activation is not None and activation.instance is not None and activation.instance.object is not None

    def stats(self) -> HostStats:
        """What this process has done since it took the objects, and what is in its memory now."""
        return statistics(self._node)


def client_of(host: HostClient) -> Client:
    return host._client


def settings_of(host: HostClient) -> Settings | None:
    return host._settings


def local_node(host: HostClient, id: ObjectId | None = None) -> Node | None:
    """None while the objects, or that one, are in another process."""
    return host._node if id is None or host._serves(id) else None


def leave_node(host: HostClient) -> Node | None:
    """For a forked child: forget the node, which is the parent's."""
    node, host._node = host._node, None
    return node


def node_of(host: Host) -> Node:
    assert host._node is not None
    return host._node


def detached_context(client: Client) -> contextvars.Context:
    """The running code's context, without what belongs to one call. A host's own tasks and its objects inherit it."""
    context = contextvars.copy_context()
    context.run(current_caller.set, None)
    context.run(current_fence.set, None)
    if client.tracer is not None:
        # Otherwise every attempt, for as long as the host lives, would join the trace in which it was opened.
        context.run(client.tracer.leave_trace)
    return context


class HostRunner:
    """Runs a `Node` on a store, behind a `Host`. Whoever builds one has chosen the store and the router."""

    def __init__(
        self,
        settings: Settings,
        world: World,
        path_of: Callable[[ObjectId], Path],
        location: str | None = None,
        route: Callable[[Node], Router] = lambda node: node,
    ) -> None:
        """`route` gives the router through which stubs are to reach a node."""
        self._settings = settings
        self._world = world
        self._route = route
        self._client = Client(settings.classes.values(), world.random, Stub, location)
        self._interrupted = trio.CancelScope()
        self.host = Host(self._client, settings, path_of)
        self.context = detached_context(self._client)

    @contextlib.asynccontextmanager
    async def run(self, store: Store | None) -> AsyncIterator[Host]:
        """Give the host for the length of a block, and then stop any node that it has.

        Without a store, the caller gives the host a router, and may call `take_over` later.
        """
        await trio.lowlevel.checkpoint()
        try:
            if store is not None:
                await self.restart(store).started.wait()
            with self._interrupted:
                yield self.host
        finally:
            self._client.closing = True
            if self.host._node is not None:
                await self.host._node.stop()
            # The block may well have ended first, with the error of the call that was interrupted.
            if self._interrupted.cancel_called:
                raise KeyboardInterrupt

    def restart(self, store: Store) -> Node:
        """Put a new node behind the host at once, as the simulator does after a crash. Stubs carry on."""
        self.host._node = node = self._new_node(store)
        self._client.router = self._route(node)
        return node

    def replace_settings(self, settings: Settings) -> None:
        """For the next `restart`."""
        self._settings = self.host._settings = settings
        self._client.replace_classes(settings.classes.values())

    async def take_over(self, store: Store) -> None:
        """Start a node, or raise why it cannot start. Stubs go on using their router until the caller changes it."""
        node = self._new_node(store)
        try:
            await node.started.wait()
        except BaseException:
            await node.stop()
            raise
        self.host._node = node

    def serve_only(self, which: Callable[[ObjectId], bool]) -> None:
        """Say which objects are in this process, for a node that does not have them all."""
        self.host._serves = which

    def _new_node(self, store: Store) -> Node:
        return self.context.copy().run(Node, store, self._client, self._settings, self._world, self._interrupted.cancel)
