"""The objects of a cluster, rebuilt from its database. No node is asked."""

from __future__ import annotations

import contextlib
import copy
import itertools
import secrets
import sqlite3
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from actorhost.core.errors import ActorHostError, CorruptFileError, InvalidInputError
from actorhost.core.ids import ObjectId
from actorhost.core.times import SECOND, Instant, instant_us, to_datetime
from actorhost.ops.cluster.loop import Loop
from actorhost.ops.naming import find_namespace, meant_id
from actorhost.ops.source import Reader, Version, WakePlace, place_of, translating_json_errors
from actorhost.ops.views.common import duration_text
from actorhost.storage.contents import Contents
from actorhost.storage.errors import translating_errors
from actorhost.storage.metadata import metadata_of
from actorhost.storage.object_format import OBJECT_FORMAT
from actorhost.store.catalog import CatalogedRun, Place, RunFilter
from actorhost.store.entries import Listing, WakeEntry
from actorhost.store.files.disk import load_bytes
from actorhost.store.files.reading import read_only
from actorhost.store.log.cache import discard
from actorhost.store.log.database import ANY_STATE, Stored
from actorhost.store.log.shipper import RealPace
from actorhost.store.log.transfer import NoThreads, Transfer
from actorhost.store.postgres.inspection import Head, Inspection

T = TypeVar("T")

PAGE = 2_000
AHEAD = 32
"""How many objects one query loads. It gives up to about 2 MB of each."""
MOST_UNCATALOGED = 32
"""While nodes are running, a search that would have to read more objects than this reads none."""


class ObjectGoneError(InvalidInputError):
    """The object was there when it was found, and no longer is."""


class _Rebuilt:
    """One state of an object: in memory, or else in a file that lasts as long as this does."""

    def __init__(self, stored: Stored, content: bytes | None, path: Path) -> None:
        self.state = stored.key, stored.stamp
        self._content = content
        self._path = path
        if content is None:
            weakref.finalize(self, discard, path)

    @contextlib.contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        if self._content is None:
            with read_only(self._path) as connection:
                yield connection
            return
        with contextlib.closing(sqlite3.connect(":memory:")) as connection:
            load_bytes(self._content, connection)
            connection.executescript("PRAGMA query_only=ON; PRAGMA temp_store=MEMORY")
            yield connection


