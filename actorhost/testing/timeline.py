"""The record of a simulation: in full as a trace, and in brief as a story."""

from __future__ import annotations

import difflib
import itertools
import linecache
import operator
import os
import traceback
from collections import defaultdict
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from actorhost.core.events import Event
from actorhost.core.ids import ObjectId
from actorhost.core.text import printable
from actorhost.testing.clock import VirtualTime
from actorhost.testing.faults import AwaitPoint

STORY_LINES_AROUND = 25
"""A long story keeps this many lines on each side of a fault, and at its end."""
STORY_ERROR_CHARACTERS = 300
MOST_COMPARED = 4_000_000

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
        self.in_detail = False
        """Whether to keep what only a story needs."""
        self._lines: list[_Line] = []
        self._asides: dict[int, list[_Line]] = defaultdict(list)
        """More for the story, by the number of lines before it."""
        self._runs: set[tuple[ObjectId | None, object]] = set()
        """Those that the story has introduced."""

    def __len__(self) -> int:
        return len(self._lines)

    def __getstate__(self) -> dict[str, object]:
        """A worker sends one that has ended, and its clock would bring the whole machine along."""
        return vars(self) | {"_time": None}

    def note(self, id: ObjectId | None, text: str) -> None:
        self._lines.append(_Line(self._time.seconds, id, text, text))

    def note_fault(self, id: ObjectId | None, text: str, point: str = "") -> None:
        self._lines.append(_Line(self._time.seconds, id, text, f"*** {text} ***", fault=True))
        if isinstance(point, AwaitPoint):
            source = linecache.getline(point.file, point.line).strip()
            self.tell(id, lambda: f"was at {os.path.basename(point.file)}, line {point.line}: {source}")

    def tell(self, id: ObjectId | None, text: Callable[[], str]) -> None:
        """Add to the story, and not to the trace."""
        if self.in_detail:
            told = self.without_directory(text())
            self._asides[len(self._lines)].append(_Line(self._time.seconds, id, "", told))

    def retell(self, point: str, text: Callable[[], str]) -> None:
        """Say more of a point that has just been reached."""
        if self.in_detail:
            for at in range(len(self._lines) - 1, max(len(self._lines) - 4, -1), -1):
                if self._lines[at].text == point:
                    self._lines[at] = self._lines[at]._replace(told=self.without_directory(text()))
                    break

    def note_point(self, point: str, id: ObjectId | None) -> None:
        self.points.add(point)
        if not point.startswith("await:"):  # Those are only looked for when a fault may strike at one.
            self._lines.append(_Line(self._time.seconds, id, point, _tell_point(point)))

    def note_event(self, event: Event, *, closing: bool) -> None:
        id = None if event.id is None else ObjectId(event.namespace, event.id, event.name)
        text = event.type + "".join(f" {key}={value}" for key, value in event.payload.items())
        if self.in_detail and event.source == "tasks" and "run_id" in event.payload:
            self._introduce_run(id, event)
        # A capability of the user's may emit one of our types, with another payload.
        told = _TOLD[event.type].format_map(defaultdict(str, event.payload)) if event.type in _TOLD else None
        if closing and event.type == "object:evicted":
            told = "stops, as the host closes"
        if told == "run parks (interrupted)":
            told = None  # The next line says why: a shutdown, or its compensations.
        if event.error is not None:
            error = self.without_directory("".join(traceback.format_exception_only(event.error)).strip())
            error = error.removeprefix(f"{type(event.error).__module__}.")
            told = (
                f"{told or event.type}: {error[:STORY_ERROR_CHARACTERS]}{'...' * (len(error) > STORY_ERROR_CHARACTERS)}"
            )
        self._lines.append(_Line(self._time.seconds, id, self.without_directory(text), told))

    def _introduce_run(self, id: ObjectId | None, event: Event) -> None:
        """An event is sent once its write is synced, so a fault can keep a run and lose the news of it."""
        is_new = (run := (id, event.payload["run_id"])) not in self._runs
        if is_new and event.type != "task:accepted" and any(line.fault for line in self._lines):
            self.tell(id, lambda: f"finds a run of {event.payload.get('definition')!r}, stored just before the fault")
        self._runs.add(run)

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

    def _told(self) -> list[_Line]:
        lines = list(self._asides.get(0, ()))
        for count, line in enumerate(self._lines, 1):
            lines += [line, *self._asides.get(count, ())]
        return [line for line in lines if line.told is not None]

    def story(self, clean: Timeline | None = None) -> list[str]:
        """Beside a `clean` run, the lines that it lacks are marked with +, and those that only it has with -."""
        told = _marked(self._told(), None if clean is None else clean._told())
        faults = [at for at, (_, line) in enumerate(told) if line.fault] + [len(told)]
        width = max((len(_time(line)) for _, line in told), default=0)
        story = []
        for kept, group in itertools.groupby(
            enumerate(told), lambda pair: any(abs(pair[0] - at) <= STORY_LINES_AROUND for at in faults)
        ):
            lines = [f"{mark} {_format(line, line.told or '', width)}" for _, (mark, line) in group]
            story += lines if kept else [f"  ... {len(lines)} more ..."]
        return story


def _marked(lines: list[_Line], clean: list[_Line] | None) -> list[tuple[str, _Line]]:
    if clean is None or len(lines) * len(clean) > MOST_COMPARED:
        return [(" ", line) for line in lines if not _is_empty_answer(line)]
    before, after = ([(line.id, line.told) for line in each] for each in (clean, lines))
    # The common start is set apart, so that of two lines that are alike the second is the new one.
    alike = sum(1 for _ in itertools.takewhile(bool, map(operator.eq, before, after)))
    marked, missing = [(" ", line) for line in lines[:alike]], []
    lines, clean = lines[alike:], clean[alike:]
    for change, i, j, k, m in difflib.SequenceMatcher(None, before[alike:], after[alike:], False).get_opcodes():
        marked += [(" " if change == "equal" else "+", line) for line in lines[k:m]]
        # What the clean run did, and this one has done nowhere.
        missing += [line for line in clean[i:j] if _is_work(line) and (line.id, line.told) not in after]
    marked += [("-", line) for line in missing]
    answered = {(line.id, (line.told or "").partition("(")[0]) for line in missing if not _is_empty_answer(line)}
    return [
        (mark, line)
        for mark, line in marked
        if not _is_empty_answer(line) or (mark == "+" and (line.id, (line.told or "").partition("(")[0]) in answered)
    ]


def _is_empty_answer(line: _Line) -> bool:
    """It is worth telling only in the place of another."""
    return not line.text and (line.told or "").endswith("() returns None")


def _is_work(line: _Line) -> bool:
    return line.text.startswith(("step:", "call:", "task:completed", "schedule:", "alarm:")) or not line.text


def _tell_point(point: str) -> str | None:
    kind, _, rest = point.partition(":")
    if kind == "step":
        name, _, side = rest.rpartition(":")
        return f"step {name!r} {'begins' if side == 'before' else 'ends'}"
    return f"call {rest}()" if kind == "call" else None


def _time(line: _Line) -> str:
    return str(timedelta(seconds=line.seconds))


def _format(line: _Line, text: str, width: int = 0) -> str:
    who = "host" if line.id is None else repr(line.id)
    return f"{_time(line):>{width}}  {who}  {printable(text)}"
