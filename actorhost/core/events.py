"""What the runtime tells its operator."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import logging
from collections.abc import Callable, Container, Mapping
from datetime import datetime
from typing import Any, Protocol

import attrs

from actorhost.core.calling import call_plainly
from actorhost.core.errors import InvalidInputError
from actorhost.core.ids import ObjectId
from actorhost.core.times import to_datetime

logger = logging.getLogger("actorhost")


@attrs.frozen
class Event:
    """Something that happened to an object.

    `type` reads like "task:completed", and `source` is "host", "lifecycle" or a capability's name. `id` and `name` are
    the object's. `error` is set where the event reports a failure.
    """

    type: str
    source: str
    namespace: str
    id: str | None
    name: str | None
    payload: Mapping[str, Any]
    timestamp: datetime
    error: BaseException | None = None


def check_sink(sink: Callable[[Event], object] | None) -> Callable[[Event], object] | None:
    if sink is not None and (not callable(sink) or inspect.iscoroutinefunction(sink)):
        raise InvalidInputError("on_event must be a plain function that takes an Event; it is not awaited")
    return sink


class EventCounter(Protocol):
    @property
    def counted(self) -> Container[str]:
        """The types of event that it needs, besides all that report a failure."""

    def count(self, event: Event) -> None: ...


class Reporter:
    """Hands each event to `logging`, to any metrics, and to the host's `on_event`, which cannot fail the emitter."""

    def __init__(
        self,
        sink: Callable[[Event], object] | None,
        now: Callable[[], int],
        interrupt: Callable[[], None],
        counter: EventCounter | None,
    ) -> None:
        self._counter = counter
        self._counted = () if counter is None else counter.counted
        self._sink = sink
        self._now = now
        self._context = contextvars.copy_context()
        self.interrupt = interrupt
        """Passes on to the program a Ctrl-C that has landed where it cannot be raised."""
        self.delivering = False
        self.muted = False
        """Set for a host that has crashed in the simulator, and must not be heard from again."""

    @property
    def listening(self) -> bool:
        """Whether an event that reports no failure would go anywhere."""
        return self._sink is not None or logger.isEnabledFor(logging.DEBUG)

    def wants(self, type: str) -> bool:
        """Like `listening`, for one type of event. Metrics need only a few, and the rest are then never made."""
        return self._sink is not None or type in self._counted or logger.isEnabledFor(logging.DEBUG)

    def event(
        self, type: str, id: ObjectId | None, payload: Mapping[str, object], error: BaseException | None, source: str
    ) -> Event:
        namespace, digits, name = ("", None, None) if id is None else (id.namespace, id.hex, id.name)
        return Event(type, source, namespace, digits, name, payload, to_datetime(self._now()), error)

    def report(
        self, type: str, id: ObjectId | None, payload: Mapping[str, object] = {}, error: BaseException | None = None
    ) -> None:
        """Deliver one of the host's own events now."""
        if (error is not None or self.wants(type)) and not self.muted:
            self.deliver(self.event(type, id, dict(payload), error, "host"))

    def log(self, event: Event) -> None:
        level = logging.DEBUG if event.error is None else logging.ERROR
        who = event.id if event.name is None else event.name
        line = "%s %s(%.80r) %r", event.type, event.namespace, who, event.payload
        try:
            logger.log(level, *line, exc_info=event.error)
        except Exception:  # A handler could not print the error, and the host's own tasks must not fail over that.
            with contextlib.suppress(Exception):
                logger.log(level, *line)

    def deliver(self, event: Event) -> None:
        self.log(event)
        if self._counter is not None:
            self._counter.count(event)
        if self._sink is None:
            return
        was_delivering, self.delivering = self.delivering, True
        try:
            # The sink is the host's code, wherever the event came from.
            self._context.copy().run(call_plainly, self._sink, event)
        except KeyboardInterrupt:
            self.interrupt()
        except BaseException:
            logger.exception("on_event raised on %s", event.type)
        finally:
            self.delivering = was_delivering
