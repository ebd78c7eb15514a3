"""Namespaces, lists of objects, and all that is in one object."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence

from actorhost.capabilities.streams import log
from actorhost.capabilities.tasks.tables.runs import RunReader
from actorhost.core.errors import ActorHostError
from actorhost.core.ids import ObjectId
from actorhost.lifecycle import jobs
from actorhost.ops.finding import Finder
from actorhost.ops.source import ObjectSource
from actorhost.ops.tables import is_tombstone, outbox_of, tables_of
from actorhost.ops.views.common import SHOWN_ROWS, View, error_view, time_text, value_view, who
from actorhost.ops.views.messages import message_view
from actorhost.ops.views.runs import run_view
from actorhost.storage.authorizer import is_reserved
from actorhost.storage.contents import STATES, decode_labels, stored_labels
from actorhost.storage.metadata import Metadata, holds_work, next_stored_wake
from actorhost.store.api import Listing, WakeEntry


def resident(listed: View) -> View:
    """One of the `residents` in a running host's stats."""
    return {**who(ObjectId(**listed["id"])), "why": listed["why"]}


def list_namespaces(source: ObjectSource) -> list[View]:
    views = []
    for namespace in source.namespaces():
        listings = source.listings(namespace)
        if sizes := source.sizes([id for id, _ in listings]).values():
            asleep = sorted((each for each in listings if each[1].wake is not None), key=lambda each: each[1].wake or 0)
            soonest = list_objects(source, [*asleep[:SHOWN_ROWS], *(each for each in listings if each[1].awake)])
            wake = min((each["next_wake"] for each in soonest if each["next_wake"]), default=None)
            views.append({"namespace": namespace, "objects": len(sizes), "size": sum(sizes), "next_wake": wake})
    return views


def page_of_objects(source: ObjectSource, namespace: str, after: str, limit: int, labels: Sequence[str] = ()) -> View:
    """If there are more, `next` is the `after` of the following page."""
    if labels:
        ids = Finder(source, namespace).labelled(labels, after, limit + 1)
        listings = [(id, WakeEntry(wake=0)) for id in ids]  # So that each is read for its wake.
    else:
        listings = source.listings(namespace, after, limit + 1)
    more = listings[limit - 1][0].hex if len(listings) > limit else None
    return {"objects": list_objects(source, listings[:limit]), "next": more}


def list_objects(source: ObjectSource, listings: Sequence[Listing]) -> list[View]:
    """The next wake is the object's own, since the index may be early. One that cannot be read has a `problem`."""

    def read(connection: sqlite3.Connection, metadata: Metadata) -> tuple[int | None, bool, bool]:
        return next_stored_wake(metadata), holds_work(metadata), is_tombstone(connection, metadata)

    entries = dict(listings)
    sizes = source.sizes(list(entries))
    views = {
        id: {**who(id), "size": size, "next_wake": None, "held": entries[id].held, "deleted": False, "problem": None}
        for id in entries
        if (size := sizes.get(id)) is not None
    }
    to_read = [id for id in views if entries[id].awake or entries[id].wake is not None or not sizes[id]]
    for id in source.reading_ahead(to_read):
        try:
            wake, held, deleted = source.read(id, read)
            views[id] |= {
                "held": held,
                "deleted": deleted,
                "next_wake": time_text(wake and max(wake, entries[id].resume)),
            }
        except ActorHostError as error:
            views[id]["problem"] = str(error)
            if source.was_deleted(id, error):
                del views[id]
    return list(views.values())


def is_deleted(source: ObjectSource, id: ObjectId) -> bool:
    """Whether it is gone, or is kept only for its messages."""
    try:
        return source.read(id, is_tombstone)
    except ActorHostError as error:
        if source.was_deleted(id, error):
            return True
        raise


def show_object(source: ObjectSource, id: ObjectId, limit: int = SHOWN_ROWS) -> View:
    """Each list has its first `limit` items, and `counts` has how many there are."""

    def read(connection: sqlite3.Connection, metadata: Metadata) -> View:
        def count(table: str) -> int:
            quoted = table.replace('"', '""')
            return int(connection.execute(f'SELECT count(*) FROM "{quoted}"').fetchone()[0]) if table in names else 0

        names = [
            name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage")
        ]
        keys = connection.execute("SELECT key, value FROM _ah_kv ORDER BY key LIMIT ?", (limit,))
        lifecycle, tasks, streams = (
            tables_of(source, id, connection, metadata, p) for p in ("lifecycle", "tasks", "streams")
        )
        outbox = outbox_of(source, id, connection, metadata)
        job_counts = jobs.count_jobs(lifecycle)
        schedule_count = job_counts.pop("scheduler", 0)
        schedules, others = (jobs.read_jobs(lifecycle, "scheduler", others=o, limit=limit) for o in (False, True))
        return {
            **who(id, metadata),
            "file": (file := source.file(id)) and str(file),
            "size": source.sizes([id]).get(id, 0),
            "next_wake": time_text(next_stored_wake(metadata)),
            "alarm": time_text(metadata.get("alarm:time")),
            "held": holds_work(metadata),
            "deleted": is_tombstone(connection, metadata),
            "labels": decode_labels(stored_labels(metadata)),
            "counts": {
                "keys": count("_ah_kv"),
                "jobs": sum(job_counts.values()),
                "schedules": schedule_count,
                "runs": count("_ah_runs"),
                "messages": outbox.count_undelivered(),
                "streams": count("_ah_streams"),
            },
            "keys": [{"key": key, "value": value_view(text)} for key, text in keys],
            "tables": [
                {"table": name, "rows": count(name)}
                for name in names
                if not (is_reserved(name) or name.startswith("sqlite_"))
            ],
            "jobs": [{"capability": job.owner, "name": job.name, **_job(job)} for job in others],
            "schedules": [_schedule(job) for job in schedules],
            "runs": [run_view(run, tasks, outbox) for run in RunReader(tasks).newest(None, STATES, None, limit)],
            "messages": [message_view(row, RunReader(tasks)) for row in outbox.undelivered(limit)],
            "streams": [
                {
                    "stream_id": each.stream_id,
                    "state": each.state,
                    "tag": each.tag,
                    "chunks": log.Log(streams).tail(each)[0],
                }
                for each in log.Log(streams).newest(None, None, None, limit)
            ],
        }

    return source.read(id, read)


def _job(job: jobs.Job) -> View:
    return {"id": job.id, "state": job.state.value, "due": time_text(job._due), "error": error_view(job.error)}


def _schedule(job: jobs.Job) -> View:
    details = job.details
    repeats = f"{details['cron']} ({details['tz']})" if "cron" in details else details.get("interval")
    return {
        "callback": job.name,
        **_job(job),
        "repeats": repeats and str(repeats).removesuffix(", 0:00:00"),
        "payload": value_view(job._payload),
    }
