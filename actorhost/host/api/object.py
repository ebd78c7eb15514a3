"""The class that users subclass."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeAlias

import attrs
from typing_extensions import TypeVar

from actorhost.core.errors import InvalidInputError
from actorhost.core.ids import NAMESPACE_PATTERN
from actorhost.host.api.context import Context
from actorhost.host.sockets import WebSocket

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.responses import Response

EnvT = TypeVar("EnvT", default=Any)

HOOKS = {
    "on_start": (),
    "alarm": ("info",),
    "fetch": ("request",),
    "on_request": ("request",),
    "web_socket_open": ("ws",),
    "web_socket_message": ("ws", "message"),
    "web_socket_close": ("ws", "code", "reason", "was_clean"),
    "web_socket_error": ("ws", "error"),
}
IS_HOOK = "it is a hook, which only the host calls."


@attrs.frozen
class AlarmInfo:
    scheduled_time: datetime
    retry_count: int

    @property
    def is_retry(self) -> bool:
        return self.retry_count > 0


class DurableObject(Generic[EnvT]):
    """One instance for each id, with a file of its own. Its public `async def` methods can be called through a stub.

    An instance may be dropped whenever it is idle, so what matters belongs in `self.ctx.storage`. Objects are stored
    under the name of their class, or under `class C(DurableObject, namespace="c")`.
    """

    __namespace__: ClassVar[str] = "DurableObject"
    __unreachable__: ClassVar[Mapping[str, str]] = dict.fromkeys(HOOKS, IS_HOOK)
    """Public methods that no stub reaches, and why."""

    def __init_subclass__(cls, *, namespace: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A decorator that adds slots makes the class again, with its attributes but without its keywords.
        cls.__namespace__ = vars(cls).get("__namespace__", cls.__name__) if namespace is None else namespace
        if not isinstance(cls.__namespace__, str) or not re.fullmatch(NAMESPACE_PATTERN, cls.__namespace__):
            raise InvalidInputError(
                f"{cls.__namespace__!r} cannot be a namespace, which names a folder. "
                'Give namespace="..." with up to 60 letters, digits and _ . @ -'
            )

    def __init__(self, ctx: Context, env: EnvT) -> None:
        self.ctx = ctx
        self.env = env

    async def on_start(self) -> None:
        """Runs once each time the object wakes, before any call or alarm."""

    async def alarm(self, info: AlarmInfo) -> None:
        """Runs at the time given to `storage.set_alarm`, at least once. If it raises, it is tried again."""

    async def fetch(self, request: Request) -> Response:
        """Answers `stub.fetch` and the network. By default it asks Lifecycle's capabilities, and then `on_request`."""
        from starlette.responses import PlainTextResponse

        for handler in (*self.ctx._host.endpoints.request_handlers, self.on_request):
            response: Response | None = await handler(request)
            if response is not None:
                return response
        return PlainTextResponse("Not Found", 404)

    async def on_request(self, request: Request) -> Response | None:
        """Gets a request that no capability has answered. None means 404."""
        return None

    async def web_socket_open(self, ws: WebSocket) -> None:
        """Gets each upgrade. One that it does not pass to `ctx.accept_web_socket` is refused. By default none is."""
        self.ctx.accept_web_socket(ws)

    async def web_socket_message(self, ws: WebSocket, message: str | bytes) -> None:
        """One socket's messages start in order. If this raises, the socket stays open."""

    async def web_socket_close(self, ws: WebSocket, code: int, reason: str, was_clean: bool) -> None:
        """Runs once a socket has closed, unless that was because the object was reset or the host shut down."""

    async def web_socket_error(self, ws: WebSocket, error: Exception) -> None:
        """Runs in place of `web_socket_close` if the server failed."""


Classes: TypeAlias = Iterable[type[DurableObject[Any]]]


def overrides(cls: type[DurableObject[Any]], hook: str) -> bool:
    return getattr(cls, hook) is not getattr(DurableObject, hook)
