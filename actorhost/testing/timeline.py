"""The record of a simulation."""

from __future__ import annotations

from datetime import timedelta
from pathlib import Path

from actorhost.core.events import Event
from actorhost.host.ids import ObjectId
from actorhost.testing.clock import VirtualTime


class Timeline:
    def __init__(self, time: VirtualTime, directory: Path) -> None:
        self.points: set[str] = set()
        self._time = time
        self._directory = str(directory)
        self._entries: list[tuple[float, ObjectId | None, str]] = []

    def note(self, id: ObjectId | None, text: str) -> None:
        self._entries.append((self._time.seconds, id, text))

    def note_point(self, point: str, id: ObjectId | None) -> None:
        self.points.add(point)
        if not point.startswith("await:"):  # Those are only looked for when a fault may strike at one.
            self.note(id, point)

    def note_event(self, event: Event) -> None:
        id = None if event.id is None else ObjectId(event.namespace, event.id, event.name)
        details = "".join(f" {key}={value}" for key, value in event.payload.items())
        self.note(id, f"{event.type}{details}".replace(self._directory, "."))

    def lines(self) -> list[str]:
        return [
            f"{timedelta(seconds=seconds)}  {'host' if id is None else repr(id)}  {_printable(text)}"
            for seconds, id, text in self._entries
        ]


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]
