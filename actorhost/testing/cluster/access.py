"""One simulated process's connection to the database, on which a request or its reply can be lost."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import trio

from actorhost.store.log.database import Database, DatabaseAwayError, Group, Outcome


class Access:
    """A `Database` that stands in front of another. Other tasks run while a request or a reply is on its way."""

    def __init__(
        self,
        database: Database,
        is_cut: Callable[[], bool],
        probe: Callable[[str], None],
        deliver_late: Callable[[Group], None],
    ) -> None:
        """`deliver_late` is given each group that was sent in vain. It may yet arrive, beside or after its repeat."""
        self.location, self.pulsing, self.close = database.location, database.pulsing, database.close
        self._database = database
        self._is_cut = is_cut
        self._probe = probe
        self._deliver_late = deliver_late
        self._delayed: Group | None = None

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        return functools.partial(self._ask, getattr(self._database, operation))

    async def _ask(self, operation: Callable[..., Any], *args: object) -> object:
        await self._travel()
        result = await operation(*args)
        await self._travel()
        return result

    async def commit(self, group: Group) -> Outcome:
        try:
            await self._travel()
        except DatabaseAwayError:
            if self._delayed is not group:
                self._delayed = group
                self._deliver_late(group)
            raise
        outcome = await self._database.commit(group)
        if kind := _kind_of(group):
            self._probe(f"group:{kind}")
        await self._travel()
        return outcome

    async def _travel(self) -> None:
        await trio.lowlevel.checkpoint()
        if self._is_cut():
            raise DatabaseAwayError(f"lost the connection to {self.location}")


def _kind_of(group: Group) -> str | None:
    """The rarest thing in it. None for a mere sign of life."""
    parts = {
        "claim": group.claims,
        "ready": group.readied,
        "release": group.released,
        "snapshot": any(record.is_snapshot for record in group.records),
        "commit": group.records or group.removed,
        "wake": group.entries,
    }
    return next((kind for kind, part in parts.items() if part), None)
