"""Tells which faults leave a program in the same situation, so that a search needs to try only one of them.

A situation is how far the user's code has got, what is stored, and who has died. No code is taken to be free of
effects: two points are at one *moment* if only the host's services have run between them, and have woken nobody.
"""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import os
import sys
import traceback
import weakref
from collections import Counter
from collections.abc import Hashable
from types import CodeType
from typing import Any

import trio

import actorhost.store
from actorhost.capabilities.tasks.attempt.attempt import Attempt
from actorhost.core.clock import Timers
from actorhost.core.frames import frames_of
from actorhost.core.ids import ObjectId
from actorhost.core.reply import Reply
from actorhost.core.trio_internals import descendants
from actorhost.host.activation.activation import Activation, State
from actorhost.host.calling.caller import current_caller
from actorhost.host.node import Node
from actorhost.host.wakes.dispatcher import Dispatcher
from actorhost.store.files.layout import INDEX_FILE
from actorhost.testing.deployment import has_open_turn
from actorhost.testing.faults import DISK_FAULTS, HOST_FAULTS, Fault, Strike, is_users
from actorhost.testing.machine import Machine

UNNOTICED = "unnoticed"
"""The situation after a fault that leaves the program as it would have been without."""

_SERVICES = os.path.dirname(actorhost.store.__file__) + os.sep, inspect.getfile(Timers), inspect.getfile(Dispatcher)
"""The files of the tasks that run none of the user's code. They only commit, and wake others."""
_OURS = os.path.dirname(actorhost.__file__) + os.sep
_SLEEPS = {each.__code__ for each in (trio.sleep, trio.sleep_until, trio.sleep_forever, trio.lowlevel.checkpoint)}


class Likeness(trio.abc.Instrument):
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._moment = 0
        self._woken: set[trio.lowlevel.Task] = set()
        self._dismissed: set[trio.lowlevel.Task] = set()
        """Woken too, but they will run none of the user's code."""
        self._commits: Counter[ObjectId] = Counter()
        """Those of this moment."""
        self._unsynced: set[ObjectId] = set()
        self._answering: set[ObjectId | None] = set()
        """Those that have been called, and may not have answered yet."""
        self._generators: weakref.WeakSet[Any] = weakref.WeakSet()
        """The objects' own. One that stands at a `yield` is on no task's stack, and a kill closes it."""

    def before_run(self) -> None:
        trios = sys.get_asyncgen_hooks().firstiter

        def first_iterated(generator: Any) -> None:
            if current_caller.get(None) is not None and is_users(generator.ag_frame):
                self._generators.add(generator)
            if trios is not None:
                trios(generator)

        sys.set_asyncgen_hooks(firstiter=first_iterated)  # trio puts back the hooks that it found.

    def task_scheduled(self, task: trio.lowlevel.Task) -> None:
        if _is_service(task):
            return
        if _is_dismissed_supervisor(task) and self._is_alone():
            self._dismissed.add(task)
        else:
            self._woken.add(task)

    def _is_alone(self) -> bool:
        """Otherwise an object that falls idle may be noticed, or have another make room."""
        nodes = self._machine.deployment.nodes if self._machine.deployment else ()
        return len(nodes) == 1 and len(nodes[0].activations) == 1 and not self._has_audience(nodes[0])

    def _is_only_ours(self, task: trio.lowlevel.Task) -> bool:
        return task in self._dismissed or _is_service(task)

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        self._woken.discard(task)

    def task_stepped(self, task: trio.lowlevel.Task) -> None:
        if not self._is_only_ours(task):
            self.move_on()
        self._dismissed.discard(task)

    def move_on(self) -> None:
        """The user's code may have run."""
        self._moment += 1
        self._commits.clear()

    def come_to(self, point: str, id: ObjectId | None) -> None:
        is_claim = point.startswith("step:") and point.endswith(":before")  # Its task has only just been woken.
        is_ours = trio.lowlevel.in_trio_task() and self._is_only_ours(trio.lowlevel.current_task())
        if not (is_claim or is_ours or point.startswith("await:")):
            self.move_on()
        if id is not None and point == "commit:after":
            self._commits[id] += 1
            self._unsynced.add(id)
        elif point == "commit:synced":
            self._unsynced.discard(id)
            if id in self._answering and not self._has_calls_or_writes(id):
                self._answering.remove(id)
        elif point.startswith("call:"):
            self._answering.add(id)

    def _has_calls_or_writes(self, id: ObjectId | None) -> bool:
        nodes = self._machine.deployment.nodes if self._machine.deployment else ()
        found = (node.activations.get(id.hex) for node in nodes if id)
        return any(each and each.in_flight.calls for each in found) or has_open_turn(self._machine.deployment, id)

    def leave(self, point: str) -> None:
        """What a commit lets out wakes a task, unless it is a socket's message."""
        has_sockets = (deployment := self._machine.deployment) and any(node.rooms for node in deployment.nodes)
        if point.startswith(("step:", "call:")) or (point == "commit:synced" and has_sockets):
            self.move_on()

    def situation_after(self, strike: Strike, id: ObjectId | None) -> Hashable:
        fault, deployment, stored = strike.fault, self._machine.open_deployment, self._commits.copy()
        if deployment.has("node_crash") or not (fault in {"kill", *HOST_FAULTS} or self._is_as_a_crash(fault, id)):
            return strike
        if id is None and not strike.downtime and self._crash_would_go_unnoticed():
            return UNNOTICED
        # A crash freezes the objects' tasks, whether or not they have been woken.
        woken = sum(not (fault in HOST_FAULTS and _is_objects(task)) for task in self._woken)
        when = self._moment, woken, self._machine.time.seconds
        if fault == "disk_failure" and id is not None:
            stored[id] += 1
        elif fault == "power_loss":
            stored.subtract(self._unsynced)
        elif fault == "crash" and id and strike.point.startswith("await:") and has_open_turn(deployment, id):
            stored[id] += 1
        dies = id if fault == "kill" and id is not None and not self._kill_is_a_crash(id) else None
        return when, dies, strike.downtime, frozenset((each, count) for each, count in stored.items() if count)

    def _crash_would_go_unnoticed(self) -> bool:
        """It would while the host has only its index in hand: no object's code is alive, and nobody waits for it."""
        machine = self._machine
        [node] = machine.open_deployment.nodes
        if self._has_audience(node) or any(path.name != INDEX_FILE for path in machine.disk_state.unsynced):
            return False
        if not all(map(_is_only_opening, node.activations.values())):
            return False
        tasks = descendants(trio.lowlevel.current_root_task() or trio.lowlevel.current_task())
        return not any(_is_objects(task) or _awaits_reply(task) for task in tasks if not machine.dead_code.has(task))

    def _has_audience(self, node: Node) -> bool:
        """Whether there is code that could hear of a fault in ways that are not followed here."""
        machine = self._machine
        is_listened_to = machine.open_deployment.settings.on_event is not None or machine.witness.has_stop_hooks
        return is_listened_to or bool(node.rooms) or machine.time.asyncio_loop is not None

    def _is_as_a_crash(self, fault: Fault | int, id: ObjectId | None) -> bool:
        """A fault of the disk resets its object too, but has an error of its own for callers, and comes a bit later."""
        is_quiet = not self._woken and id not in self._answering
        return fault in DISK_FAULTS and id is not None and is_quiet and self._kill_is_a_crash(id)

    def _kill_is_a_crash(self, id: ObjectId) -> bool:
        """It is if nothing else would die, and no code would hear of it."""
        machine = self._machine
        [node] = machine.open_deployment.nodes
        if node.activations.keys() != {id.hex} or self._has_audience(node):
            return False
        if any(each.ag_frame is not None and _handles(each.ag_code) for each in self._generators):
            return False
        running = traceback.walk_stack(sys._getframe()) if trio.lowlevel.in_trio_task() else ()
        running = itertools.takewhile(lambda each: each[0].f_code.co_name != "unrolled_run", running)
        if any(is_users(frame) and _handles(frame.f_code) for frame, _ in running):
            return False
        return all(map(_dies_at_once, descendants(node.activations[id.hex].task)))


