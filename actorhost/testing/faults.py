"""What can go wrong, and where."""

from __future__ import annotations

import asyncio
import contextlib
import os
import site
import sysconfig
import weakref
from collections.abc import Mapping
from datetime import timedelta
from types import FrameType
from typing import Literal, TypeAlias, cast, get_args

import attrs
import trio

import actorhost
from actorhost.core.bridge.tracking import TrackedTask
from actorhost.core.bridge.waits import Awaited, awaited_by
from actorhost.core.checks import check_choice, check_count, check_text
from actorhost.core.frames import frames_of
from actorhost.core.ids import ObjectId
from actorhost.core.text import printable
from actorhost.host.calling.caller import current_caller

Fault: TypeAlias = Literal[
    "kill", "crash", "power_loss", "torn_power_loss", "evict", "disk_failure", "disk_full",
    "node_crash", "node_pause", "partition", "store_outage",
    "step_error", "step_error_after", "step_timeout", "step_outage",
]  # fmt: skip

FAULTS: tuple[Fault, ...] = get_args(Fault)
DEFAULT_FAULTS: tuple[Fault, ...] = tuple(fault for fault in FAULTS if fault != "step_outage")
STEP_FAULTS = frozenset(fault for fault in FAULTS if fault.startswith("step_"))
HOST_FAULTS = frozenset({"crash", "power_loss", "torn_power_loss"})
DISK_FAULTS = frozenset({"disk_failure", "disk_full"})
CLUSTER_FAULTS = frozenset({"node_crash", "node_pause", "partition", "store_outage"})

_NOT_USERS = (*(os.path.dirname(package.__file__ or "") + os.sep for package in (actorhost, trio)), contextlib.__file__)
_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


def check_fault(name: object) -> Fault:
    spelled = "_".join(name.replace("-", " ").split()) if isinstance(name, str) else name
    return cast(Fault, check_choice(spelled, FAULTS, "a fault"))


@attrs.frozen
class Strike:
    """A fault, or the action with this number, at the nth time that a point is reached."""

    fault: Fault | int
    point: str
    occurrence: int = 1
    downtime: int = 0
    """For how many microseconds a host stays down."""

    @classmethod
    def parse(cls, fault: object, point: object, occurrence: object) -> Strike:
        return cls(check_fault(fault), check_text(point, "a kill point").strip(), check_count(occurrence, "occurrence"))

    def __str__(self) -> str:
        return self.describe({})

    def describe(self, actions: Mapping[int, str]) -> str:
        if isinstance(self.fault, str):
            what = self.fault.replace("_", " ")
        else:
            what = f"action {self.fault}" + (f", {printable(actions[self.fault])}," if self.fault in actions else "")
        again = f" (occurrence {self.occurrence})" if self.occurrence > 1 else ""
        down = f", with {timedelta(microseconds=self.downtime)} of downtime" if self.downtime else ""
        return f"{what} at {printable(self.point)}{again}{down}"


@attrs.define
class Trigger:
    """A strike that waits for its point, which a user may give by its first parts, and narrow to one object."""

    strike: Strike
    id: ObjectId | None = None
    exact: bool = False
    seen: int = 0

    def fires(self, point: str, id: ObjectId | None) -> bool:
        wanted = self.strike.point
        if (point == wanted or (not self.exact and point.startswith(f"{wanted}:"))) and self.id in (None, id):
            self.seen += 1
            return self.seen == self.strike.occurrence
        return False


def is_users(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_NOT_USERS)


def is_programs_file(path: str) -> bool:
    return bool(path) and not path.startswith((*_NOT_USERS, *_INSTALLED))


def await_point(task: trio.lowlevel.Task) -> tuple[str, ObjectId] | None:
    """The await at which a task has just been suspended, if it is in the code of a live object."""
    caller = task.context.get(current_caller)
    if caller is None or caller.stopped:
        return None
    users = list(filter(is_users, frames_of(task.coro)))
    return (_point_at(users[-1]), caller.id) if users else None


def _point_at(frame: FrameType) -> AwaitPoint:
    point = AwaitPoint(f"await:{frame.f_code.co_name}:{frame.f_lineno}")
    point.file, point.line = frame.f_code.co_filename, frame.f_lineno
    return point


class AwaitPoint(str):
    """The name of a kill point, which also knows its place in the source."""

    file: str
    line: int


class AsyncioAwaits:
    """The same for asyncio tasks. An await is one point, however often its library suspends the task."""

    def __init__(self) -> None:
        self._last_awaited: weakref.WeakKeyDictionary[TrackedTask, object] = weakref.WeakKeyDictionary()

    def point(self, task: TrackedTask, in_exchange: bool) -> tuple[str, ObjectId] | None:
        """In an exchange with a socket, only the awaits that are sure to suspend the task count."""
        caller = task.group.trio_task.context.get(current_caller)
        if caller is None or caller.stopped:
            return None
        frames, package = frames_of(task.coroutine), type(getattr(caller, "object", None)).__module__.partition(".")[0]
        if not (users := [index for index, frame in enumerate(frames) if _is_programs_own(frame, package)]):
            return None
        frame, *below = frames[users[-1] :]
        sleeps = below and below[0].f_code is asyncio.sleep.__code__
        if in_exchange and not (sleeps or awaited_by(task) is Awaited.HOST):
            return None
        awaited, self._last_awaited[task] = self._last_awaited.get(task), below[0] if below else None
        return None if below and below[0] is awaited else (_point_at(frame), caller.id)


def _is_programs_own(frame: FrameType, package: str) -> bool:
    """What is installed is a library, unless the object's class comes from its package."""
    is_installed = frame.f_code.co_filename.startswith(_INSTALLED)
    return is_users(frame) and (not is_installed or str(frame.f_globals.get("__name__")).partition(".")[0] == package)
