"""The record of a simulation: in full as a trace, and in brief as a story."""

from __future__ import annotations

import itertools
import traceback
from collections import defaultdict
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from actorhost.core.events import Event
from actorhost.core.ids import ObjectId
from actorhost.core.text import printable
from actorhost.testing.clock import VirtualTime

STORY_LINES_AROUND = 25
"""A long story keeps this many lines on each side of a fault, and at its end."""
STORY_ERROR_CHARACTERS = 300

_TOLD = {
    "object:started": "wakes",
    "object:hibernated": "hibernates",
    "object:evicted": "is evicted",
    "object:deleted": "is deleted",
    "alarm:started": "alarm() begins",
    "schedule:execute": "callback {callback!r} begins",
    "schedule:retry": "callback {callback!r} begins (attempt {attempt})",
    "task:accepted": "run of {definition!r} accepted",
    "task:attempt:interrupted": "run was cut off, and replays",
    "task:attempt:started": "handler starts (attempt {attempt})",
    "task:event": "event {event_type!r} arrives",
    "task:waiting": "run parks ({reason})",
    "task:continued": "run continues as new",
    "task:compensating": "run begins to compensate",
    "task:completed": "run completes",
    "task:failed": "run fails",
    "task:cancelled": "run is cancelled",
}


class _Line(NamedTuple):
    seconds: float
    id: ObjectId | None
    text: str
    told: str | None = None
    """How the story has it, if at all."""
    fault: bool = False


class Timeline:
    def __init__(self, time: VirtualTime, directory: Path) -> None:
        self.points: set[str] = set()
        self._time = time
        self._directory = str(directory)
        self._lines: list[_Line] = []

    def __len__(self) -> int:
        return len(self._lines)

    def note(self, id: ObjectId | None, text: str) -> None:
        self._lines.append(_Line(self._time.seconds, id, text, text))

    def note_fault(self, id: ObjectId | None, text: str) -> None:
        self._lines.append(_Line(self._time.seconds, id, text, f"*** {text} ***", fault=True))

    def note_point(self, point: str, id: ObjectId | None) -> None:
        self.points.add(point)
        if not point.startswith("await:"):  # Those are only looked for when a fault may strike at one.
            self._lines.append(_Line(self._time.seconds, id, point, _tell_point(point)))

    def note_event(self, event: Event, *, closing: bool) -> None:
        id = None if event.id is None else ObjectId(event.namespace, event.id, event.name)
        text = event.type + "".join(f" {key}={value}" for key, value in event.payload.items())
        # A capability of the user's may emit one of our types, with another payload.
        told = _TOLD[event.type].format_map(defaultdict(str, event.payload)) if event.type in _TOLD else None
        if closing and event.type == "object:evicted":
            told = "stops, as the host closes"
        if event.error is not None:
            error = self.without_directory("".join(traceback.format_exception_only(event.error)).strip())
            error = error.removeprefix(f"{type(event.error).__module__}.")
            told = (
                f"{told or event.type}: {error[:STORY_ERROR_CHARACTERS]}{'...' * (len(error) > STORY_ERROR_CHARACTERS)}"
            )
        self._lines.append(_Line(self._time.seconds, id, self.without_directory(text), told))

    def without_directory(self, text: str) -> str:
        """Each run has another."""
        return text.replace(self._directory, ".")

    def first_difference(self, other: Timeline, length: int | None) -> int | None:
        pairs = itertools.zip_longest(self._lines[:length], other._lines[:length])
        return next(
            (at for at, (own, theirs) in enumerate(pairs) if not (own and theirs and own[:3] == theirs[:3])), None
        )

    def lines(self) -> list[str]:
        return [_format(line, line.text) for line in self._lines]

    def story(self) -> list[str]:
        told = [line for line in self._lines if line.told is not None]
        marks = [at for at, line in enumerate(told) if line.fault] + [len(told)]
        width = max((len(_time(line)) for line in told), default=0)
        story = []
        for kept, group in itertools.groupby(
            enumerate(told), lambda pair: any(abs(pair[0] - mark) <= STORY_LINES_AROUND for mark in marks)
        ):
            lines = [line for _, line in group]
            story += (
                [_format(line, line.told or "", width) for line in lines] if kept else [f"... {len(lines)} more ..."]
            )
        return story


def _tell_point(point: str) -> str | None:
    kind, _, rest = point.partition(":")
    if kind == "step":
        name, _, side = rest.rpartition(":")
        return f"step {name!r} {'begins' if side == 'before' else 'ends'}"
    if kind == "call":
        return f"call {rest}()"
    return "commit" if point == "commit:synced" else None


def _time(line: _Line) -> str:
    return str(timedelta(seconds=line.seconds))


def _format(line: _Line, text: str, width: int = 0) -> str:
    who = "host" if line.id is None else repr(line.id)
    return f"{_time(line):>{width}}  {who}  {printable(text)}"
