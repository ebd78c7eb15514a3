"""One life of one node of a simulated cluster."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import trio

from actorhost.cluster.assembly import Joined, Surroundings, as_node
from actorhost.core.ids import ObjectId
from actorhost.host.handle import node_of
from actorhost.host.node import Node
from actorhost.host.settings import Settings
from actorhost.testing.cluster.network import Port

T = TypeVar("T")


class InlineThreads:
    async def run(self, work: Callable[[], T]) -> T:
        await trio.lowlevel.checkpoint()
        return work()


class Process:
    def __init__(self, name: str, port: Port, settings: Settings) -> None:
        self.name = name
        self.port = port
        self.settings = settings
        self.joined: Joined | None = None
        self.node: Node | None = None
        self.is_dead = False
        self.store_partitions = 0
        """While there is any, it cannot reach the database."""
        self.error: Exception | None = None
        """Why it could not start."""
        self.started, self.stopping, self.ended = trio.Event(), trio.Event(), trio.Event()

    async def run(self, around: Surroundings, settings: Settings, cache: Path) -> None:
        try:
            async with as_node(around, settings, cache) as self.joined:
                self.node = node_of(self.joined.host)
                self.started.set()
                if self.is_dead:
                    self.node.crash()
                await self.stopping.wait()
        except Exception as error:
            if self.joined is not None:
                raise
            self.error = error
        finally:
            self.started.set()
            self.ended.set()

    def crash(self) -> None:
        """From now on nothing that it does is seen. Its tasks only clear up."""
        self.is_dead = True
        self.port.die()
        self.stopping.set()
        if self.node is not None:
            self.node.context.copy().run(self.node.crash)

    def owns(self, id: ObjectId) -> bool:
        """Whether it takes the object for its own."""
        store = None if self.joined is None else self.joined.membership.store
        return store is not None and store.shard_of(id) in store.shards
