"""`open_host`, which chooses the store and the router, and puts a host together from them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Callable, Iterable
from pathlib import Path

from actorhost.control import listening
from actorhost.core.clock import MockedClock, time_is_mocked
from actorhost.core.events import Event
from actorhost.core.times import Duration
from actorhost.core.versions import check_sqlite
from actorhost.core.world import World
from actorhost.host.api.classes import public_methods
from actorhost.host.api.object import Classes
from actorhost.host.handle import Host, HostRunner, node_of
from actorhost.host.settings import DRAIN, HIBERNATE_AFTER, Settings, check_settings
from actorhost.store.files.disk import Disk, InlineDisk
from actorhost.store.local.classes import ClassOutline
from actorhost.store.local.store import LocalStore


@contextlib.asynccontextmanager
async def open_host(
    directory: str | os.PathLike[str],
    classes: Classes,
    *,
    env: object = None,
    hibernate_after: Duration = HIBERNATE_AFTER,
    max_resident: int | None = None,
    drain: Duration = DRAIN,
    retired: Iterable[str] = (),
    on_event: Callable[[Event], object] | None = None,
) -> AsyncIterator[Host]:
    """Host the objects of `classes`, with their files in `directory`, for the length of an `async with` block.

    Leaving the block, by cancellation too, is a clean shutdown. No new step or job begins, the calls, steps and jobs
    that are running get the time `drain` to end, and the rest resumes under the next host. Each object gets `env` as
    `self.env`. An object leaves memory when it has been idle for `hibernate_after`, or is the longest idle of more than
    `max_resident`.

    A class that looks like another one renamed is refused, since its objects would all seem empty. `retired` lists the
    namespaces that have lost their class on purpose.
    """
    settings = check_settings(
        classes,
        env=env,
        hibernate_after=hibernate_after,
        max_resident=max_resident,
        drain=drain,
        retired=retired,
        on_event=on_event,
    )
    world, disk = (World(MockedClock()), InlineDisk()) if time_is_mocked() else (World(), Disk())
    store = local_store(directory, settings, disk, world)
    async with HostRunner(settings, world).run(store, store.path) as host:
        with node_of(host).stalls.enabled(), listening(host, store.directory):
            yield host


def local_store(directory: str | os.PathLike[str], settings: Settings, disk: Disk, world: World) -> LocalStore:
    check_sqlite()
    outlines = {name: ClassOutline(cls.__name__, public_methods(cls)) for name, cls in settings.classes.items()}
    return LocalStore(Path(directory).expanduser().absolute(), outlines, settings.retired, disk, world)
