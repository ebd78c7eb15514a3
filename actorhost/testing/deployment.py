"""What the simulator needs of whatever a scenario has opened: one host, or a cluster."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

import attrs

from actorhost.core.ids import ObjectId
from actorhost.core.world import World
from actorhost.host.node import Node
from actorhost.host.settings import Settings
from actorhost.storage.metadata import Metadata
from actorhost.store.entries import WakeEntry
from actorhost.testing.faults import Fault
from actorhost.testing.timeline import Timeline


@attrs.frozen
class Stage:
    """What the simulator gives a deployment."""

    directory: Path
    seed: int
    world: World
    timeline: Timeline
    listened_to: Callable[[Settings, Callable[[], Node | None]], Settings]
    """Gives the settings for one node, with which the simulator hears its events before the user does."""
    before_crash: Callable[[Iterable[Node]], None]


class Deployment(Protocol):
    @property
    def nodes(self) -> list[Node]:
        """Those that are alive."""

    @property
    def is_steady(self) -> bool:
        """False while it is getting over a fault."""

    def node_of(self, id: ObjectId) -> Node | None:
        """The node whose object this is, if any is."""

    def has(self, fault: Fault) -> bool:
        """Whether a fault can strike it at all."""

    def damage(self, fault: Fault, point: str, id: ObjectId | None) -> Hashable | None:
        """What a fault other than a kill or an eviction would do here, or None if that is not worth a run.

        Two faults that give the same do the same.
        """

    def prepare(self, fault: Fault, point: str, id: ObjectId | None) -> None:
        """Called before a search strikes, to bring about what `damage` has said."""

    def strike(self, fault: Fault, id: ObjectId | None, downtime: int) -> None:
        """Do the damage of a fault of the host, its disk or a cluster."""

    settings: Settings

    async def deploy(self, settings: Settings) -> None:
        """Restart cleanly, with other code."""

    def failing(self) -> AbstractContextManager[None]:
        """Within the block, whatever it keeps elsewhere than on the simulated disk is out of reach."""

    def waking(self, namespace: str) -> Iterable[ObjectId]:
        """The objects that the index would wake."""

    def entry(self, id: ObjectId) -> WakeEntry | None: ...

    def peek(self, id: ObjectId) -> AbstractContextManager[tuple[sqlite3.Connection, Metadata]]:
        """Read what is stored of an object, or raise an `ActorHostError`."""


def has_open_turn(deployment: Deployment | None, id: ObjectId | None) -> bool:
    """Whether an object whose code is suspended has writes that could be committed now."""
    node = deployment.node_of(id) if deployment and id else None
    activation = node.activations.get(id.hex) if node and id else None
    instance = None if activation is None else activation.instance
    return instance is not None and instance.file.dirty and not instance.transactions.active
