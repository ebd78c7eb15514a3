"""The `Site` of a cluster.

A change goes through the node that owns its object. Where no live node has the object's class, the command makes the
change in a `Transaction`. It never joins the cluster.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from random import SystemRandom
from typing import Any

from actorhost.cluster.tls import make_authority
from actorhost.core.errors import (
    ActorHostError,
    CorruptFileError,
    HostClosedError,
    HostLockedError,
    HostUnavailableError,
    InvalidInputError,
    NewerFormatError,
)
from actorhost.core.ids import ObjectId
from actorhost.core.times import SECOND
from actorhost.core.versions import check_sqlite
from actorhost.host.calling.message import Kind
from actorhost.locations import Url
from actorhost.ops.cluster.loop import Loop
from actorhost.ops.cluster.nodes import Observed, describe, observe, total_stats
from actorhost.ops.cluster.source import Cluster, ObjectGoneError
from actorhost.ops.copies import add_fact, already_there, copy_each, copy_object, fingerprint, listing_of
from actorhost.ops.remote import ask, message
from actorhost.ops.site import Progress
from actorhost.ops.source import ObjectSource
from actorhost.ops.views.messages import outbox_rows
from actorhost.remote.peer import CommandFailedError
from actorhost.store.entries import Listing, WakeEntry
from actorhost.store.log import records
from actorhost.store.log.database import ANY_STATE, Database, Group, Record, Stored, new_number
from actorhost.store.log.shipper import GROUP_BYTES, RealPace
from actorhost.store.log.transfer import NoThreads, Staged, Transfer
from actorhost.store.postgres.inspection import Inspection
from actorhost.store.postgres.transaction import Transaction

GROUP_OBJECTS = 256
ANALYZED_OBJECTS = 1_000
"""A smaller import is not analyzed. Plans that were made for tiny tables would scan them as they grew."""
MOVED_FROM = "moved_from"
"""The key, in the metadata of an object that was moved here, of a digest of its original's fingerprint."""


