"""Stored objects, seen from outside their host. Every view is written once, over this interface."""

from __future__ import annotations

import contextlib
import json
import sqlite3
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol, TypeAlias, TypeVar

import attrs

from actorhost.core.errors import ActorHostError, CorruptFileError
from actorhost.core.ids import ObjectId
from actorhost.core.times import Instant
from actorhost.storage.contents import Contents
from actorhost.storage.metadata import Metadata
from actorhost.store.catalog import CatalogedRun, Place, RunFilter
from actorhost.store.entries import Listing, WakeEntry

T = TypeVar("T")

Reader: TypeAlias = Callable[[sqlite3.Connection, Metadata], T]
WakePlace: TypeAlias = tuple[int, str]
"""An object's place among the wakes: its time, and the digits of its id."""


@attrs.frozen
class Version:
    """Differs whenever an object's stored state does."""

    mark: Hashable
    is_settled: bool = attrs.field(default=True, eq=False)
    """False for one so new that the next change could still leave it the same."""


class ObjectSource(Protocol):
    """The objects of a directory or of a cluster. Nothing here wakes or changes one, or needs a host.

    The methods block, and several threads may call them at once.
    """

    @property
    def location(self) -> str:
        """What to call it. It has no password in it."""

    @property
    def title(self) -> str:
        """The same, in short."""

    def is_stopped(self) -> bool:
        """Whether there is surely no host."""

    def classes(self) -> dict[str, list[str]]:
        """The methods that are on record for each namespace, by which a host tells that a class has been renamed."""

    def known_namespaces(self) -> list[str]:
        """The names that a command may be given. Some may have no objects."""

    # By the wake index

    def object_counts(self) -> dict[str, int]:
        """How many objects each namespace has. One with none is left out."""

    def listings(self, namespace: str | None = None, after: str = "", limit: int = -1) -> list[Listing]:
        """In the order of their namespaces and ids. `after` is the digits of an id."""

    def named(self, namespace: str, text: str, after: str, limit: int) -> list[Listing]:
        """Like `listings`, but it may leave out those that lack `text` both in their names and in their ids."""

    def named_wakes(self, namespace: str, text: str, after: WakePlace, limit: int) -> list[Listing]:
        """Like `named`, of those that have a wake, soonest first. One that is checked out keeps its own time."""

    def in_doubt(self) -> list[Listing]:
        """The entries that do not tell when their objects wake."""

    def entry(self, id: ObjectId) -> WakeEntry | None:
        """What `listings` has for one object."""

    def entries(self) -> dict[ObjectId, WakeEntry] | None:
        """The index as it is, or None if there is none. Unlike `listings`, this raises if it is damaged."""

    def index_damage(self) -> list[str]:
        """What is wrong with the index's own storage."""

    # By the catalog

    def uncataloged(self) -> list[Listing]:
        """The objects that have to be read, since the catalog may be behind on them."""

    def labelled(self, namespace: str, labels: Sequence[str], after: str, limit: int) -> list[Listing]:
        """Like `listings`, of those that have all of `labels`."""

    def cataloged_runs(self, namespace: str | None, wanted: RunFilter, after: Place, limit: int) -> list[CatalogedRun]:
        """A page of the runs that match, last changed first."""

    def run_ids(self, start: str, limit: int) -> list[str]:
        """The distinct ids of runs from `start` on, in order."""

    def cataloged(self, id: ObjectId) -> Contents | None:
        """An object's runs and labels, as the catalog has them. None if there is no catalog."""

    # By the objects themselves

    def ids(self) -> list[ObjectId]:
        """All that exist, whatever the index says."""

    def has(self, id: ObjectId) -> bool: ...

    def sizes(self, ids: Sequence[ObjectId]) -> dict[ObjectId, int]:
        """The bytes in each of these that exists."""

    def versions(self, ids: Sequence[ObjectId]) -> dict[ObjectId, Version]:
        """The version of each of these that exists."""

    def file(self, id: ObjectId) -> Path | None:
        """Its SQLite file, where objects have those."""

    def read(self, id: ObjectId, reader: Reader[T]) -> T:
        """What `reader` makes of one state of an object. It may be called twice, and cannot write."""

    def reading_ahead(self, ids: Iterable[ObjectId]) -> Iterator[ObjectId]:
        """The same ids, for a caller that will `read` each in turn. They may be fetched several at a time."""

    def was_deleted(self, id: ObjectId, error: ActorHostError) -> bool:
        """Whether that is why `read` raised `error`. The object may have been made again since."""

    def find_at(self, namespace: str, name_or_id: str, when: Instant) -> tuple[ObjectSource, ObjectId]:
        """An object that existed at a past time, and a source whose `read` gives its state of that time."""


def place_of(source: ObjectSource, id: ObjectId) -> Path | str:
    """How an error names an object's database."""
    return source.file(id) or f"{id!r} in {source.location}"


@contextlib.contextmanager
def translating_json_errors(place: Path | str) -> Iterator[None]:
    """Raise `CorruptFileError` if the block fails to parse a stored value."""
    try:
        yield
    except json.JSONDecodeError as error:
        raise CorruptFileError(place, f"a stored value is not JSON: {error}") from error
