"""A TCP proxy on loopback, which can cut its route in either of the ways that a network does."""

import contextlib
import ctypes
import multiprocessing
import socket
import struct

import trio

OPEN, REFUSING, SWALLOWING = range(3)
"""A route that swallows says nothing. Once it opens again, it delivers what it had taken, as TCP would."""
LOOK_SECONDS = 0.02


class Proxy:
    """Its state is in shared memory, so the process that cuts it need not be the one that runs it."""

    def __init__(self, target):
        self._target = target
        self._listening = socket.create_server(("127.0.0.1", 0))
        self._state = multiprocessing.RawValue(ctypes.c_int, OPEN)
        self.port = self._listening.getsockname()[1]

    @contextlib.contextmanager
    def cut(self, how):
        before, self._state.value = self._state.value, how
        try:
            yield
        finally:
            self._state.value = before

    async def run(self):
        with self._listening:
            listener = trio.SocketListener(trio.socket.from_stdlib_socket(self._listening))
            await trio.serve_listeners(self._carry, [listener])

    async def _carry(self, near):
        await self._while_swallowing()
        if self._state.value == OPEN:
            with contextlib.suppress(OSError), trio.socket.socket() as far:
                await far.connect(("127.0.0.1", self._target))
                far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._copy, near.socket, far, nursery.cancel_scope)
                    nursery.start_soon(self._copy, far, near.socket, nursery.cancel_scope)
                    while self._state.value != REFUSING:
                        await trio.sleep(10 * LOOK_SECONDS)
                    nursery.cancel_scope.cancel()
        if self._state.value == REFUSING:  # Closing then sends a reset.
            near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async def _copy(self, source, sink, connection):
        with contextlib.suppress(OSError):
            while data := await source.recv(1 << 16):
                await self._while_swallowing()
                while data and self._state.value != REFUSING:
                    data = data[await sink.send(data) :]
                if data:
                    break
        await self._while_swallowing()
        connection.cancel()

    async def _while_swallowing(self):
        while self._state.value == SWALLOWING:
            await trio.sleep(LOOK_SECONDS)
