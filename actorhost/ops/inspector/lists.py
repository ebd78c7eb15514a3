"""The lists across objects: runs, objects and wakes. They come from the catalog and the wake index.

Runs and wakes are asked for a second time with `details`, for the reasons, which only their objects can tell.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator

from actorhost.core.checks import check_choice
from actorhost.core.errors import InvalidInputError
from actorhost.core.ids import named_id
from actorhost.core.text import storable
from actorhost.ops.finding import BEFORE_ALL_WAKES, Finder, SearchCache, after_bookmark, wake_place
from actorhost.ops.inspector.query import PAGE_ROWS, Query
from actorhost.ops.labels import parse_labels
from actorhost.ops.source import ObjectSource, WakePlace
from actorhost.ops.views.common import View, id_view, time_text
from actorhost.ops.views.objects import list_objects
from actorhost.ops.views.runs import list_runs
from actorhost.ops.views.work import add_work
from actorhost.storage.contents import STATES
from actorhost.store.catalog import START, RunFilter
from actorhost.store.entries import Listing

COUNTED_STATES = ("failed", "compensating", "waiting", "running")
MOST_COUNTED = 100
MOST_RUN_IDS = 10
"""How many ids that begin with a search are looked up."""

_EXPLAINED_STATES = [state for state in STATES if state != "completed"]


class Lists:
    """Each has its `rows`, the `after` of the `next` page if there is one, and the `problems` of objects not read."""

    def __init__(self, source: ObjectSource) -> None:
        self._source = source
        self._cache = SearchCache(source)

    def _finder(self, query: Query) -> Finder:
        return Finder(self._source, query.namespace(self._source), cache=self._cache)

    def totals(self) -> View:
        """How many objects each namespace has, and how many runs are in some states, up to `most_counted` + 1."""
        finder = Finder(self._source, None, cache=self._cache)
        found = {
            state: itertools.islice(finder.runs(RunFilter(), [state]), MOST_COUNTED + 1) for state in COUNTED_STATES
        }
        return {
            "title": self._source.title,
            "namespaces": sorted(self._source.object_counts().items()),
            "runs": {state: sum(1 for _ in runs) for state, runs in found.items()},
            "most_counted": MOST_COUNTED,
        }

    def runs(self, query: Query) -> View:
        """A search is for an id or a key, and only if no run has that, for the start of an id.

        Otherwise order-7 would come after order-70 and all its like.
        If `is_vague`, more ids begin so than were looked up.
        """
        finder = self._finder(query)
        states = [check_choice(query["state"], STATES, "the state")] if query["state"] else []
        wanted = RunFilter(query["q"] or None, None, query["definition"].strip() or None)
        ids, longer = [storable(each) for each in query.spellings], []
        if query.search and next(finder.runs(wanted, states, ids=ids), None) is None:
            longer = finder.run_ids(ids[-1], MOST_RUN_IDS + 1)
        runs_after = functools.partial(finder.runs, wanted, states, ids=ids + longer[:MOST_RUN_IDS])
        found = after_bookmark(runs_after, query["after"]) if query["after"] else runs_after(START)
        page = list_runs(self._source, found, PAGE_ROWS, detailed=_EXPLAINED_STATES if query["details"] else ())
        return {
            "rows": page["runs"],
            "next": page["next"],
            "is_vague": len(longer) > MOST_RUN_IDS,
            "problems": list(dict.fromkeys([*finder.problems, *page["problems"]])),
        }

    def objects(self, query: Query) -> View:
        """A search is for a part of a name or the start of an id. Those that have it as their whole name come first.

        With `whole_name` they come alone, which takes no look at any other name.
        """
        finder, labels = self._finder(query), parse_labels(query["labels"])
        exact = dict(self._of_whole_name(query)) if query["q"] and not labels else {}
        found = () if query["whole_name"] else finder.objects(query.search, labels, query["after"])
        rest = (each for each in found if each[0] not in exact)
        list_some = functools.partial(list_objects, self._source, details=False)
        page = list_some(rest, PAGE_ROWS)
        first = [] if query["after"] or not exact else list_some(exact.items(), len(exact))["objects"]
        return {"rows": first + page["objects"], "next": page["next"], "problems": finder.problems}

    def _of_whole_name(self, query: Query) -> Iterator[Listing]:
        namespace = query.namespace(self._source)
        for each in [namespace] if namespace else self._source.known_namespaces():
            ids = (named_id(each, name) for name in query.spellings)
            yield from ((id, entry) for id in ids if (entry := self._source.entry(id)))

    def wakes(self, query: Query) -> View:
        """One that is `checked_out` is in a host's hands, so that a time in the past is that of work in progress."""
        finder = self._finder(query)
        page = list(itertools.islice(finder.wakes(query.search, _wake_place(query["after"])), PAGE_ROWS + 1))
        rows = [
            {**id_view(id), "next_wake": time_text(entry.wake), "checked_out": entry.awake, "held": entry.held}
            for id, entry in page[:PAGE_ROWS]
        ]
        if query["details"]:
            add_work(self._source, rows, finder.problems)
        after = "{}:{}".format(*wake_place(page[PAGE_ROWS - 1])) if len(page) > PAGE_ROWS else None
        return {"rows": rows, "next": after, "problems": list(dict.fromkeys(finder.problems))}


def _wake_place(text: str) -> WakePlace:
    if not text:
        return BEFORE_ALL_WAKES
    if (found := re.fullmatch(r"(-?[0-9]{1,18}):([0-9a-f]{64})", text)) is None:
        raise InvalidInputError(f"{text!r:.80} is not where a page of wakes has ended")
    return int(found[1]), found[2]
