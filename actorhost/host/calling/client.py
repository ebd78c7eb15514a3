"""What all the stubs of one host send their messages through."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from random import Random

import trio

from actorhost.core.errors import HostClosedError, InvalidInputError, UsageError
from actorhost.core.ids import ObjectId
from actorhost.core.tracing import find_tracer
from actorhost.host.calling.caller import Caller
from actorhost.host.calling.message import Router
from actorhost.host.calling.methods import Addressable, Methods


class Client:
    """Holds the router, and what is known of the classes. It belongs to the event loop on which it was made."""

    router: Router

    def __init__(
        self,
        classes: Iterable[type[Addressable]],
        random: Random,
        make_stub: Callable[[Client, ObjectId, Caller | None], object],
    ) -> None:
        self.methods = {cls.__namespace__: Methods(cls) for cls in classes}
        """By namespace."""
        self.random = random
        self.tracer = find_tracer()
        self.token = trio.lowlevel.current_trio_token()
        self.closing = False
        self._make_stub = make_stub
        self.thread = threading.get_ident()

    def stub(self, id: ObjectId, owner: Caller | None) -> object:
        return self._make_stub(self, id, owner)

    def namespace_of(self, cls: type[Addressable]) -> str:
        namespace = getattr(cls, "__namespace__", None)
        if namespace not in self.methods or self.methods[namespace].cls is not cls:
            known = ", ".join(methods.cls.__name__ for methods in self.methods.values()) or "none"
            raise InvalidInputError(
                f"{getattr(cls, '__name__', repr(cls))} is not a registered class (this host has: {known}). "
                "Add it to the list given to open_host."
            )
        return cls.__namespace__

    def check_thread(self) -> None:
        if threading.get_ident() != self.thread:
            self.check_open()
            raise UsageError(
                "a stub is awaited on its host's event loop, and this is another thread. "
                "With actorhost.blocking, write host.call(stub.method, ...)."
            )

    def check_open(self) -> None:
        if self.closing:
            raise HostClosedError("the host has shut down")
