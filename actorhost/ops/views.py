"""What the command line and the inspector show, as values that JSON can hold."""

from __future__ import annotations

import functools
import heapq
import json
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, TypeAlias

import attrs

from actorhost.capabilities.streams import log
from actorhost.capabilities.tasks.engine.views import step_snapshot
from actorhost.capabilities.tasks.tables.runs import Run, Runs, RunState
from actorhost.capabilities.tasks.tables.steps import StepRecord, Steps, StepState
from actorhost.core.errors import ActorHostError, ErrorInfo, InvalidInputError
from actorhost.core.ids import ObjectId, name_from_column
from actorhost.core.times import to_datetime
from actorhost.core.values import Codec, plain_json
from actorhost.lifecycle import jobs
from actorhost.ops.source import ObjectSource
from actorhost.ops.tables import tables_of
from actorhost.storage.authorizer import is_reserved
from actorhost.storage.metadata import Metadata, holds_work, next_stored_wake
from actorhost.storage.tables import Tables
from actorhost.store.api import Listing

View: TypeAlias = dict[str, Any]

SHOWN_ROWS = 100
RUN_STATES: tuple[str, ...] = tuple(state.value for state in RunState)

_VALUE = Codec("the value", "")


def time_text(when: int | None) -> str | None:
    return None if when is None else to_datetime(when).isoformat()


def duration_text(seconds: float) -> str:
    """As an option would take it."""
    return str(timedelta(seconds=seconds)).removesuffix(", 0:00:00")


def _value(text: str | None) -> object:
    return None if text is None else plain_json(_VALUE.decode(text))


def _error(info: ErrorInfo | None) -> View | None:
    return None if info is None else attrs.asdict(info)


def who(id: ObjectId, metadata: Metadata | None = None) -> View:
    name = id.name if metadata is None else name_from_column(metadata.get("name"))
    return {"namespace": id.namespace, "name": name, "id": id.hex}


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


def page_of_objects(source: ObjectSource, namespace: str, after: str, limit: int) -> View:
    """If there are more, `next` is the `after` of the following page."""
    listings = source.listings(namespace, after, limit + 1)
    more = listings[limit - 1][0].hex if len(listings) > limit else None
    return {"objects": list_objects(source, listings[:limit]), "next": more}


def list_objects(source: ObjectSource, listings: Sequence[Listing]) -> list[View]:
    """The next wake is the object's own, since the index may be early. One that cannot be read has a `problem`."""
    entries = dict(listings)
    sizes = source.sizes(list(entries))
    views = {
        id: {**who(id), "size": size, "next_wake": None, "held": entries[id].held, "problem": None}
        for id in entries
        if (size := sizes.get(id)) is not None
    }
    to_read = [id for id in views if entries[id].awake or entries[id].wake is not None or not sizes[id]]
    for id in source.reading_ahead(to_read):
        try:
            wake, held = source.read(id, lambda _, metadata: (next_stored_wake(metadata), holds_work(metadata)))
            views[id] |= {"held": held, "next_wake": time_text(wake and max(wake, entries[id].resume))}
        except ActorHostError as error:
            views[id]["problem"] = str(error)
            if source.was_deleted(id, error):
                del views[id]
    return list(views.values())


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
            "counts": {
                "keys": count("_ah_kv"),
                "jobs": sum(job_counts.values()),
                "schedules": schedule_count,
                "runs": count("_ah_runs"),
                "streams": count("_ah_streams"),
            },
            "keys": [{"key": key, "value": _value(text)} for key, text in keys],
            "tables": [
                {"table": name, "rows": count(name)}
                for name in names
                if not (is_reserved(name) or name.startswith("sqlite_"))
            ],
            "jobs": [{"capability": job.owner, "name": job.name, **_job(job)} for job in others],
            "schedules": [_schedule(job) for job in schedules],
            "runs": [_run(tasks, run) for run in Runs(tasks).newest(None, RUN_STATES, None, limit)],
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
    return {"id": job.id, "state": job.state.value, "due": time_text(job._due), "error": _error(job.error)}


def _schedule(job: jobs.Job) -> View:
    details = job.details
    repeats = f"{details['cron']} ({details['tz']})" if "cron" in details else details.get("interval")
    return {
        "callback": job.name,
        **_job(job),
        "repeats": repeats and str(repeats).removesuffix(", 0:00:00"),
        "payload": _value(job._payload),
    }


def runs_of(
    source: ObjectSource, id: ObjectId, states: Sequence[str], definition: str | None, limit: int, *, since: str = ""
) -> list[View]:
    """The newest runs of one object, but none that was created before `since`."""

    def read(connection: sqlite3.Connection, metadata: Metadata) -> list[View]:
        tables = tables_of(source, id, connection, metadata, "tasks")
        runs = Runs(tables).newest(definition, states, None, limit)
        return [
            {**who(id, metadata), **_run(tables, run)} for run in runs if (time_text(run.created_at) or "") >= since
        ]

    return source.read(id, read)


def list_runs(
    source: ObjectSource, ids: Iterable[ObjectId], states: Sequence[str], definition: str | None, limit: int
) -> View:
    """The newest runs of many objects. One that cannot be read is one of the `problems`."""
    unread: list[str] = []
    found: list[View] = []
    since = ""  # No older run can be among the newest.
    for id in source.reading_ahead(ids):
        try:
            found += runs_of(source, id, states, definition, limit + 1, since=since)
        except ActorHostError as error:
            if not source.was_deleted(id, error):
                unread.append(str(error))
        if len(found) > 2 * limit:
            found = newest_runs(found, limit + 1)
            since = found[-1]["created_at"]
    found = newest_runs(found, limit + 1)
    return {"runs": found[:limit], "more": len(found) > limit, "problems": unread}


