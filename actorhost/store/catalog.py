"""The catalog: each object's labels and runs, where they can be searched without opening any object."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from actorhost.core.ids import ObjectId
from actorhost.storage.contents import Contents, RunRow

Place: TypeAlias = tuple[int, int]
"""A run's place in the catalog: when it last changed, and a number that grows with each change."""
START: Place = (2**62, 0)


class RunFilter(NamedTuple):
    run_id: str | None = None
    """Or an idempotency key."""
    state: str | None = None
    definition: str | None = None

    def matches(self, row: RunRow) -> bool:
        has_id = self.run_id in (None, row.run_id, row.key)
        return has_id and self.state in (None, row.state) and self.definition in (None, row.definition)


class CatalogedRun(NamedTuple):
    id: ObjectId
    row: RunRow
    place: Place


class Catalog(Protocol):
    """It is right for each object whose entry in the index is not `in_doubt`.

    Changes gather in memory. Those of an object are stored no later than the next change to its entry.
    """

    def change(self, id: ObjectId, contents: Contents) -> None:
        """`contents` are durable in the object's file. This never fails."""

    async def labelled(self, namespace: str, labels: Sequence[str], after: str, limit: int) -> list[ObjectId]:
        """The objects that have all of some labels, in the order of their digits."""

    async def runs(self, wanted: RunFilter, after: Place, limit: int) -> list[CatalogedRun]:
        """The one that has changed last comes first."""


class Unstored:
    """Changes that are yet to be stored, with the object that has changed last at the end."""

    def __init__(self) -> None:
        self._changes: dict[ObjectId, Contents] = {}
        self.count = 0
        """How many objects and runs they are for."""

    def __bool__(self) -> bool:
        return bool(self._changes)

    def add(self, id: ObjectId, contents: Contents) -> None:
        if (merged := self.take(id)) is None:
            merged = Contents()
        merged.update(contents)
        self._changes[id] = merged
        self.count += 1 + len(merged.runs)

    def take(self, id: ObjectId) -> Contents | None:
        if (contents := self._changes.pop(id, None)) is not None:
            self.count -= 1 + len(contents.runs)
        return contents

    def count_of(self, id: ObjectId) -> int:
        return 1 + len(self._changes[id].runs) if id in self._changes else 0

    def take_first(self, most: int) -> tuple[ObjectId, Contents]:
        """Those of the object that has waited longest, with no more than `most` runs."""
        id, contents = next(iter(self._changes.items()))
        if len(contents.runs) <= most:
            self.take(id)
            return id, contents
        runs = {run_id: contents.runs.pop(run_id) for run_id in list(itertools.islice(contents.runs, most))}
        self._changes[id], self.count = Contents(contents.runs), self.count - most
        return id, Contents(runs, contents.labels, contents.is_whole)

    def take_all(self, which: Callable[[ObjectId], bool] = lambda id: True) -> list[tuple[ObjectId, Contents]]:
        return [(id, contents) for id in list(self._changes) if which(id) and (contents := self.take(id))]
