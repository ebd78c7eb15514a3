"""What a suspended asyncio task is waiting for, going by the code in which it waits."""

from __future__ import annotations

import asyncio
import enum
import inspect
import itertools
from collections.abc import Iterable
from types import FrameType
from typing import Any

from actorhost.core.bridge.tracking import TrackedTask
from actorhost.core.frames import frames_of

_LOCKS = {"Barrier", "CapacityLimiter", "Condition", "Lock", "Semaphore"}


class Awaited(enum.Enum):
    TASKS = enum.auto()
    """Others of its group, as in `gather` or at the end of a task group."""
    SIGNAL = enum.auto()
    """An event or a queue."""
    OUTSIDE = enum.auto()
    """A socket or a thread, for all that can be told."""
    HOST = enum.auto()
    """A step, a stub or a commit."""
    OTHER = enum.auto()
    """Its turn, a lock or a time."""


def awaited_by(task: TrackedTask) -> Awaited:
    if not asyncio.isfuture(waiter := task.waiter) or waiter.done():
        return Awaited.OTHER
    frames = frames_of(task.coroutine)
    innermost = (_module(frames[-1]), frames[-1].f_code.co_name) if frames else ("", "")
    if innermost == ("asyncio.tasks", "wait_for"):
        waiter = frames.pop().f_locals["fut"]
    members = frames[-1].f_locals["fs"] if innermost == ("asyncio.tasks", "_wait") else _members(waiter)
    if members is not None and all(_is_own(each, task) for each in members):
        return Awaited.TASKS
    if frames and _module(frames[-1]).startswith("actorhost."):
        return Awaited.HOST
    if members is not None or isinstance(waiter, asyncio.Task):
        return Awaited.TASKS if _is_own(waiter, task) else Awaited.OUTSIDE
    plumbing = list(itertools.takewhile(lambda each: _module(each).startswith(("asyncio.", "anyio.")), frames[::-1]))
    owners = [frame.f_code.co_qualname.partition(".")[0] for frame in plumbing]
    if not owners or any("Socket" in owner for owner in owners):
        return Awaited.OUTSIDE
    if owners[0] == "sleep" or _LOCKS.intersection(owners):
        return Awaited.OTHER
    if owners[0] in ("Event", "Queue"):
        return Awaited.SIGNAL
    return Awaited.TASKS if owners[0] == "TaskGroup" or _module(plumbing[0]) == "asyncio.tasks" else Awaited.OUTSIDE


def _members(future: Any) -> Iterable[Any] | None:
    """What it stands for, if it is the future of a `gather` or of a `shield`. asyncio has no public way to ask."""
    if type(future).__module__ == "asyncio.tasks":
        return list(future._children)
    for callback, _ in getattr(future, "_callbacks", None) or ():
        if getattr(callback, "__qualname__", "") == "shield.<locals>._outer_done_callback":
            return [inspect.getclosurevars(callback).nonlocals["inner"]]
    return None


def _is_own(future: Any, task: TrackedTask) -> bool:
    """Whether it needs nothing more, or only the tasks of the same group."""
    if future.done():
        return True
    if isinstance(future, asyncio.Task):
        return getattr(future.get_coro(), "group", None) is task.children_group
    return (members := _members(future)) is not None and all(_is_own(each, task) for each in members)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
