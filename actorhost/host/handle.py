"""`Host`, the handle that a program holds, and running a node behind it."""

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
from actorhost.host.calling.message import Kind, Message, Router
from actorhost.host.calling.stub import Namespace, O, Stub, id_of
from actorhost.host.node import Node
from actorhost.host.settings import Settings
from actorhost.host.stats import HostStats, statistics
from actorhost.store.api import Store

Target: TypeAlias = DurableObject[Any] | ObjectId


class Host:
    """Addresses and controls the objects of one data directory. Get one from `open_host`."""

    def __init__(self, client: Client, node: Node, path_of: Callable[[ObjectId], Path]) -> None:
        self._client = client
        self._node = node
        self._path_of = path_of

    def namespace(self, cls: type[O]) -> Namespace[O]:
        return Namespace(self._client, cls, None)

    def get(self, cls: type[O], name_or_id: str | ObjectId) -> O:
        """A stub, typed as `cls`. Any text is a safe name. Nothing wakes until a call."""
        return self.namespace(cls).get(name_or_id)

    def id_of(self, stub: Target) -> ObjectId:
        return id_of(stub)

    def path(self, stub: Target) -> Path:
        """The object's SQLite file, which is there from its first write. Other processes may read it."""
        return self._path_of(id_of(stub))

    def is_resident(self, stub: Target) -> bool:
        """Whether an instance of the object is in memory."""
        activation = self._node.activations.get(id_of(stub).hex)
        return activation is not None and activation.instance is not None and activation.instance.object is not None

    def stats(self) -> HostStats:
        """What the host has done since it opened, and what is in memory now."""
        return statistics(self._node)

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


def client_of(host: Host) -> Client:
    return host._client


def node_of(host: Host) -> Node:
    return host._node


class HostRunner:
    """Runs a `Node` on a store, behind a `Host`. Whoever builds one has chosen the store and the router."""

    def __init__(self, settings: Settings, world: World, route: Callable[[Node], Router] = lambda node: node) -> None:
        """`route` gives the router through which stubs are to reach a node."""
        self._settings = settings
        self._world = world
        self._route = route
        self._client = Client(settings.classes.values(), world.random, Stub)
        self._interrupted = trio.CancelScope()
        self._context = contextvars.copy_context()
        self._context.run(current_caller.set, None)
        self._context.run(current_fence.set, None)
        if self._client.tracer is not None:
            # Otherwise every attempt, for as long as the host lives, would join the trace in which it was opened.
            self._context.run(self._client.tracer.leave_trace)

    @contextlib.asynccontextmanager
    async def run(self, store: Store, path_of: Callable[[ObjectId], Path]) -> AsyncIterator[Host]:
        await trio.lowlevel.checkpoint()
        host = Host(self._client, self._start_node(store), path_of)
        try:
            await host._node.started.wait()
            with self._interrupted:
                yield host
        finally:
            self._client.closing = True
            await host._node.stop()
            # The block may well have ended first, with the error of the call that was interrupted.
            if self._interrupted.cancel_called:
                raise KeyboardInterrupt

    def restart(self, host: Host, store: Store) -> None:
        """For the simulator: put a new node behind a host whose last one has crashed. Its stubs carry on."""
        host._node = self._start_node(store)

    def _start_node(self, store: Store) -> Node:
        node = self._context.copy().run(
            Node, store, self._client, self._settings, self._world, self._interrupted.cancel
        )
        self._client.router = self._route(node)
        return node
