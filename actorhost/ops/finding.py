"""Searches from outside a host: in the catalog, and in the few objects on which that may be behind."""

from __future__ import annotations

import heapq
import itertools
import re
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from actorhost.core.errors import ActorHostError, InvalidInputError
from actorhost.core.ids import ObjectId, name_from_column
from actorhost.ops.source import ObjectSource
from actorhost.storage.contents import Contents, nothing, read_contents
from actorhost.storage.metadata import Metadata
from actorhost.store.catalog import START, CatalogedRun, Place, RunFilter

PAGE = 200


class Finder:
    def __init__(self, source: ObjectSource, namespace: str | None, only: ObjectId | None = None) -> None:
        self.problems: list[str] = []
        """Why some objects could not be read."""
        self._source = source
        self._namespace = namespace
        self._read: dict[ObjectId, Contents] = {}
        self._is_all_read = only is not None
        ids = [only] if only else [id for id in source.uncataloged() if namespace in (None, id.namespace)]
        for id in source.reading_ahead(ids):
            try:
                name, contents = source.read(id, _name_and_contents)
                self._read[ObjectId(id.namespace, id.hex, name_from_column(name))] = contents
            except ActorHostError as error:
                if source.was_deleted(id, error):
                    self._read[id] = nothing()
                else:
                    self.problems.append(str(error))

    def runs(self, wanted: RunFilter, states: Sequence[str] = (), after: Place = START) -> Iterator[CatalogedRun]:
        """Those in any of `states`, last changed first."""
        filters = [wanted._replace(state=state) for state in dict.fromkeys(states)] or [wanted]
        rows = [(id, row) for id, contents in self._read.items() for row in contents.runs.values() if row]
        read = [CatalogedRun(id, row, (row.changed_at, -number)) for number, (id, row) in enumerate(rows[::-1], 1)]
        read = [run for run in read if run.place < after and any(each.matches(run.row) for each in filters)]
        lists = (self._cataloged_runs(each, after) for each in filters if not self._is_all_read)
        return heapq.merge(sorted(read, key=_place, reverse=True), *lists, key=_place, reverse=True)

    def _cataloged_runs(self, wanted: RunFilter, after: Place) -> Iterator[CatalogedRun]:
        while page := self._source.cataloged_runs(wanted, after, PAGE):
            yield from (run for run in page if run.id not in self._read and self._namespace in (None, run.id.namespace))
            after = page[-1].place

    def labelled(self, labels: Sequence[str], after: str, limit: int) -> list[ObjectId]:
        assert self._namespace is not None
        listed = self._source.labelled(self._namespace, labels, after, limit + len(self._read))
        read = (id for id, each in self._read.items() if id.hex > after and set(labels).issubset(each.labels or ()))
        found = itertools.chain(read, (id for id in listed if id not in self._read))
        return heapq.nsmallest(limit, found, key=lambda id: id.hex)


def _name_and_contents(connection: sqlite3.Connection, metadata: Metadata) -> tuple[Any, Contents]:
    return metadata.get("name"), read_contents(connection.execute, metadata)


def _place(run: CatalogedRun) -> Place:
    return run.place


def bookmark(run: CatalogedRun) -> str:
    """Its time, and what tells it from others of that time. Unlike its place, that outlasts a rebuild."""
    return f"{run.row.changed_at}:{zlib.crc32(f'{run.id.hex} {run.row.run_id}'.encode()):08x}"


def after_bookmark(runs_after: Callable[[Place], Iterator[CatalogedRun]], text: str) -> Iterator[CatalogedRun]:
    """If its run has changed since, all the others of its time come again."""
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
