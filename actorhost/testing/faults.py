"""What can go wrong, and where."""

from __future__ import annotations

import contextlib
import os
from types import FrameType
from typing import Literal, TypeAlias

import attrs
import trio

import actorhost
from actorhost.host.ids import ObjectId

Fault: TypeAlias = Literal["kill", "crash", "power_loss", "torn_power_loss"]

_NOT_USERS = (*(os.path.dirname(package.__file__ or "") + os.sep for package in (actorhost, trio)), contextlib.__file__)


@attrs.define
class Trigger:
    """A fault that waits for the nth time that a point is reached, by one object or by any."""

    point: str
    fault: Fault
    occurrence: int
    id: ObjectId | None
    seen: int = 0

    def fires(self, point: str, id: ObjectId | None) -> bool:
        if (point == self.point or point.startswith(f"{self.point}:")) and self.id in (None, id):
            self.seen += 1
            return self.seen == self.occurrence
        return False


def await_point(task: trio.lowlevel.Task) -> str | None:
    """The name of the await at which a task has just been suspended, if it is in the user's code."""
    innermost: FrameType | None = None
    for frame, _ in task.iter_await_frames():
        if not frame.f_code.co_filename.startswith(_NOT_USERS):
            innermost = frame
    return innermost and f"await:{innermost.f_code.co_name}:{innermost.f_lineno}"
