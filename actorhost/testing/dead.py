"""A crash runs no `finally` block. So the code of a dead host stands still until the scenario has ended."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any

import trio

from actorhost.core.frames import await_chain
from actorhost.core.trio_internals import freeze
from actorhost.host.calling.caller import current_caller
from actorhost.host.node import Node


class DeadCode(trio.abc.Instrument):
    def __init__(self) -> None:
        self.frozen: dict[trio.lowlevel.Task, Callable[[], None]] = {}
        """Each with what thaws it."""
        self.thawed = trio.Event()
        self._incarnations: set[int] = set()

    def add(self, nodes: Iterable[Node]) -> None:
        """These are about to crash."""
        if not (self._incarnations or self.thawed.is_set()):
            trio.lowlevel.add_instrument(self)
            trio.lowlevel.spawn_system_task(self._thaw_at_the_end)
        self._incarnations.update(node.incarnation for node in nodes)

    def has(self, task: trio.lowlevel.Task) -> bool:
        caller: Any = task.context.get(current_caller)
        return caller is not None and caller.incarnation in self._incarnations

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        if self.has(task):
            self.frozen[task] = freeze(task)
            _release_locks(task)

    async def _thaw_at_the_end(self) -> None:
        """trio cancels its system tasks once its main one has ended, and then waits for all of them."""
        try:
            await trio.sleep_forever()
        finally:
            trio.lowlevel.remove_instrument(self)
            self.thawed.set()
            while self.frozen:
                self.frozen.popitem()[1]()


def _release_locks(task: trio.lowlevel.Task) -> None:
    """A real one would have died with its process. One in a fake would keep the next host waiting for ever."""
    for coroutine in await_chain(task.coro):
        for held in gc.get_referents(coroutine):  # An `async with` keeps the lock there, or its `__aexit__`.
            lock = held.__self__ if isinstance(held, MethodType) else held
            if isinstance(lock, trio.Lock | trio.StrictFIFOLock) and lock.statistics().owner is task:
                lock.release()
