"""What a cluster needs from its shared database, which holds the truth and settles who owns what."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from random import Random
from typing import Protocol, TypeAlias

import attrs

from actorhost.core.errors import StorageFaultError
from actorhost.core.ids import ObjectId
from actorhost.storage.contents import Contents
from actorhost.store.catalog import CatalogedRun, Place, RunFilter
from actorhost.store.entries import Listing, WakeEntry

SLOTS = 256
"""How many shards a namespace has."""
RETENTION_SECONDS = 86_400
"""For how long past states are kept, until a node says otherwise."""
FREE, CLAIMED = 0, -1
"""In place of a shard's owner: it has none, or one that is not ready."""

Shard: TypeAlias = tuple[str, int]
"""A namespace and a slot. Objects are owned, and move, a shard at a time."""
Stamp: TypeAlias = tuple[int, int]
"""A record's number in its object's log, and the node that wrote it. The number alone repeats after a rewind."""
ANY_STATE: Stamp = (-1, 0)
"""Makes `load` leave the records out, for a caller that only asks whether an object exists."""
LifeSigns: TypeAlias = tuple[int, int]
"""A node's beat and its pulse. While either moves, it is alive."""


def new_number(random: Random) -> int:
    """For a node, a log or a blob. It fits a bigint, and is neither `FREE` nor `CLAIMED`."""
    return random.getrandbits(62) + 1


def place_of(address: str) -> str:
    """The host and the port of a member's address."""
    return address.rpartition("@")[2]


def shard_of(id: ObjectId, slots: int) -> Shard:
    return id.namespace, int(id.hex[:2], 16) % slots


class Holding(enum.Enum):
    """What a node does with a shard that it owns."""

    SERVING = enum.auto()
    DRAINING = enum.auto()
    """No due work begins, and only objects may call."""
    CLOSING = enum.auto()
    """Its objects are being closed, and nobody may call."""


class DatabaseAwayError(StorageFaultError):
    """The database has not answered, or has refused for a reason that may pass. The operation may have happened."""


@attrs.frozen
class Member:
    """What a node says of itself as it joins."""

    id: int
    """Random, and never used again."""
    address: str
    offers: Mapping[str, str]
    """The namespaces for which it has a class, each with a digest of that class's code."""
    drain: float
    machine: str = ""
    pid: int = 0
    tasks: Mapping[str, list[str]] = attrs.field(factory=dict)
    """For each namespace, the task definitions that its class declares."""
    joined: int = 0
    """The database numbers the members in the order in which they came."""
    draining: bool = False


@attrs.frozen
class View:
    """The members of a cluster, and what they own."""

    epoch: int = 0
    """Changes whenever anything else here does."""
    authority: bytes = b""
    slots: int = SLOTS
    members: Mapping[int, Member] = attrs.field(factory=dict)
    owners: Mapping[str, Sequence[int]] = attrs.field(factory=dict)
    """For each namespace and slot, a member, `FREE` or `CLAIMED`."""

    def owner_of(self, shard: Shard) -> int:
        return self.owners[shard[0]][shard[1]] if shard[0] in self.owners else FREE


@attrs.define
class Record:
    """A commit of an object, or a snapshot of its state after that commit."""

    key: int
    """Names the object's log. An object that is deleted and made again has another."""
    seq: int
    data: bytes = b""
    """Its one piece. A commit may have none, if a snapshot with the same number takes its place."""
    blob: int = 0
    """Or else, where its pieces have been staged. `data` then says how many there are, in digits."""
    is_snapshot: bool = False


