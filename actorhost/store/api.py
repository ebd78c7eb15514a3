"""What a host needs from the place where its objects are durable."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeAlias

import attrs

from actorhost.core.ids import ObjectId
from actorhost.storage.file import FileOwner
from actorhost.storage.gate import Output
from actorhost.storage.object_file import ObjectFile
from actorhost.store.catalog import Catalog
from actorhost.store.entries import Listing, WakeEntry

Snapshot: TypeAlias = Any
"""A durable copy of one object's database, in the form that its store takes. The store may consume it."""


@attrs.frozen
class Opened:
    """An object that a store has opened."""

    id: ObjectId
    file: ObjectFile
    entry: WakeEntry
    """What the index durably said of it then."""
    follows_storage_fault: bool
    """Whether it was the store that ended its last activation."""


class WakeIndex(Protocol):
    """When to look at each of the objects that this host owns."""

    def put(self, id: ObjectId, entry: WakeEntry | None) -> None:
        """Change an entry, or remove it. This never fails: an index that is down makes the change once it is back."""

    def when_durable(self, output: Output) -> None:
        """Call `output` with None once all changes so far are durable, or with the reason why they are not."""

    async def soonest(self, namespaces: Collection[str], limit: int) -> list[Listing]:
        """The entries that have a wake, earliest first. If this raises, `wake_moved` will say when to ask again."""


class StoreListener(Protocol):
    """What a store tells its host."""

    def acquired(self, unfinished: Sequence[Listing], waking: Mapping[str, ObjectId]) -> None:
        """Some objects have become this host's. None of them is opened before this returns.

        `unfinished` are those whose entries are checked out or held. `waking` has one object from each namespace in
        which there are wakes.
        """

    def lost(self, which: Callable[[ObjectId], bool], reason: str) -> None:
        """The activations of these objects have to end at once."""

    def failed(self, error: Exception) -> None:
        """The index is down. The store keeps trying to bring it back."""

    def wake_moved(self, when: int) -> None:
        """`soonest` may now have an entry for this time."""


class Store(Protocol):
    """Keeps objects' databases and their wake index.

    The host has each object open at most once, and removes or replaces only one that is closed. An object *exists* from
    the commit of its first write. Until then the store keeps nothing of it, but for any entry that the host has put.
    """

    @property
    def index(self) -> WakeIndex: ...

    @property
    def catalog(self) -> Catalog: ...

    @property
    def capacity(self) -> int:
        """How many objects can be in use at full speed. Any number can be open."""

    @property
    def commits(self) -> int:
        """The number of commits since it began to run."""

    def running(self, listener: StoreListener) -> AbstractAsyncContextManager[None]:
        """Own the objects, and run the store's tasks, for the length of a block. All else is called within that."""

    async def open(self, id: ObjectId, owner: FileOwner, *, expect_write: bool) -> Opened:
        """Open an object, which is blank if it does not exist. All that can be read from it is durable.

        This waits while the store is overloaded, and can be cancelled.
        """

    async def close(self, opened: Opened, *, compact_up_to: float) -> None:
        """Wait for the last turn of a file that has been revoked, and close it. A failure is in `file.failure`.

        One that is mostly free space gives that back, if it has no more than `compact_up_to` bytes in use.
        """

    async def remove(self, id: ObjectId) -> None:
        """Remove an object for good, with its entry."""

    def check_replacement(self, id: ObjectId, snapshot: Snapshot, *, overwrite: bool) -> None:
        """Raise if `snapshot` could not be opened as this object, or if the object exists and is to be kept."""

    async def replace(self, id: ObjectId, snapshot: Snapshot) -> None:
        """Give an object another state, and have it looked at at once. If this fails, it has one or the other."""

    async def exists(self, id: ObjectId) -> bool: ...

    async def page(self, namespace: str, after: str) -> tuple[list[ObjectId], str | None]:
        """Some objects that exist, in the order of their digits; and the digits to go on after, or None at the end."""

    async def check_writable(self) -> None:
        """Make a write that changes nothing durable, or raise why not. It may wait for as long as the store is away."""

    def has_other_code(self, namespace: str) -> bool:
        """Whether another host, to which these objects may move, runs another version of their class."""

    def abandon(self, reason: Exception) -> None:
        """Fail every open file with `reason`, and wait for nothing from now on. This bounds a shutdown."""