class Cluster:
    """The `ObjectSource` of a cluster."""

    def __init__(self, database: Inspection, loop: Loop, scratch: Path) -> None:
        """`scratch` is a private folder for large objects."""
        if not loop.run(database.check):
            raise InvalidInputError(
                f"{database.location} holds no actorhost cluster. Give the URL that the program passes to open_host."
            )
        self.location = database.location
        self.title = database.location.partition("://")[2]
        self._database = database
        self._loop = loop
        self._scratch = scratch
        self._transfer = Transfer(database, RealPace(), NoThreads())
        self._moment: int | None = None
        """The past time that `has` and `read` are of."""
        self._ahead = threading.local()
        """Its `loaded` has the object that `reading_ahead` has just given this thread."""
        self._last: _Rebuilt | None = None
        """The object that was read last. The inspector polls one object, which may be large."""

    def _ask(self, query: Callable[..., Awaitable[T]], *args: object) -> T:
        return self._loop.run(lambda: self._transfer.with_retries(query, *args))

    def is_stopped(self) -> bool:
        signs, _ = self._ask(self._database.poll, 0)
        return not signs

    def classes(self) -> dict[str, list[str]]:
        return {namespace: methods for namespace, (methods, _) in self._ask(self._database.classes).items()}

    def known_namespaces(self) -> list[str]:
        return self._ask(self._database.namespaces)

    def object_counts(self) -> dict[str, int]:
        return {name: count for name in self.known_namespaces() if (count := self._ask(self._database.count, name))}

    def listings(self, namespace: str | None = None, after: str = "", limit: int = -1) -> list[Listing]:
        def all_of(name: str, after: str) -> Iterator[Listing]:
            while True:
                yield from (page := self._ask(self._database.page, name, after, size))
                if len(page) < size:
                    return
                after = page[-1][0].hex

        size = PAGE if limit < 0 else min(limit, PAGE)
        names = self.known_namespaces() if namespace is None else [namespace]
        every = (listing for name in names for listing in all_of(name, after))
        return list(itertools.islice(every, None if limit < 0 else limit))

    def named(self, namespace: str, text: str, after: str, limit: int) -> list[Listing]:
        return self._ask(self._database.named, namespace, text, after, limit)

    def named_wakes(self, namespace: str, text: str, after: WakePlace, limit: int) -> list[Listing]:
        return self._ask(self._database.named_wakes, namespace, text, after, limit)

    def in_doubt(self) -> list[Listing]:
        return self._ask(self._database.in_doubt)

    def entry(self, id: ObjectId) -> WakeEntry | None:
        [stored] = self._ask(self._database.load, [(id, ANY_STATE)])
        return None if stored.key is None else stored.entry

    def entries(self) -> dict[ObjectId, WakeEntry]:
        return dict(self.listings())

    def index_damage(self) -> list[str]:
        """Its storage is PostgreSQL's concern."""
        return []

    def uncataloged(self) -> list[Listing]:
        """Gives none if running nodes have many checked out. They keep the catalog within a second or two."""
        listings = self.in_doubt()
        return listings if len(listings) <= MOST_UNCATALOGED or self.is_stopped() else []

    def labelled(self, namespace: str, labels: Sequence[str], after: str, limit: int) -> list[Listing]:
        ids = self._ask(self._database.labelled, namespace, labels, after, limit)
        return self._ask(self._database.listings_of, namespace, ids)

    def cataloged_runs(self, namespace: str | None, wanted: RunFilter, after: Place, limit: int) -> list[CatalogedRun]:
        return self._ask(self._database.runs, wanted, after, limit, namespace)

    def run_ids(self, start: str, limit: int) -> list[str]:
        return self._ask(self._database.run_ids, start, limit)

    def cataloged(self, id: ObjectId) -> Contents:
        return self._ask(self._database.contents, id)

    def ids(self) -> list[ObjectId]:
        return [id for id, _ in self.listings()]

    def has(self, id: ObjectId) -> bool:
        [stored] = self._ask(self._database.load, [(id, ANY_STATE)], self._moment)
        return self._exists(stored)

    def _exists(self, stored: Stored) -> bool:
        """One that has lost its whole log is damaged, and not absent."""
        return (stored.key if self._moment is None else stored.stamp) is not None

    def sizes(self, ids: Sequence[ObjectId]) -> dict[ObjectId, int]:
        return {id: head.size for id, head in self._heads(ids)}

    def versions(self, ids: Sequence[ObjectId]) -> dict[ObjectId, Version]:
        return {id: Version(head.stamp) for id, head in self._heads(ids)}

    def _heads(self, ids: Sequence[ObjectId]) -> Iterator[tuple[ObjectId, Head]]:
        for start in range(0, len(ids), PAGE):
            yield from self._ask(self._database.heads, ids[start : start + PAGE]).items()

    def file(self, id: ObjectId) -> None:
        return None

    def reading_ahead(self, ids: Iterable[ObjectId]) -> Iterator[ObjectId]:
        rest = iter(ids)
        while batch := list(itertools.islice(rest, AHEAD)):
            for id, stored in zip(batch, self._load(batch), strict=True):
                self._ahead.loaded = {id: stored}
                try:
                    yield id
                finally:
                    self._ahead.loaded = {}

    def _load(self, ids: list[ObjectId]) -> list[Stored]:
        return self._ask(self._database.load, [(id, None) for id in ids], self._moment)

    def read(self, id: ObjectId, reader: Reader[T]) -> T:
        place = place_of(self, id)
        with translating_errors(place), self._rebuilt(id).connect() as connection, translating_json_errors(place):
            OBJECT_FORMAT.version(connection, place)
            return reader(connection, metadata_of(id.hex, connection, place))

    def _rebuilt(self, id: ObjectId) -> _Rebuilt:
        """Download an object. Its log may be trimmed meanwhile, so a gap is damage only if the log has not changed."""
        stored, damage = getattr(self._ahead, "loaded", {}).pop(id, None) or self._load([id])[0], "its log is missing"
        while self._exists(stored):
            if (last := self._last) is not None and last.state == (stored.key, stored.stamp):
                return last
            if stored.stamp is not None:
                path = self._scratch / secrets.token_hex(8)
                try:
                    content, _ = self._loop.run(self._transfer.download, stored, path)
                except CorruptFileError as error:
                    damage = str(error.__cause__)
                else:
                    self._last = rebuilt = _Rebuilt(stored, content, path)
                    return rebuilt
            before, [stored] = stored, self._load([id])
            if (stored.key, stored.records[:1]) == (before.key, before.records[:1]):
                raise CorruptFileError(place_of(self, id), damage)
        raise ObjectGoneError(f"{id!r} has been deleted")

    def was_deleted(self, id: ObjectId, error: ActorHostError) -> bool:
        return isinstance(error, ObjectGoneError) or not self.has(id)

    def find_at(self, namespace: str, name_or_id: str, when: Instant) -> tuple[Cluster, ObjectId]:
        facts = self._ask(self._database.facts)
        moment = instant_us(when, facts.now, "the time")
        if moment > facts.now:
            raise InvalidInputError(
                f"{_shown(moment)} is in the future. The database's clock says {_shown(facts.now)}."
            )
        if moment < (oldest := facts.now - facts.retention):
            raise InvalidInputError(
                f"{_shown(moment)} is before the retention of {duration_text(facts.retention / SECOND)}. "
                f"States are kept from {_shown(oldest)} on."
            )
        past = copy.copy(self)
        past._moment, past._ahead = moment, threading.local()
        id = meant_id(past, find_namespace(self, namespace), name_or_id)
        if not past.has(id):
            hint = ""
            if (deleted := self._ask(self._database.last_deletion, id, moment)) is not None and deleted > oldest:
                hint += f" It was deleted, and its last state is of {_shown(deleted - 1)}."
            if (later := self._ask(self._database.next_commit, id, moment)) is not None:
                hint += f" The first state that is kept after that is of {_shown(later)}."
            raise InvalidInputError(f"{id!r} did not exist at {_shown(moment)}.{hint}")
        return past, id


def _shown(when: int) -> str:
    """As `--at` takes it."""
    return to_datetime(when).isoformat().replace("+00:00", "Z")
