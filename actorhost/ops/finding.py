"""Searches from outside a host: in the catalog, and in the few objects on which that may be behind."""

from __future__ import annotations

import functools
import heapq
import itertools
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import attrs

from actorhost.core.errors import InvalidInputError
from actorhost.core.ids import ObjectId, name_from_column, name_to_bytes
from actorhost.ops.readings import Readings
from actorhost.ops.source import ObjectSource, WakePlace
from actorhost.ops.tables import OpenObject
from actorhost.storage.contents import Contents, nothing, read_contents
from actorhost.storage.metadata import next_stored_wake
from actorhost.store.catalog import START, CatalogedRun, Place, RunFilter
from actorhost.store.entries import Listing

T = TypeVar("T")
P = TypeVar("P")

PAGE = 128
SHORTEST_ID = 6
"""Fewer digits than this are not taken for the start of an id."""
BEFORE_ALL_WAKES: WakePlace = (-(2**62), "")


class SearchCache:
    """What searches have read of objects. Finders that share one do not read an unchanged object again."""

    def __init__(self, source: ObjectSource) -> None:
        self.contents = Readings(source, _name_and_contents)
        self.wakes = Readings(source, lambda opened: next_stored_wake(opened.metadata))


class Finder:
    """Searches a namespace, or all, or `only` one object. Each search gives its results lazily, a page at a time."""

    def __init__(
        self,
        source: ObjectSource,
        namespace: str | None,
        only: ObjectId | None = None,
        cache: SearchCache | None = None,
    ) -> None:
        self.problems: list[str] = []
        """Why some objects could not be read."""
        self._source = source
        self._namespace = namespace
        self._only = only
        self._cache = cache or SearchCache(source)

    @functools.cached_property
    def _uncataloged(self) -> list[Listing]:
        return self._source.uncataloged()

    @functools.cached_property
    def _from_objects(self) -> dict[ObjectId, Contents]:
        """The contents of the objects on which the catalog may be behind. They take the place of its rows."""
        ids = [self._only] if self._only else [id for id, _ in self._uncataloged]
        found = self._cache.contents.read(ids, self._namespace, self.problems)
        named = ((id, *(each or (id.name, nothing()))) for id, each in found.items())
        return {attrs.evolve(id, name=name): contents for id, name, contents in named}

    def runs(
        self, wanted: RunFilter, states: Sequence[str] = (), after: Place = START, ids: Sequence[str] = ()
    ) -> Iterator[CatalogedRun]:
        """Those in any of `states`, last changed first. Besides that of `wanted`, any of `ids` will do as a run id."""
        filters = [wanted._replace(state=state) for state in dict.fromkeys(states)] or [wanted]
        filters += [each._replace(run_id=run_id) for each in filters for run_id in ids if run_id != wanted.run_id]
        rows = [(id, row) for id, contents in self._from_objects.items() for row in contents.runs.values() if row]
        read = [CatalogedRun(id, row, (row.changed_at, -number)) for number, (id, row) in enumerate(rows[::-1], 1)]
        read = [run for run in read if run.place < after and any(each.matches(run.row) for each in filters)]
        lists = (self._cataloged_runs(each, after) for each in filters if self._only is None)
        merged = heapq.merge(sorted(read, key=_place, reverse=True), *lists, key=_place, reverse=True)
        return (run for run, _ in itertools.groupby(merged))  # One may match by its id and by its key.

    def _cataloged_runs(self, wanted: RunFilter, after: Place) -> Iterator[CatalogedRun]:
        runs = _paged(functools.partial(self._source.cataloged_runs, self._namespace, wanted), after, _place)
        return (run for run in runs if run.id not in self._from_objects)

    def run_ids(self, start: str, limit: int) -> list[str]:
        """The first of the ids of runs that begin with `start`, in any namespace."""
        listed = [] if self._only else self._source.run_ids(start, limit)
        read = (run_id for contents in self._from_objects.values() for run_id in contents.runs)
        return sorted({each for each in itertools.chain(listed, read) if each.startswith(start)})[:limit]

    def objects(self, text: str = "", labels: Sequence[str] = (), after: str = "") -> Iterator[Listing]:
        """Those that have `text` and all of `labels`, in the order of their ids."""
        if not re.fullmatch(r"([0-9a-f]{64})?", after := after.strip().lower()):
            raise InvalidInputError(f"--after takes the id that the last page of objects has ended with, not {after!r}")
        if labels:
            lists = [self._labelled(namespace, labels, after) for namespace in self._namespaces()]
        else:
            pages = (functools.partial(self._source.named, namespace, text) for namespace in self._namespaces())
            lists = [_paged(each, after, _digits) for each in pages]
        return (each for each in heapq.merge(*lists, key=_digits) if has_text(each[0], text))

    def _labelled(self, namespace: str, labels: Sequence[str], after: str) -> Iterator[Listing]:
        having = {id for id, contents in self._from_objects.items() if set(labels).issubset(contents.labels or ())}
        read = [(id, entry) for id, entry in self._uncataloged if id in having and id.namespace == namespace]
        listed = _paged(functools.partial(self._source.labelled, namespace, labels), after, _digits)
        return heapq.merge(
            sorted((each for each in read if _digits(each) > after), key=_digits),
            (each for each in listed if each[0] not in self._from_objects),
            key=_digits,
        )

    def wakes(self, text: str = "", after: WakePlace = BEFORE_ALL_WAKES) -> Iterator[Listing]:
        """The objects that have `text` and a wake, soonest first. An entry that is in doubt gets its file's wake."""
        entries = dict(self._source.in_doubt())
        wakes = self._cache.wakes.read(list(entries), self._namespace, self.problems)
        due = {id: max(wake, entries[id].resume) for id, wake in wakes.items() if wake is not None}
        read = sorted(((id, attrs.evolve(entries[id], wake=wake)) for id, wake in due.items()), key=wake_place)
        pages = (functools.partial(self._source.named_wakes, namespace, text) for namespace in self._namespaces())
        listed = heapq.merge(*(_paged(each, after, wake_place) for each in pages), key=wake_place)
        merged = heapq.merge(read, (each for each in listed if each[0] not in wakes), key=wake_place)
        return (each for each in merged if wake_place(each) > after and has_text(each[0], text))

    def _namespaces(self) -> list[str]:
        return self._source.known_namespaces() if self._namespace is None else [self._namespace]


