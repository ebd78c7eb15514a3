"""Lets time pass until a host has only standing work left."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import NoReturn

import trio

from actorhost.core.bridge.tracking import Group
from actorhost.core.errors import ActorHostError
from actorhost.core.ids import ObjectId
from actorhost.core.trio_internals import deadline_of, descendants
from actorhost.host.messaging.table import LATEST_FINITE_MESSAGE
from actorhost.host.messaging.table import PART as OUTBOX
from actorhost.host.node import Node
from actorhost.lifecycle.jobs import LATEST_FINITE_JOB
from actorhost.storage.metadata import wake_of, wake_sources
from actorhost.testing.deployment import Deployment
from actorhost.testing.errors import SimulationError
from actorhost.testing.machine import Machine

MAX_CHAIN = 2_500
"""How many times finite work may push its own end further out."""
MAX_JUMPS = 100_000


class Settling:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._time = machine.time
        self._jumps = 0

    async def run(self) -> None:
        await self._time.quiet()
        chain = furthest = 0
        while True:
            await self._until_no_code_waits_for_time()
            try:
                # Follow the object whose work ends last, so that the others need not be read at every jump.
                end, last = max(self._finite_work(), key=lambda work: work[0], default=(0, None))
            except ActorHostError as error:
                # Nobody knows what is left until the host has its index back.
                if (chain := chain + 1) > MAX_CHAIN:
                    _never_ends(f"the wake index stays down ({error})")
                await self._jump("the wake index")
                continue
            if last is None:
                return
            chain, furthest = chain + (end > furthest), max(end, furthest)
            if chain > MAX_CHAIN:
                _never_ends(f"{last!r} has put off the end of its work {MAX_CHAIN:,} times")
            await self._jump(repr(last))
            while self._time.now() < end and self._end_of_work(last) == end:
                await self._jump(repr(last))

    async def _until_no_code_waits_for_time(self) -> None:
        while (deployment := self._machine.deployment) is not None:
            if not deployment.is_steady:
                await self._jump("the cluster's recovery", at_least=1)
            elif (sleeper := _code_on_a_timer(deployment)) is not None:
                await self._jump(sleeper)
            else:
                return

    async def _jump(self, who: str, at_least: float = 0) -> None:
        gap = max(trio.lowlevel.current_statistics().seconds_to_next_deadline, at_least)
        self._jumps += 1
        if gap == math.inf:
            _never_ends(f"{who} waits for something that no passing of time will bring")
        if self._jumps > MAX_JUMPS:
            _never_ends(f"{who} is not done after {MAX_JUMPS:,} timers have fired")
        await trio.sleep(gap)
        await self._time.quiet()

    def _finite_work(self) -> Iterator[tuple[int, ObjectId]]:
        if (deployment := self._machine.deployment) is None:
            return
        nodes = deployment.nodes
        ids = dict.fromkeys(activation.id for node in nodes for activation in node.activations.values())
        for namespace in dict.fromkeys(namespace for node in nodes for namespace in node.settings.classes):
            ids.update(dict.fromkeys(deployment.waking(namespace)))
        for id in ids:
            if (end := self._end_of_work(id)) is not None:
                yield end, id

    def _end_of_work(self, id: ObjectId) -> int | None:
        """When the last of an object's finite work is due. A file that cannot be read has none."""
        deployment = self._machine.deployment
        if deployment is None or (node := deployment.node_of(id)) is None or _is_awake_without_work(node, id):
            return None
        end = None
        with contextlib.suppress(ActorHostError), deployment.peek(id) as (connection, metadata):
            ends = [wake_of(metadata, "alarm", node.incarnation)]
            if wake_of(metadata, "lifecycle", node.incarnation) is not None:
                ends.append(connection.execute(LATEST_FINITE_JOB).fetchone()[0])
            if wake_of(metadata, OUTBOX, node.incarnation) is not None:
                ends.append(connection.execute(LATEST_FINITE_MESSAGE).fetchone()[0])
            end = max((end for end in ends if end is not None), default=None)
            if end is not None and (entry := deployment.entry(id)) is not None:
                end = max(end, entry.resume)
        return end


def _is_awake_without_work(node: Node, id: ObjectId) -> bool:
    """Then its file need not be read."""
    instance = activation.instance if (activation := node.activations.get(id.hex)) else None
    if instance is None or instance.file.revoked or not instance.file.gate.is_open:
        return False
    return not wake_sources(instance.file.metadata)


def _code_on_a_timer(deployment: Deployment) -> str | None:
    for node in deployment.nodes:
        for activation in node.activations.values():
            if not activation.ending and any(map(_has_timer, descendants(activation.task))):
                return repr(activation.id)
        if node.residency.anyone_waiting:
            return "an object that waits for room"
    return None


def _has_timer(task: trio.lowlevel.Task) -> bool:
    group = task.custom_sleep_data
    return deadline_of(task) < math.inf or (isinstance(group, Group) and group.next_timer < math.inf)


def _never_ends(reason: str) -> NoReturn:
    raise SimulationError(f"settle() gave up on work that never ends: {reason}. If that is meant, use advance().")
