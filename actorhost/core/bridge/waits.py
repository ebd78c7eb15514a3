"""What a suspended asyncio task is waiting for, going by the code in which it waits."""

from __future__ import annotations

import asyncio
import enum
import gc
import itertools
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType

from actorhost.core.bridge.tracking import TrackedTask

_LOCKS = {"Barrier", "CapacityLimiter", "Condition", "Lock", "Semaphore"}
_RESUMABLE = (CoroutineType, GeneratorType, AsyncGeneratorType)


class Awaited(enum.Enum):
    NOTHING = enum.auto()
    TASKS = enum.auto()
    """Others of its group, as in `gather` or at the end of a task group."""
    SIGNAL = enum.auto()
    """An event or a queue."""
    LOCK = enum.auto()
    TIME = enum.auto()
    HOST = enum.auto()
    """A step, a stub or a commit."""
    OUTSIDE = enum.auto()
    """A socket or a thread, for all that can be told."""


def frames_of(task: TrackedTask) -> list[FrameType]:
    """Outermost first."""
    frames, awaited = [], task.coroutine
    while awaited is not None:
        if isinstance(awaited, CoroutineType):
            frame, awaited = awaited.cr_frame, awaited.cr_await
        elif isinstance(awaited, GeneratorType):
            frame, awaited = awaited.gi_frame, awaited.gi_yieldfrom
        elif isinstance(awaited, AsyncGeneratorType):
            frame, awaited = awaited.ag_frame, awaited.ag_await
        else:  # What `async for` and `__await__` give has no attribute for what it wraps.
            frame, awaited = None, next((x for x in gc.get_referents(awaited) if isinstance(x, _RESUMABLE)), None)
        if frame is not None:
            frames.append(frame)
    return frames


def awaited_by(task: TrackedTask) -> Awaited:
    if not asyncio.isfuture(waiter := task.waiter) or waiter.done():
        return Awaited.NOTHING
    frames = frames_of(task)
    if frames and (_module(frames[-1]), frames[-1].f_code.co_name) == ("asyncio.tasks", "wait_for"):
        waiter = frames.pop().f_locals["fut"]
    if type(waiter).__module__ == "asyncio.tasks":  # `gather` has its own kind of future.
        return Awaited.TASKS
    if frames and _module(frames[-1]).startswith("actorhost."):
        return Awaited.HOST
    if isinstance(waiter, asyncio.Task):
        return Awaited.TASKS if getattr(waiter.get_coro(), "group", None) is task.children_group else Awaited.OUTSIDE
    plumbing = list(itertools.takewhile(lambda each: _module(each).startswith(("asyncio.", "anyio.")), frames[::-1]))
    owners = [frame.f_code.co_qualname.partition(".")[0] for frame in plumbing]
    if not owners or any("Socket" in owner for owner in owners):
        return Awaited.OUTSIDE
    if _LOCKS.intersection(owners):
        return Awaited.LOCK
    if owners[0] in ("Event", "Queue"):
        return Awaited.SIGNAL
    if owners[0] == "sleep":
        return Awaited.TIME
    if owners[0] == "_wait" and all(type(each) is asyncio.Future for each in plumbing[0].f_locals["fs"]):
        return Awaited.OUTSIDE  # `asyncio.wait` with no task among its futures, which is how anyio waits for a thread.
    return Awaited.TASKS if owners[0] == "TaskGroup" or _module(plumbing[0]) == "asyncio.tasks" else Awaited.OUTSIDE


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