def has_text(id: ObjectId, text: str) -> bool:
    """Whether `text` is in an object's name or begins its id, whatever the case of ASCII letters."""
    is_in_name = name_to_bytes(text).lower() in name_to_bytes(id.name or "").lower()
    return is_in_name or (len(text) >= SHORTEST_ID and id.hex.startswith(text.lower()))


def _paged(read: Callable[[P, int], list[T]], after: P, place: Callable[[T], P]) -> Iterator[T]:
    while True:
        yield from (page := read(after, PAGE))
        if len(page) < PAGE:
            return
        after = place(page[-1])


def _name_and_contents(opened: OpenObject) -> tuple[str | None, Contents]:
    return name_from_column(opened.metadata.get("name")), read_contents(opened.connection.execute, opened.metadata)


def _digits(listing: Listing) -> str:
    return listing[0].hex


def wake_place(listing: Listing) -> WakePlace:
    return listing[1].wake or 0, listing[0].hex


def _place(run: CatalogedRun) -> Place:
    return run.place


def bookmark(run: CatalogedRun) -> str:
    """Where a page has ended: the last run's time, and a hash of its ids. Unlike a `Place`, it outlasts a rebuild."""
    return f"{run.row.changed_at}:{zlib.crc32(f'{run.id.hex} {run.row.run_id}'.encode()):08x}"


def after_bookmark(runs_after: Callable[[Place], Iterator[CatalogedRun]], text: str) -> Iterator[CatalogedRun]:
    """The runs that follow a `bookmark`. If its run has changed since, all the others of its time come again."""
    if (found := re.fullmatch(r"(\d{1,18}):[0-9a-f]{8}", text := text.strip())) is None:
        raise InvalidInputError(f"--after takes what the last page of runs has ended with, not {text!r}")
    runs, passed = runs_after(((time := int(found[1])) + 1, -START[0])), []
    for run in runs:
        if bookmark(run) == text:
            return runs
        passed.append(run)
        if run.row.changed_at < time:
            break
    return itertools.chain(passed, runs)