def tally_runs(source: ObjectSource, id: ObjectId, states: Sequence[str], limit: int) -> dict[str, tuple[int, str]]:
    """For each state that has runs: how many, up to `limit`, and when the newest was created."""

    def read(connection: sqlite3.Connection, metadata: Metadata) -> dict[str, tuple[int, str]]:
        runs = Runs(tables_of(source, id, connection, metadata, "tasks"))
        return {
            state: (len(found), time_text(found[0].created_at) or "")
            for state in states
            if (found := runs.newest(None, [state], None, limit))
        }

    return source.read(id, read)


def newest_runs(runs: Iterable[View], limit: int) -> list[View]:
    return heapq.nlargest(limit, runs, key=lambda run: (run["created_at"], run["run_id"]))


def _find_run(runs: Runs, id: ObjectId, id_or_key: str) -> Run:
    run = runs.by_id(id_or_key) or runs.by_key(id_or_key)
    if run is None:
        raise InvalidInputError(f"{id!r} has no run with the id or key {id_or_key!r}. `actorhost runs` lists them.")
    return run


def run_id_of(source: ObjectSource, id: ObjectId, id_or_key: str) -> str:
    def read(connection: sqlite3.Connection, metadata: Metadata) -> str:
        return _find_run(Runs(tables_of(source, id, connection, metadata, "tasks")), id, id_or_key).run_id

    return source.read(id, read)


def show_run(source: ObjectSource, id: ObjectId, run_id: str) -> View:
    """One run, by its id or its idempotency key."""

    def read(connection: sqlite3.Connection, metadata: Metadata) -> View:
        tables = tables_of(source, id, connection, metadata, "tasks")
        runs = Runs(tables)
        run = _find_run(runs, id, run_id)
        return {
            **who(id, metadata),
            **_run(tables, run),
            "attempt": run.attempt,
            "status_message": run.status,
            "deadline": time_text(run.deadline),
            "input": _value(runs.input(run)),
            "metadata": _value(runs.metadata(run)),
            "result": _value(run.outcome) if run.state is RunState.COMPLETED else None,
            "error": _error(ErrorInfo._from_json(run.outcome or "")) if run.state is RunState.FAILED else None,
            "steps": [_step(entry, run) for entry in Steps(tables).read(run.number, results=False)],
        }

    return source.read(id, read)


def _run(tables: Tables, run: Run) -> View:
    return {
        "run_id": run.run_id,
        "definition": run.definition,
        "idempotency_key": run.key,
        "state": run.state.value,
        "created_at": time_text(run.created_at),
        "wake_at": time_text(run.wake_at),
        "settled_at": time_text(run.settled_at),
        "why": _why(run, functools.cache(lambda: Steps(tables).read(run.number, results=False))),
    }


def _why(run: Run, entries: Callable[[], Sequence[StepRecord]]) -> str:
    """One sentence on why a run is where it is. Its journal may be long, and is read only if that takes it."""

    def steps(state: StepState, *kinds: str) -> list[StepRecord]:
        found = [entry for entry in entries() if entry.state is state and entry.kind in (kinds or [entry.kind])]
        return sorted(found, key=lambda entry: entry.sequence)

    def said(error: str | None) -> str:
        info = ErrorInfo._from_json(error or "")
        return f"{info.name}: {info.message[:200]}"

    if run.state is RunState.COMPLETED:
        return "done"
    if run.state is RunState.CANCELLED:
        return f"cancelled: {json.loads(run.outcome or 'null') or 'no reason given'}"
    if run.state is RunState.FAILED:
        culprits = [entry for entry in steps(StepState.FAILED) if said(entry.error) == said(run.outcome)]
        return f"step {culprits[-1].name!r} failed: {said(run.outcome)}" if culprits else said(run.outcome)
    if run.state is RunState.RUNNING:
        return f"in step {running[-1].name!r}" if (running := steps(StepState.RUNNING)) else "between steps"
    if run.wait_reason == "retry" and (failing := [entry for entry in steps(StepState.WAITING) if entry.error]):
        return f"will retry step {failing[-1].name!r} after {said(failing[-1].error)}"
    if run.awaited is not None:
        return f"waits for the event {' or '.join(map(repr, json.loads(run.awaited)))}"
    if run.queued:
        return "waits for a place under max_concurrent"
    if run.wait_reason == "sleep" and (sleeps := steps(StepState.WAITING, "sleep")):
        return f"sleeps in {min(sleeps, key=lambda entry: entry.until or 0).name!r}"
    return (
        "backs off after being cut off"
        if run.state is RunState.WAITING and run.wait_reason == "interrupted"
        else "is due"
    )


def _step(entry: StepRecord, run: Run) -> View:
    snapshot = step_snapshot(entry, run)
    cut = entry.state is StepState.RUNNING and run.state in (RunState.PENDING, RunState.WAITING)
    last_one_stands = entry.state in (StepState.RUNNING, StepState.COMPLETED, StepState.ABANDONED) and not cut
    return {
        "name": entry.name,
        "kind": entry.kind,
        "state": "waiting" if cut else snapshot.state,
        "attempts": entry.attempts,
        "failures": entry.failures,
        "cut_off": max(0, entry.attempts - entry.failures - last_one_stands),
        "started_at": time_text(entry.started_at),
        "finished_at": time_text(entry.finished_at),
        "wake_at": snapshot.wake_at and snapshot.wake_at.isoformat(),
        "error": _error(snapshot.error),
    }