@attrs.define
class Group:
    """All that a node changes in one step, in the order in which that is applied.

    It takes effect only if the node's beat is one less than its own. So the beat is at once a fence against a node that
    has been evicted, a sign of life, and the way to tell a group that was sent twice.
    """

    node: int
    beat: int = 0
    removed: list[ObjectId] = attrs.field(factory=list)
    created: list[tuple[ObjectId, int]] = attrs.field(factory=list)
    """Objects, and the keys of their logs."""
    entries: dict[ObjectId, WakeEntry | None] = attrs.field(factory=dict)
    """None removes the entry of an object that has no log."""
    contents: dict[ObjectId, Contents] = attrs.field(factory=dict)
    """Changes to the catalog."""
    records: list[Record] = attrs.field(factory=list)
    claims: list[Shard] = attrs.field(factory=list)
    """Those that are free become the node's."""
    readied: list[Shard] = attrs.field(factory=list)
    released: list[Shard] = attrs.field(factory=list)
    draining: bool = False


class Outcome(enum.Enum):
    """What became of a group."""

    APPLIED = enum.auto()
    DOUBTFUL = enum.auto()
    """It has been applied, now or earlier, but may not have reached a synchronous standby. The next group will tell."""
    EVICTED = enum.auto()
    REWOUND = enum.auto()
    """The database has lost groups that it had acknowledged."""
    INVALID = enum.auto()
    """It does not fit what is stored, and never will. The reason has been logged."""


@attrs.define
class Stored:
    """What the database has of one object, with the first of the records that make its state."""

    entry: WakeEntry | None = None
    key: int | None = None
    stamp: Stamp | None = None
    """That of its last commit. None if it does not exist."""
    records: list[Record] = attrs.field(factory=list)
    """Any snapshot, and some of the commits after that. There are none if the caller has this state already."""


class Database(Protocol):
    """Each operation is atomic, and raises `DatabaseAwayError` rather than wait for long."""

    location: str
    """Its name in messages, without the password."""

    async def prepare(self, make_authority: Callable[[], bytes], retention: float | None) -> None:
        """Check that the database will do, create or migrate its tables, and set any retention, in seconds."""

    async def register(self, methods: Mapping[str, list[str]]) -> None:
        """Put the public methods of some namespaces on record."""

    async def classes(self) -> dict[str, tuple[list[str], bool]]:
        """What is on record for each namespace, and whether it has objects."""

    async def join(self, member: Member) -> None:
        """Add a member, with a beat of 0. Doing so twice does no harm."""

    async def commit(self, group: Group) -> Outcome: ...

    def pulsing(self, node: int, is_needed: Callable[[], bool]) -> AbstractContextManager[None]:
        """Within the block, move the node's pulse from another thread whenever `is_needed`."""

    async def poll(self, epoch: int) -> tuple[dict[int, LifeSigns], View | None]:
        """The signs of each member, and the view. That is None if it has not changed since `epoch`."""

    async def evict(self, node: int, signs: LifeSigns | None) -> None:
        """Remove a member, and so free its shards, unless its signs are no longer these."""

    async def claimed(self, node: int) -> tuple[list[Shard], list[Listing]]:
        """The node's shards that are not ready, and those of their entries that are checked out or held."""

    async def soonest(self, node: int, namespaces: Collection[str], limit: int) -> list[Listing]:
        """The entries in the node's shards that have a wake, earliest first."""

    async def page(self, namespace: str, after: str, limit: int) -> list[Listing]:
        """The objects that exist, in the order of their digits."""

    async def labelled(self, namespace: str, labels: Sequence[str], after: str, limit: int) -> list[ObjectId]:
        """As in `Catalog`."""

    async def runs(self, wanted: RunFilter, after: Place, limit: int) -> list[CatalogedRun]: ...

    async def load(self, wanted: Sequence[tuple[ObjectId, Stamp | None]], at: int | None = None) -> list[Stored]:
        """Read objects, now or at a past time. Each id is paired with the stamp of the caller's copy, if it has one."""

    async def records(self, key: int, after: int, last: int) -> list[Record]:
        """The next few commits of a log."""

    async def stage(self, node: int, blob: int, number: int, piece: bytes) -> None:
        """Store a piece of a record that is too large for a group. A blob that no group names is removed later."""

    async def piece(self, blob: int, number: int) -> bytes | None: ...

    async def trim(self) -> bool:
        """Remove some of what is past its retention, and say whether there was any."""

    def close(self) -> None: ...