def _dies_at_once(task: trio.lowlevel.Task) -> bool:
    """Other awaits may return though they are cancelled, as a thread's or a free lock's does, and the code goes on."""
    stops = True
    for frame in frames_of(task.coro):
        if is_users(frame):
            if _handles(frame.f_code):
                return False
            stops = False
        elif frame.f_code in _SLEEPS or frame.f_code.co_filename.startswith(_OURS):
            stops = True
    return stops


def _is_only_opening(activation: Activation) -> bool:
    """One that still waits for its predecessor is not, since that may be removing the object."""
    return activation.state is State.OPENING and not (activation.in_flight or activation.has_open_predecessor)


def _awaits_reply(task: trio.lowlevel.Task) -> bool:
    """The host's own tasks do so only in someone's service."""
    return any(frame.f_code.co_qualname == Reply.wait.__qualname__ for frame in frames_of(task.coro))


def _is_objects(task: trio.lowlevel.Task) -> bool:
    return task.context.get(current_caller) is not None


def _is_service(task: trio.lowlevel.Task) -> bool:
    code = getattr(task.coro, "cr_code", None)
    return code is not None and code.co_filename.startswith(_SERVICES)


def _is_dismissed_supervisor(task: trio.lowlevel.Task) -> bool:
    """It has supervised an attempt that is over."""
    frames = (frame for frame in frames_of(task.coro) if frame.f_code is Attempt._supervise.__code__)
    return any(frame.f_locals["self"].over for frame in frames)


@functools.lru_cache(maxsize=1024)
def _handles(code: CodeType) -> bool:
    """Whether it has a `try` or a `with`."""
    return any(instruction.opname == "PUSH_EXC_INFO" for instruction in dis.get_instructions(code))
