"""The options of a host, checked."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

import attrs

from actorhost.core.checks import check_count
from actorhost.core.events import Event, check_sink
from actorhost.core.times import SECOND, Duration, duration_us, seconds_or_forever
from actorhost.host.api.classes import by_namespace, check_retired, outline_of
from actorhost.host.api.object import Classes, DurableObject
from actorhost.host.calling.methods import Outline

HIBERNATE_AFTER = 10
DRAIN = 10


class HostOptions(TypedDict, total=False):
    """See `open_host`."""

    shared: bool
    listen: str | None
    cache: str | os.PathLike[str] | None
    retention: Duration | None
    env: object
    hibernate_after: Duration
    max_resident: int | None
    drain: Duration
    retired: Iterable[str]
    on_event: Callable[[Event], object] | None


@attrs.frozen
class Settings:
    """Times are in seconds."""

    classes: Mapping[str, type[DurableObject[Any]]]
    """By namespace."""
    retired: frozenset[str]
    env: object
    hibernate_after: float
    max_resident: int | None
    drain: float
    on_event: Callable[[Event], object] | None

    @functools.cached_property
    def outlines(self) -> dict[str, Outline]:
        return {namespace: outline_of(cls) for namespace, cls in self.classes.items()}


def check_settings(
    classes: Classes,
    *,
    env: object = None,
    hibernate_after: Duration = HIBERNATE_AFTER,
    max_resident: int | None = None,
    drain: Duration = DRAIN,
    retired: Iterable[str] = (),
    on_event: Callable[[Event], object] | None = None,
) -> Settings:
    return Settings(
        registered := by_namespace(classes),
        check_retired(retired, registered),
        env,
        seconds_or_forever(hibernate_after, "hibernate_after"),
        None if max_resident is None else check_count(max_resident, "max_resident"),
        duration_us(drain, "drain") / SECOND,
        check_sink(on_event),
    )
