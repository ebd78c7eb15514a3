"""Takes each message to the node that owns its object's shard."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeAlias, cast

import trio

from actorhost.cluster.watching import Watcher
from actorhost.core.ids import ObjectId
from actorhost.host.calling.client import Client
from actorhost.host.calling.encoding import Live
from actorhost.host.calling.message import Answer, Message, Pending, Router
from actorhost.host.node import CLOSING_PATIENCE_SECONDS
from actorhost.remote.endpoint import Endpoint
from actorhost.remote.link import Pipe
from actorhost.remote.peer import FLUSH_SECONDS, Peer, Role
from actorhost.remote.routes import Routes
from actorhost.remote.server import Listener
from actorhost.store.log.database import CLAIMED, FREE, Holding, Member, Shard, place_of, shard_of
from actorhost.store.log.shipper import LONGEST_BLOCK_SECONDS

REDIAL_SECONDS = 0.1
GOODBYE_SECONDS = 0.3
"""The link to a member that has gone is kept this long, since its goodbye may still be on the way."""

_Lane: TypeAlias = tuple[Shard, bool] | None
"""A shard, and whether the senders are objects; or None, for messages that any node can answer."""
_SERVING, _DRAINING = Holding.SERVING, Holding.DRAINING


class Network(Protocol):
    """How the processes of a cluster reach each other. `authority` is what they all trust."""

    def listen(self, authority: bytes) -> tuple[Listener, str]:
        """Gives this process's address too."""

    def dial(self, authority: bytes, address: str) -> AbstractAsyncContextManager[Pipe]:
        """Raises `OSError` unless the process that gave this address has answered."""


