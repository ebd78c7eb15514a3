"""The `Network` of a simulated cluster: pipes in memory, which a partition holds up."""

from __future__ import annotations

import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable

import trio

from actorhost.core.wakeup import Wakeup
from actorhost.remote.link import Pipe
from actorhost.remote.server import Listener


class _End:
    """One end of a connection. What is written during a partition arrives after it, as TCP would have it."""

    other: _End

    def __init__(self, port: Port) -> None:
        self.arrived = bytearray()
        self.is_shut = False
        self.wakeup = Wakeup()
        self.port = port
        port.ends[self] = None

    @property
    def _is_parted(self) -> bool:
        return bool(self.port.partitions or self.other.port.partitions)

    def write(self, data: bytes | bytearray) -> int:
        if self.is_shut or (self.other.is_shut and not self._is_parted):
            raise BrokenPipeError
        self.other.arrived += data
        self.other.wakeup.notify()
        return len(data)

    async def wait_writable(self) -> None:
        await trio.lowlevel.checkpoint()

    async def read(self) -> bytes:
        await trio.lowlevel.checkpoint()
        while not self.is_shut:
            if not self._is_parted and (self.arrived or self.other.is_shut):
                data, self.arrived = bytes(self.arrived), bytearray()
                return data
            await self.wakeup.wait()
        return b""

    def shut_down(self) -> None:
        self.is_shut = True
        self.port.ends.pop(self, None)
        self.wakeup.notify()
        self.other.wakeup.notify()


class Port:
    """One process's way to the others. It is its `Network`, and its `Listener` too."""

    def __init__(self, address: str, listening: dict[str, Port]) -> None:
        self.ends: dict[_End, None] = {}
        self.partitions = 0
        """While there is any, it reaches no other process."""
        self._address = address
        self._listening = listening
        self._is_dead = False
        self._arrive, self._arrivals = trio.open_memory_channel[_End](math.inf)

    # Faults

    def cut_off(self) -> None:
        self.partitions += 1

    def reconnect(self) -> None:
        self.partitions -= 1
        for end in self.ends:
            end.wakeup.notify()
            end.other.wakeup.notify()

    def time_out(self) -> None:
        """Both ends of each connection give up, as they do after a long silence."""
        for end in list(self.ends):
            end.shut_down()
            end.other.shut_down()

    def die(self) -> None:
        self._is_dead = True
        self.close(has_successor=False)
        for end in list(self.ends):
            end.shut_down()

    # As the network

    def listen(self, authority: bytes) -> tuple[Listener, str]:
        if not self._is_dead:
            self._listening[self._address] = self
        return self, self._address

    @contextlib.asynccontextmanager
    async def dial(self, authority: bytes, address: str) -> AsyncIterator[Pipe]:
        await trio.lowlevel.checkpoint()
        if self._is_dead or (port := self._listening.get(address)) is None:
            raise ConnectionRefusedError("it has refused the connection")
        if self.partitions or port.partitions:
            raise OSError("there is no route to it")
        own, theirs = _End(self), _End(port)
        own.other, theirs.other = theirs, own
        port._arrive.send_nowait(theirs)
        try:
            yield own
        finally:
            own.shut_down()

    # As the listener

    async def accept(self, serve: Callable[[Pipe], Awaitable[None]], nursery: trio.Nursery) -> None:
        async def serve_and_close(end: _End) -> None:
            try:
                await serve(end)
            finally:
                end.shut_down()

        async for end in self._arrivals:
            nursery.start_soon(serve_and_close, end)

    def close(self, *, has_successor: bool) -> None:
        self._listening.pop(self._address, None)
        with contextlib.suppress(trio.WouldBlock):
            while True:
                self._arrivals.receive_nowait().shut_down()