class ClusterSite:
    def __init__(self, url: Url) -> None:
        check_sqlite()
        self.location = url
        self._database = Inspection(url.text)
        self.shown, self.identity = self._database.location, self._database.identity
        self._stack = contextlib.ExitStack()
        self._scratch = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="actorhost-copies-")))
        self._loop = self._stack.enter_context(contextlib.closing(Loop()))
        self._stack.callback(self._loop.call, self._database.close)

    def close(self) -> None:
        self._stack.close()

    @functools.cached_property
    def objects(self) -> Cluster:
        return Cluster(self._database, self._loop, self._scratch)

    # Its nodes

    def check_running(self) -> None:
        self._check_exists()
        if not any(each.is_alive for each in self._nodes_for(None)):
            raise self._none_running()

    def _check_exists(self) -> Cluster:
        """Opening the objects raises if the database has no cluster."""
        return self.objects

    def _none_running(self) -> HostClosedError:
        return HostClosedError(f"no host is running on {self.shown}. Start the program, and ask again.")

    def _nodes_for(self, namespace: str | None) -> list[Observed]:
        """The members that have a class for a namespace, or all, watched until one is alive or all are silent."""

        def chosen(nodes: list[Observed]) -> list[Observed]:
            return [each for each in nodes if namespace is None or namespace in each.member.offers]

        def is_enough(nodes: list[Observed]) -> bool:
            return any(each.is_alive for each in chosen(nodes)) or all(each.silent for each in chosen(nodes))

        return chosen(self._loop.run(observe, self._database, Kind.PING, is_enough)[1])

    def _is_served(self, namespace: str | None) -> bool:
        """Whether a live node has the class, or any class. If none has, dead ones that have it are evicted."""
        if not self._loop.run(self._database.check):
            return False
        nodes = self._nodes_for(namespace)
        if any(each.is_alive for each in nodes):
            return True
        for each in nodes:
            self._loop.run(self._database.evict, each.member.id, each.silent)
        return False

    def served(self, greeted: Collection[str]) -> Collection[str]:
        _, view = self._loop.run(self._database.poll, 0)
        return {*greeted, *(name for member in (view.members.values() if view else ()) for name in member.offers)}

    def stats(self, patience: float) -> dict[str, Any]:
        def is_enough(nodes: list[Observed]) -> bool:
            return all(each.has_been_tried for each in nodes) or pace.now() >= until

        until = (pace := RealPace()).now() + patience
        _, nodes = self._loop.run(observe, self._database, Kind.STATS, is_enough)
        if not nodes:
            raise self._none_running()
        if not any(each.answered for each in nodes):
            if problem := next((each.problem for each in nodes if each.problem), None):
                raise HostUnavailableError(f"No node can be reached from here: {problem}.")
            raise CommandFailedError("no node has answered")
        return total_stats(nodes)

    def status(self) -> dict[str, Any]:
        def is_enough(nodes: list[Observed]) -> bool:
            return all(each.has_been_tried and (each.has_moved or each.silent) for each in nodes)

        self._check_exists()
        view, nodes = self._loop.run(observe, self._database, Kind.STATS, is_enough)
        facts = self._loop.run(self._database.facts)
        about = {"location": self.shown, "schema_version": facts.version, "retention": facts.retention / SECOND}
        return about | describe(view, nodes) | total_stats(nodes)

    # Changes

    @contextlib.contextmanager
    def _transaction(self, namespace: str | None) -> Iterator[Transaction]:
        transaction = Transaction(self.location.text, namespace)
        try:
            self._loop.run(transaction.begin, make_authority)
            yield transaction
            self._loop.run(transaction.finish)
        finally:
            self._loop.call(transaction.close)

    def delete(self, id: ObjectId) -> None:
        if self._is_served(id.namespace):
            ask(self.location, message(Kind.DELETE, id))
            return
        with self._transaction(id.namespace) as transaction:
            if outbox_rows(self.objects, id):
                raise HostClosedError(
                    f"{id!r} has messages for other objects, which would be lost with no node to keep them. "
                    "Nothing was deleted. Start a node that has its class, and ask again."
                )
            self._loop.run(transaction.apply, Group(transaction.node, removed=[id]))

    def rebuild_index(self) -> None:
        def listings() -> Iterator[Listing]:
            for id in source.reading_ahead(source.ids()):
                try:
                    yield source.read(id, lambda _, metadata: listing_of(id, metadata))  # noqa: B023
                except (CorruptFileError, NewerFormatError):  # A node is to look at it, as in a directory.
                    yield id, WakeEntry(wake=0)

        source = self.objects
        if self._is_served(None):
            raise HostLockedError(f"a node is running on {self.shown}. Stop it before you rebuild the index.")
        with self._transaction(None) as transaction:
            rest = listings()
            while batch := dict(itertools.islice(rest, GROUP_OBJECTS)):
                self._loop.run(transaction.apply, Group(transaction.node, entries={**batch}))

    def fill(self, source: ObjectSource, progress: Progress) -> tuple[int, list[str]]:
        def check_no_other_objects(ours: int) -> None:
            if self._loop.run(transaction.has_more_objects_than, ours):
                raise InvalidInputError(f"{self.shown} has objects already. {advice}")

        advice = "A backup goes to a new or empty cluster, such as one with another ?schema= in its URL."
        if self._is_served(None):
            raise HostLockedError(f"a node is running on {self.shown} already. {advice}")
        problems: list[str] = []
        with self._transaction(None) as transaction:
            check_no_other_objects(0)
            copied, size, group = 0, 0, Group(transaction.node)
            for listing, file in copy_each(source, lambda id: self._scratch / "copy", problems, progress):
                record = self._upload(transaction, transaction.node, file)
                _install(group, listing, record, Stored())
                copied, size = copied + 1, size + len(record.data)
                if size >= GROUP_BYTES or len(group.created) >= GROUP_OBJECTS:
                    self._loop.run(transaction.apply, group)
                    group, size = Group(transaction.node), 0
            self._loop.run(transaction.apply, group)
            known = self._loop.run(transaction.classes)
            new = {namespace: methods for namespace, methods in source.classes().items() if namespace not in known}
            self._loop.run(transaction.register, new)
            if copied >= ANALYZED_OBJECTS:
                self._loop.run(transaction.analyze)
            check_no_other_objects(copied)  # A node may have come and gone.
        return copied, problems

    def _upload(self, database: Database, node: int, file: Path) -> Record:
        """A snapshot of a file, in no log yet. A large one is staged a piece at a time."""
        record, transfer = Record(0, 0, is_snapshot=True), Transfer(database, RealPace(), NoThreads())
        with file.open("rb") as content:
            self._loop.run(transfer.upload, node, new_number(SystemRandom()), record, records.snapshot(content))
        return record

    def restore(self, source: ObjectSource, id: ObjectId, *, replace: bool) -> None:
        self._adopt(copy_object(source, id, file := self._scratch / "copy"), file, replace=replace)

    def _adopt(self, listing: Listing, file: Path, *, replace: bool) -> None:
        id, _ = listing

        def find(database: Database) -> Stored:
            [stored] = self._loop.run(database.load, [(id, ANY_STATE)])
            if stored.key is not None and not replace:
                raise already_there(self.shown, id)
            return stored

        if self._is_served(id.namespace):
            find(self._database)
            staged = Staged(self._upload(self._database, new_number(SystemRandom()), file), replace)
            ask(self.location, message(Kind.RESTORE, id, "restore", staged, replace))
            return
        with self._transaction(id.namespace) as transaction:
            stored, group = find(transaction), Group(transaction.node)
            _install(group, listing, self._upload(transaction, transaction.node, file), stored)
            self._loop.run(transaction.apply, group)

    def move_out(self, id: ObjectId, hand_over: Callable[[Callable[[], None]], None]) -> None:
        def remove() -> None:
            try:
                with self._transaction(id.namespace) as transaction:
                    if self._loop.run(transaction.heads, [id]) != before:
                        raise HostLockedError(f"{id!r} has changed in {self.shown} meanwhile")
                    self._loop.run(transaction.apply, Group(transaction.node, removed=[id]))
            except ActorHostError as error:
                raise CommandFailedError(f"{id!r} has been copied, and may be in both places: {error}") from None

        if self._is_served(id.namespace):
            raise HostLockedError(f"a node is running on {self.shown}. Stop it, and then move {id!r}.")
        before = self._loop.run(self._database.heads, [id])
        hand_over(remove)

    def move_in(self, source: ObjectSource, id: ObjectId, remove: Callable[[], None], *, replace: bool) -> None:
        """The copy says what it is a copy of. So if this is killed, calling it again only removes the original."""
        original = int.from_bytes(hashlib.sha256(fingerprint(source, id)).digest()[:8], signed=True)
        if self._moved_from(id) != original:
            listing = copy_object(source, id, file := self._scratch / "copy")
            add_fact(file, MOVED_FROM, original)
            self._adopt(listing, file, replace=replace)
        remove()

    def _moved_from(self, id: ObjectId) -> object:
        with contextlib.suppress(ObjectGoneError, CorruptFileError, NewerFormatError):
            if self._loop.run(self._database.check):
                return self.objects.read(id, lambda _, metadata: metadata.get(MOVED_FROM))
        return None


def _install(group: Group, listing: Listing, snapshot: Record, stored: Stored) -> None:
    """Make a snapshot an object's next commit. Any log that it has goes on, so that this too can be undone."""
    id, entry = listing
    group.entries[id] = entry
    snapshot.key = stored.key or new_number(SystemRandom())
    snapshot.seq = stored.stamp[0] + 1 if stored.stamp else 1
    if stored.key is None:
        group.created.append((id, snapshot.key))
    group.records += Record(snapshot.key, snapshot.seq), snapshot
