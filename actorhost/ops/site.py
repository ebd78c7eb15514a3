"""A location, as the commands that talk to its hosts or change its objects need it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, Protocol, TypeAlias

from actorhost.core.ids import ObjectId
from actorhost.locations import Location
from actorhost.ops.source import ObjectSource

Progress: TypeAlias = Callable[[int, int], None]
"""Is told how many objects are done, and of how many."""


class Site(Protocol):
    """A directory or a cluster, which need not exist yet. The methods block."""

    @property
    def location(self) -> Location: ...

    @property
    def identity(self) -> object:
        """Equal for two sites that are plainly the same."""

    @property
    def shown(self) -> str:
        """What to call it. It has no password in it."""

    @property
    def objects(self) -> ObjectSource:
        """Raises a clear error if there is no actorhost data here."""

    # Its hosts

    def check_running(self) -> None:
        """Raise `HostClosedError` if no host is."""

    def served(self, greeted: Collection[str]) -> Collection[str]:
        """The namespaces for which some host has a class, given those that one host has named as it greeted."""

    def stats(self, patience: float) -> dict[str, Any]:
        """The `HostStats` of all its hosts together. `HostClosedError` means that there is none."""

    def status(self) -> dict[str, Any]:
        """The same, with what else there is to say of them."""

    # Changes that run none of the program's code, and so need no host

    def delete(self, id: ObjectId) -> None: ...

    def rebuild_index(self) -> None:
        """Make the wake index anew from the objects. No host may be running."""

    def fill(self, source: ObjectSource, progress: Progress) -> tuple[int, list[str]]:
        """Copy in every object of `source`. Gives how many were, and why each other was not.

        A site that has objects or a host is refused. The copies appear together or not at all.
        """

    def restore(self, source: ObjectSource, id: ObjectId, *, replace: bool) -> None:
        """Copy in one object. A host may be running."""

    def move_out(self, id: ObjectId, hand_over: Callable[[Callable[[], None]], None]) -> None:
        """Call `hand_over` with the function that removes an object. No host may be running: it could write more."""

    def move_in(self, source: ObjectSource, id: ObjectId, remove: Callable[[], None], *, replace: bool) -> None:
        """Like `restore`, and call `remove` once the copy is durable."""

    def close(self) -> None: ...