class ClusterRouter:
    """The `Router` of a node or a client, and the `Directions` of its `Routes`. It links to members at need."""

    def __init__(
        self, client: Client, watcher: Watcher, network: Network, wait: float, role: Role, context: contextvars.Context
    ) -> None:
        self.routes = Routes(client, self, wait)
        self.shards: dict[Shard, Holding] = {}
        """This node's own. They are reached through `endpoint`."""
        self.endpoint: Endpoint | None = None
        self.address = ""
        """This node's own. A client has none."""
        self._client = client
        self._watcher = watcher
        self._network = network
        self._role = role
        self._context = context
        self._peers: dict[int, Peer] = {}
        self._links: dict[int, trio.CancelScope] = {}
        """By member, while it is being dialled or is linked."""
        self._problems: dict[int, str] = {}
        self._nursery: trio.Nursery | None = None
        self._scope, self._ended = trio.CancelScope(), trio.Event()
        watcher.on_poll.append(self._polled)
        trio.lowlevel.spawn_system_task(self._run, name="actorhost routes", context=context.copy())

    def send(self, message: Message, answer: Answer) -> Pending | None:
        if type(message.arguments) is Live and message.arguments.source is None:  # It belongs to a local socket.
            assert self.endpoint is not None
            return self.endpoint.send(message, answer)
        return self.routes.send(message, answer)

    def admits(self, message: Message) -> bool:
        """Whether this node takes a message now."""
        return self._is_here(cast(_Lane, self.lane_of(message)))

    def serves(self, id: ObjectId) -> bool:
        return self.shards.get(shard_of(id, self._watcher.view.slots)) is _SERVING

    def _is_here(self, lane: _Lane) -> bool:
        if lane is None:
            return self.endpoint is not None
        holding = self.shards.get(lane[0])
        return holding is _SERVING or (holding is _DRAINING and lane[1])

    async def close(self, deadline: float) -> None:
        """Give the calls that somebody still waits for until then, and end the rest. This cannot be cancelled."""
        try:
            await self.routes.finish_calls(deadline)
        finally:
            with trio.CancelScope(shield=True):
                self._nursery = None
                for peer in self._peers.values():
                    peer.close()
                with trio.move_on_after(FLUSH_SECONDS):
                    while self._peers:
                        await trio.sleep(0.001)
                self._scope.cancel()
                await self._ended.wait()

    # As the `Directions`

    def lane_of(self, message: Message) -> Hashable:
        id = message.id
        return (shard_of(id, self._watcher.view.slots), message.nested) if id.hex else None

    def target(self, lane: Hashable) -> Router | None:
        if self._is_here(lane := cast(_Lane, lane)):
            return self.endpoint
        member = self._member_for(lane)
        if member is None:
            return None
        if (peer := self._peers.get(member.id)) is not None and peer.ready:
            return peer
        if member.id not in self._links and self._nursery is not None:
            self._links[member.id] = trio.CancelScope()
            # The sender may be an object, whose context the link must not keep.
            start_soon: Callable[..., None] = self._nursery.start_soon
            self._context.copy().run(start_soon, self._link, member)
        return None

    def _member_for(self, lane: _Lane) -> Member | None:
        """Another process that should take a lane."""
        view = self._watcher.view
        if lane is None:
            staying = [each for each in view.members.values() if not each.draining]
            return min(staying, key=lambda each: (each.id not in self._peers, each.id in self._problems), default=None)
        member = view.members.get(view.owner_of(lane[0]))
        return None if member is None or member.address == self.address else member

    def look_again(self) -> None:
        self._watcher.look_again()

    def grace(self, lane: Hashable) -> float:
        """Extend the wait while a node's event loop is blocked, or during a hand-over.

        A blocked node can neither accept a link nor claim a free shard. And if the owner is within reach, a message
        waits only because that is handing the shard over.
        """
        view, blocked, lane = self._watcher.view, self._watcher.blocked, cast(_Lane, lane)
        owner = None if lane is None else view.members.get(view.owner_of(lane[0]))
        if blocked and (owner is None or owner.id in blocked):
            return LONGEST_BLOCK_SECONDS
        if owner is not None and lane is not None and (owner.id in self._peers or lane[0] in self.shards):
            return owner.drain + CLOSING_PATIENCE_SECONDS
        return 0

    def problem(self, lane: Hashable) -> str:
        view, lane = self._watcher.view, cast(_Lane, lane)
        if (member := self._member_for(lane)) is not None and member.id in self._problems:
            return f"the node at {place_of(member.address)} cannot be reached: {self._problems[member.id]}"
        if self._watcher.problem is not None:
            return self._watcher.problem
        if not view.members:
            return "no node is running"
        if lane is not None and not any(lane[0][0] in each.offers for each in view.members.values()):
            return f"no node has a class for the namespace {lane[0][0]!r}"
        if lane is not None and view.owner_of(lane[0]) in (FREE, CLAIMED):
            return "no node has taken its shard"
        return "its node has not answered"

    # Links

    def _polled(self) -> None:
        members = self._watcher.view.members
        for id, scope in self._links.items():
            if id not in members:
                scope.deadline = min(scope.deadline, trio.current_time() + GOODBYE_SECONDS)
        if self._problems:
            self._problems = {id: problem for id, problem in self._problems.items() if id in members}
        self.routes.retry()
        if self.routes.stuck:
            self._watcher.look_again()

    async def _run(self) -> None:
        try:
            with self._scope:
                async with trio.open_nursery() as self._nursery:
                    self._nursery.start_soon(self.routes.run)
                    await self._watcher.run(lambda: self.endpoint is not None or self.routes.busy)
        finally:
            self._ended.set()

    async def _link(self, member: Member) -> None:
        try:
            with self._links[member.id]:
                try:
                    async with self._network.dial(self._watcher.view.authority, member.address) as pipe:
                        self._problems.pop(member.id, None)
                        self._peers[member.id] = peer = Peer(
                            pipe, self._client, self._role, self._context, self.routes.retry
                        )
                        try:
                            await peer.run()
                        finally:
                            del self._peers[member.id]
                        self._problems[member.id] = peer.problem
                except OSError as error:
                    self._problems[member.id] = str(error) or type(error).__name__
                await trio.sleep(REDIAL_SECONDS)
        finally:
            del self._links[member.id]
        self.routes.retry()
