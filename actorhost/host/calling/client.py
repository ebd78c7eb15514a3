"""What all the stubs of one host send their messages through."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from random import Random
from typing import NoReturn

import trio

from actorhost.core.errors import HostClosedError, InvalidInputError, SerializationError, UsageError
from actorhost.core.ids import ObjectId
from actorhost.core.tracing import find_tracer
from actorhost.host.calling.caller import Caller
from actorhost.host.calling.message import Router
from actorhost.host.calling.methods import Addressable, Methods, Outline


class Client:
    """Holds the router, and what is known of the classes. It belongs to the event loop on which it was made."""

    router: Router

    def __init__(
        self,
        classes: Iterable[type[Addressable]] | None,
        random: Random,
        make_stub: Callable[[Client, ObjectId, Caller | None], object],
        location: str | None,
    ) -> None:
        """With None for `classes`, it takes any class that it is shown, and leaves the refusing to the host."""
        self.methods = {cls.__namespace__: Methods(cls) for cls in classes or ()}
        """By namespace."""
        self.outlines: Mapping[str, Outline] = {}
        """What a host in another process last said of its classes."""
        self.location = location
        self.random = random
        self._takes_any_class = classes is None
        self._make_stub = make_stub
        self._former_classes: set[object] = set()
        self.bind()

    def bind(self) -> None:
        """Belong to the running event loop."""
        self.tracer = find_tracer()
        self.token = trio.lowlevel.current_trio_token()
        self.thread = threading.get_ident()
        self.closing = False

    def replace_classes(self, classes: Iterable[type[Addressable]]) -> None:
        """For a deploy in the simulator. An old class goes on standing for its namespace."""
        self._former_classes.update(methods.cls for methods in self.methods.values())
        self.methods = {cls.__namespace__: Methods(cls) for cls in classes}

    def __reduce__(self) -> NoReturn:
        raise SerializationError("a stub of another host cannot be sent to another process. Send its id instead.")

    def stub(self, id: ObjectId, owner: Caller | None) -> object:
        return self._make_stub(self, id, owner)

    def namespace_of(self, cls: type[Addressable]) -> str:
        namespace = getattr(cls, "__namespace__", None)
        if namespace in self.methods and (self.methods[namespace].cls is cls or cls in self._former_classes):
            pass
        elif self._takes_any_class:
            if not (isinstance(cls, type) and isinstance(namespace, str)):
                raise InvalidInputError(f"{cls!r} is not a subclass of DurableObject")
            self.methods[namespace] = Methods(cls)
        else:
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
