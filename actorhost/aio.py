"""The same host and stubs for asyncio programs. Objects stay trio code, which runs on asyncio's loop as a guest."""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator
from typing import Any, Unpack

import outcome
import trio

from actorhost.core.crossing import TrioTask, run_in_asyncio, to_the_end
from actorhost.core.errors import UsageError
from actorhost.host.host import Classes, Host, HostOptions
from actorhost.host.host import open_host as open_trio_host

__all__ = ["open_host", "run_in_asyncio"]


@contextlib.asynccontextmanager
async def open_host(
    directory: str | os.PathLike[str], classes: Classes, **options: Unpack[HostOptions]
) -> AsyncIterator[Host]:
    """Like `actorhost.open_host`, in an asyncio task. Its stubs can be awaited from any task on this loop."""
    async with _Guest.shared():
        opened: asyncio.Future[Host] = asyncio.get_running_loop().create_future()

        async def hold() -> None:
            async with open_trio_host(directory, classes, **options) as host:
                opened.set_result(host)
                await trio.sleep_forever()

        holder = TrioTask(hold)
        try:
            either: list[asyncio.Future[Any]] = [opened, holder.ended]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if opened.done():
                yield opened.result()
        finally:
            holder.cancel()
            await holder.join()


class _Guest:
    """A thread can have one trio run, so all the hosts on a loop share it."""

    _current = threading.local()

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self._users = 0
        self._unused = trio.Event()
        self._ended: asyncio.Future[None] = loop.create_future()

        def done(result: outcome.Outcome[None]) -> None:
            self._ended.set_result(None)
            result.unwrap()

        trio.lowlevel.start_guest_run(
            self._unused.wait,
            run_sync_soon_threadsafe=loop.call_soon_threadsafe,
            run_sync_soon_not_threadsafe=loop.call_soon,
            done_callback=done,
            host_uses_signal_set_wakeup_fd=True,
        )

    @classmethod
    @contextlib.asynccontextmanager
    async def shared(cls) -> AsyncIterator[None]:
        if trio.lowlevel.in_trio_task():
            raise UsageError("actorhost.aio is for asyncio programs. Under trio, use actorhost.open_host.")
        while (guest := getattr(cls._current, "guest", None)) and not guest._users and not guest._ended.done():
            await asyncio.shield(guest._ended)
        if guest is None or guest._ended.done():
            guest = cls._current.guest = cls()
        guest._users += 1
        try:
            yield
        finally:
            guest._users -= 1
            if not guest._users:
                guest._unused.set()
                await to_the_end(guest._ended)
