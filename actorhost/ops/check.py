"""Verifies a directory's files, and that everything that is to wake will."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator

import trio

from actorhost.core.errors import ActorHostError
from actorhost.host.entry import Entry
from actorhost.host.ids import ObjectId
from actorhost.host.port import holds_work, own_wake
from actorhost.host.store import INDEX_FILE, Store, file_ids, locked
from actorhost.host.world import World
from actorhost.ops.directory import Directory
from actorhost.storage.object_file import Facts

# These read the tables for themselves, so that a mistake in the runtime's own queries cannot hide from them.
_EARLIEST_JOB = "SELECT min(due) FROM _ah_jobs WHERE state NOT IN ('held', 'failed')"
_UNSETTLED_RUNS = """
    SELECT run_id, queued, state = 'waiting' AND awaited IS NOT NULL AND wake_at IS NULL AND deadline IS NULL,
        CAST(number AS TEXT)
    FROM _ah_runs WHERE settled_at IS NULL"""
_RUN_JOBS = "SELECT id FROM _ah_jobs WHERE owner = 'tasks' AND state != 'failed'"


def problems(directory: Directory, *, thorough: bool = True) -> Iterator[str]:
    """All that is wrong. A directory without an index is sound: its next host builds one."""
    entries = None
    try:
        if directory.index_path.exists():
            entries = {id: (id, entry) for id, entry in directory.listings()}
            yield from directory.read_index(lambda connection: _damage(connection, INDEX_FILE)) if thorough else ()
    except ActorHostError as error:
        yield f"{INDEX_FILE} is damaged: {error.__cause__ or error}"
    for id in file_ids(directory.path):
        id, entry = (entries or {}).get(id, (id, None))
        found = _look_at(directory, id, entry, thorough, indexed=entries is not None)
        # Under a running host the two files are read at different moments, so one disagreement proves nothing.
        for _ in range(2 if found and entries is not None else 0):
            entry = directory.entry(id)
            found = [each for each in found if each in _look_at(directory, id, entry, thorough, indexed=True)]
        if directory.size(id) or directory.file(id).exists():
            yield from found


def rebuild_index(directory: Directory) -> None:
    """No host may be running."""

    async def rebuild() -> None:
        index = Store(directory.path, world).index
        await index.ready()
        await index.close()

    world = World()
    with locked(directory.path, world.disk):
        world.disk.remove(directory.index_path)
        trio.run(rebuild)


def _look_at(directory: Directory, id: ObjectId, entry: Entry | None, thorough: bool, *, indexed: bool) -> list[str]:
    def read(connection: sqlite3.Connection, facts: Facts) -> list[str]:
        damage = [f"{each} ({directory.file(id)})" for each in _damage(connection, repr(id))] if thorough else []
        return damage + [f"{id!r}: {problem}" for problem in _lost_wakes(connection, facts, entry)]

    unlisted = (
        [f"the index does not list {directory.file(id).relative_to(directory.path)}"] if indexed and not entry else []
    )
    try:
        return unlisted + directory.read(id, read)
    except ActorHostError as error:
        return [*unlisted, str(error)]


def _damage(connection: sqlite3.Connection, what: str) -> list[str]:
    findings = connection.execute("PRAGMA integrity_check(3)").fetchall()
    return [f"{what} fails integrity_check: {finding}" for (finding,) in findings if finding != "ok"]


def _lost_wakes(connection: sqlite3.Connection, facts: Facts, entry: Entry | None) -> Iterator[str]:
    """Follows the chain from a run to its job, to the object's wake, to the index."""
    if "schema:tasks" in facts:
        runs = connection.execute(_UNSETTLED_RUNS).fetchall()
        jobs = {id for (id,) in connection.execute(_RUN_JOBS)} if runs and "schema:lifecycle" in facts else set()
        queue_moves = any(job in jobs for *_, job in runs)
        for run_id, queued, awaits_event, job in runs:
            if not (job in jobs or awaits_event or (queued and queue_moves)):
                yield f"the run {run_id!r} is not settled, and nothing will wake it"
    alarm, lifecycle = (own_wake(facts, client) for client in ("alarm", "lifecycle"))
    if "schema:lifecycle" in facts and "held:lifecycle" not in facts:
        due = connection.execute(_EARLIEST_JOB).fetchone()[0]
        if due is not None and (lifecycle is None or lifecycle > due):
            yield "a job is due before the object's wake"
    if entry is None:
        return
    if not (entry.resume or (entry.covers(alarm) and entry.covers(lifecycle))):
        yield "the index would wake it later than its file asks, or never"
    if holds_work(facts) and not (entry.held or entry.awake or entry.wake is not None):
        yield "it holds work, and no host will look at it"
