"""The class that users subclass."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Generic

import attrs
from typing_extensions import TypeVar

from actorhost.core.errors import InvalidInputError

if TYPE_CHECKING:
    from actorhost.host.context import Context

EnvT = TypeVar("EnvT", default=Any)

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
    __unreachable__: ClassVar[Mapping[str, str]] = dict.fromkeys(("on_start", "alarm", "fetch"), IS_HOOK)
    """Public methods that no stub reaches, and why."""

    def __init_subclass__(cls, *, namespace: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A decorator that adds slots makes the class again, with its attributes but without its keywords.
        cls.__namespace__ = vars(cls).get("__namespace__", cls.__name__) if namespace is None else namespace
        if not isinstance(cls.__namespace__, str) or not re.fullmatch(r"\w[\w.@-]{0,59}", cls.__namespace__):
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
