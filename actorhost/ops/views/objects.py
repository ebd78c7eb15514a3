"""Namespaces, lists of objects, and all that is in one object."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from actorhost.core.errors import ActorHostError
from actorhost.core.ids import ObjectId
from actorhost.ops.finding import Finder, SearchCache
from actorhost.ops.source import ObjectSource
from actorhost.ops.tables import OpenObject, read_object
from actorhost.ops.views.common import SHOWN_ROWS, View, id_view, time_text
from actorhost.ops.views.inside import Inside
from actorhost.storage.metadata import holds_work, next_stored_wake
from actorhost.store.entries import Listing


def resident(listed: View) -> View:
    """One of the `residents` in a running host's stats."""
    return {**id_view(ObjectId(**listed["id"])), "why": listed["why"]}


def list_namespaces(source: ObjectSource, *, details: bool) -> list[View]:
    """With `details`, each has its size, which takes a look at every object."""
    views, cache = [], SearchCache(source)
    for namespace, count in source.object_counts().items():
        soonest = next(Finder(source, namespace, cache=cache).wakes(), None)
        view = {"namespace": namespace, "objects": count, "next_wake": soonest and time_text(soonest[1].wake)}
        if details:
            sizes = source.sizes([id for id, _ in source.listings(namespace)])
            view |= {"objects": len(sizes), "size": sum(sizes.values())}
        views.append(view)
    return [view for view in views if view["objects"]]


def list_objects(source: ObjectSource, found: Iterable[Listing], limit: int, *, details: bool) -> View:
    """A page of objects. If there are more, `next` is the `after` of the following page.

    Only those whose entries are in doubt are read, for their wakes. With `details` all are, and each has its size, and
    says whether it is `deleted` or has a `problem`.
    """

    def read(opened: OpenObject) -> View:
        wake, resume = next_stored_wake(opened.metadata), entries[opened.id].resume
        view = {"next_wake": time_text(wake and max(wake, resume)), "held": holds_work(opened.metadata)}
        return {**view, "deleted": opened.is_tombstone()} if details else view

    page = list(itertools.islice(found, limit + 1))
    entries = dict(page[:limit])
    views = {
        id: {**id_view(id), "next_wake": time_text(each.wake or None), "held": each.held}
        for id, each in entries.items()
    }
    if details:
        sizes = source.sizes(list(views))
        views = {id: {**views[id], "size": sizes[id], "deleted": False, "problem": None} for id in views if id in sizes}
    for id in source.reading_ahead([id for id in views if details or entries[id].in_doubt]):
        try:
            views[id] |= read_object(source, id, read)
        except ActorHostError as error:
            views[id]["problem"] = str(error)
            if source.was_deleted(id, error):
                del views[id]
    return {"objects": list(views.values()), "next": page[limit - 1][0].hex if len(page) > limit else None}


def is_deleted(source: ObjectSource, id: ObjectId) -> bool:
    """Whether it is gone, or is kept only for its messages."""
    try:
        return read_object(source, id, OpenObject.is_tombstone)
    except ActorHostError as error:
        if source.was_deleted(id, error):
            return True
        raise


def show_object(source: ObjectSource, id: ObjectId, limit: int = SHOWN_ROWS) -> View:
    """Each list has its first `limit` items, and `counts` has how many there are."""

    def read(opened: OpenObject) -> View:
        inside = Inside(opened)
        parts = inside.parts()
        return {**inside.summary(), **{name: list(part(0, limit)) for name, part in parts.items()}}

    return read_object(source, id, read)
