"""Accepts the links of other processes, for as long as this one holds the objects."""

from __future__ import annotations

import contextlib
import os
import resource
import socket
from collections.abc import Callable
from pathlib import Path

import trio

from actorhost.core.clock import time_is_mocked
from actorhost.core.events import logger
from actorhost.host.calling.client import Client
from actorhost.host.node import CLOSING_PATIENCE_SECONDS, Node, Phase
from actorhost.remote import unix
from actorhost.remote.router import FLUSH_SECONDS, Role
from actorhost.remote.session import Session
from actorhost.store.files.disk import exists

LOOK_SECONDS = 1
"""How often a host looks whether its socket is still there. Systems clean old files out of /tmp."""
RETRY_ACCEPT_SECONDS = 0.1
MOST_LINKS = 4096


def links_allowed() -> int:
    """A quarter of the process's descriptors."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MOST_LINKS if limit == resource.RLIM_INFINITY else min(limit // 4, MOST_LINKS)


class Server:
    """Runs a `Session` for each process that connects, and takes them through a shutdown in step with the node.

    As the drain begins, peers are told to keep their messages. When it ends, the address is given up, which has to
    come before the lock is. `close` then says goodbye, and a standby that hears it finds the lock free.
    """

    def __init__(self, directory: Path, client: Client, node: Callable[[], Node]) -> None:
        self._directory = directory
        self._client = client
        self._node = node
        self._sessions: dict[Session, None] = {}
        self._most = links_allowed()
        self._path: Path | None = None
        self._leaving: float | None = None
        self._accepting, self._scope = trio.CancelScope(), trio.CancelScope()
        self._ended = trio.Event()
        node().on_phase.append(self._phase_changed)
        try:
            listener = self._listen()
        except OSError as error:
            logger.warning("no other process can reach this host, which has no socket: %s", error)
            listener = None
        trio.lowlevel.spawn_system_task(self._run, listener, name="actorhost server", context=node().context.copy())

    async def close(self) -> None:
        """Call this once the node has stopped. It is bounded, and cannot be cancelled."""
        self._stop_listening()
        self._scope.relative_deadline = FLUSH_SECONDS
        for session in self._sessions:
            session.say_goodbye()
        with trio.CancelScope(shield=True):
            await self._ended.wait()

    def _phase_changed(self, phase: Phase) -> None:
        self._leave() if phase is Phase.DRAINING else self._stop_listening()

    def _has_standby(self) -> bool:
        return any(session.role is Role.STANDBY for session in self._sessions)

    def _leave(self) -> None:
        """With a successor at hand, a pause is no outage, and so does not count against a client's `wait`."""
        if self._leaving is None:
            self._leaving = self._node().settings.drain + CLOSING_PATIENCE_SECONDS if self._has_standby() else 0
            for session in self._sessions:
                session.leave(self._leaving)

    def _stop_listening(self) -> None:
        self._accepting.cancel()
        path, self._path = self._path, None
        # A standby replaces the socket. Until then it tells the commands that a host is worth waiting for.
        if path is not None and not self._has_standby():
            with contextlib.suppress(OSError):
                path.unlink()

    def _listen(self) -> socket.socket:
        listener, self._path = unix.listen(self._directory)
        return listener

    async def _run(self, listener: socket.socket | None) -> None:
        try:
            with self._scope:
                async with trio.open_nursery() as sessions:
                    with self._accepting:
                        while True:
                            with contextlib.nullcontext() if listener is None else unix.owning(listener):
                                async with trio.open_nursery() as accepting:
                                    if listener is not None:
                                        accepting.start_soon(self._accept, listener, sessions)
                                    listener = await self._listen_again_once_removed()
                                    accepting.cancel_scope.cancel()
        finally:
            if listener is not None:
                listener.close()
            self._ended.set()

    async def _listen_again_once_removed(self) -> socket.socket:
        while True:
            # A clock that skips idle time would never stop looking.
            await (trio.sleep_forever() if time_is_mocked() else trio.sleep(LOOK_SECONDS))
            await trio.lowlevel.checkpoint_if_cancelled()
            with contextlib.suppress(OSError):
                if self._path is None or not exists(self._path):
                    return self._listen()

    async def _accept(self, listener: socket.socket, sessions: trio.Nursery) -> None:
        while True:
            await trio.lowlevel.wait_readable(listener)
            await trio.lowlevel.checkpoint_if_cancelled()
            try:
                connection, _ = listener.accept()
            except OSError:  # The peer has gone already, or other code has used up the descriptors.
                await trio.sleep(RETRY_ACCEPT_SECONDS)
                continue
            if unix.peer_user(connection) in (os.geteuid(), 0) and self._make_room():
                session = Session(unix.UnixPipe(connection), self._client, self._node, self._leave)
                self._sessions[session] = None
                if self._leaving is not None:
                    session.leave(self._leaving)
                sessions.start_soon(self._serve, session, connection)
            else:
                connection.close()

    def _make_room(self) -> bool:
        """At the limit, a peer that has not greeted us gives way."""
        if len(self._sessions) >= self._most:
            if (silent := next((each for each in self._sessions if each.role is None), None)) is None:
                return False
            silent.scope.cancel()
            del self._sessions[silent]
        return True

    async def _serve(self, session: Session, connection: socket.socket) -> None:
        try:
            with unix.owning(connection):
                await session.run()
        finally:
            self._sessions.pop(session, None)
