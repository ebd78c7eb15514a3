"""Verifies the stored objects, and that everything that is to wake will."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from pathlib import Path

from actorhost.capabilities.tasks.tables.runs import SHARED_JOB
from actorhost.capabilities.tasks.tables.schema import AS_IF_MIGRATED
from actorhost.core.errors import ActorHostError, CorruptFileError, NewerFormatError, StorageFaultError
from actorhost.core.ids import ObjectId, name_from_column
from actorhost.host.messaging.table import PART as OUTBOX
from actorhost.ops import integrity
from actorhost.ops.source import ObjectSource
from actorhost.ops.tables import OpenObject, read_object
from actorhost.storage.contents import read_contents
from actorhost.storage.metadata import Metadata, holds_work, own_wake
from actorhost.store.entries import WakeEntry
from actorhost.store.files.layout import INDEX_FILE, object_path

RECHECKS = 2
"""A problem is reported only if it is found this many more times, since a host may be changing the object."""

# These read the tables for themselves, so that a mistake in the runtime's own queries cannot hide from them.
_EARLIEST_JOB = "SELECT min(due) FROM _ah_jobs WHERE state NOT IN ('held', 'failed')"
_EARLIEST_MESSAGE = "SELECT min(due) FROM _ah_outbox"
_STUCK_LANES = "SELECT min(method) FROM _ah_outbox WHERE lane IS NOT NULL GROUP BY lane HAVING max(due) IS NULL"
_UNSETTLED_RUNS = """
    SELECT run_id, token, queued, queue, behind,
        iif(state = 'waiting' AND wake_at IS NULL AND deadline IS NULL, awaited, NULL), CAST(number AS TEXT),
        state = 'running' AND parent IS NOT NULL
    FROM _ah_runs WHERE settled_at IS NULL"""
_REQUESTERS = "SELECT DISTINCT substr(tag, 1, instr(tag, '/') - 1) FROM _ah_outbox WHERE tag IS NOT NULL"
_RUN_JOBS = "SELECT id FROM _ah_jobs WHERE owner = 'tasks' AND state != 'failed'"


class IndexProblem(str):
    """A problem that `Site.rebuild_index` mends."""


def problems(source: ObjectSource, *, thorough: bool = True) -> Iterator[str]:
    """All that is wrong. A directory without an index is sound: its next host builds one."""
    entries = None
    try:
        entries = source.entries()
        if thorough and entries is not None:
            yield from map(IndexProblem, _integrity_problems(INDEX_FILE, source.index_damage()))
    except NewerFormatError as error:
        yield str(error)
    except (CorruptFileError, StorageFaultError) as error:
        entries = None
        yield IndexProblem(f"{INDEX_FILE} is damaged: {error.__cause__ or error}")
    for id in source.reading_ahead(source.ids()):
        found = _check_object(source, id, (entries or {}).get(id), thorough, indexed=entries is not None)
        for _ in range(RECHECKS):
            if found and entries is not None:
                again = set(_recheck(source, id, thorough))
                found = [each for each in found if each in again]
        if found and source.has(id):
            yield from found


def _recheck(source: ObjectSource, id: ObjectId, thorough: bool) -> list[str]:
    """Check an object again. If it changes meanwhile it may disagree with the index, which is read separately."""
    before = source.versions([id])
    found = _check_object(source, id, source.entry(id), thorough, indexed=True)
    moved = source.versions([id]) != before
    return [each for each in found if not (moved and isinstance(each, IndexProblem))]


def _check_object(
    source: ObjectSource, id: ObjectId, entry: WakeEntry | None, thorough: bool, *, indexed: bool
) -> list[str]:
    def read(opened: OpenObject) -> list[str]:
        opened.check_versions()
        connection, metadata = opened.connection, opened.metadata
        who = repr(ObjectId(id.namespace, id.hex, name_from_column(metadata.get("name"))))
        findings = integrity.damage(connection) if thorough else []
        damage = [f"{each} ({source.file(id) or source.location})" for each in _integrity_problems(who, findings)]
        if cataloged is not None and not damage and cataloged != read_contents(connection.execute, metadata):
            damage.append(IndexProblem(f"{who}: the catalog has other runs or labels than its file"))
        return damage + [type(problem)(f"{who}: {problem}") for problem in _lost_wakes(connection, metadata, entry)]

    cataloged = source.cataloged(id) if thorough and entry is not None and not entry.in_doubt else None
    file = object_path(Path(), id)
    unlisted: list[str] = [IndexProblem(f"the index does not list {file}")] if indexed and not entry else []
    try:
        return unlisted + read_object(source, id, read)
    except ActorHostError as error:
        return [] if source.was_deleted(id, error) else [*unlisted, str(error)]


def _integrity_problems(what: str, findings: list[str]) -> list[str]:
    return [f"{what} fails integrity_check: {finding}" for finding in findings]


def _lost_wakes(connection: sqlite3.Connection, metadata: Metadata, entry: WakeEntry | None) -> Iterator[str]:
    """Follows the chain from a run to its job, to the object's wake, to the index."""
    if "schema:tasks" in metadata:
        yield from _stranded_runs(connection, metadata)
    alarm, lifecycle, outbox = (own_wake(metadata, client) for client in ("alarm", "lifecycle", OUTBOX))
    if f"schema:{OUTBOX}" in metadata:
        due = connection.execute(_EARLIEST_MESSAGE).fetchone()[0]
        if due is not None and (outbox is None or outbox > due):
            yield "a message is due before the object's wake"
        for (method,) in connection.execute(_STUCK_LANES):
            yield f"a message for {method}() waits behind none, and nothing will send it"
    if "schema:lifecycle" in metadata and "held:lifecycle" not in metadata:
        due = connection.execute(_EARLIEST_JOB).fetchone()[0]
        if due is not None and (lifecycle is None or lifecycle > due):
            yield "a job is due before the object's wake"
    if entry is None:
        return
    if not (entry.resume or all(map(entry.covers, (alarm, lifecycle, outbox)))):
        yield IndexProblem("the index would wake it later than its file asks, or never")
    if holds_work(metadata) and not (entry.held or entry.awake or entry.wake is not None):
        yield IndexProblem("it holds work, and no host will look at it")


def _stranded_runs(connection: sqlite3.Connection, metadata: Metadata) -> Iterator[str]:
    def column(query: str, part: str) -> set[str]:
        return {each for (each,) in connection.execute(query)} if runs and f"schema:{part}" in metadata else set()

    runs = connection.execute(AS_IF_MIGRATED.get(metadata["schema:tasks"], "") + _UNSETTLED_RUNS).fetchall()
    jobs, requesters = column(_RUN_JOBS, "lifecycle"), column(_REQUESTERS, OUTBOX)
    moving = {job for *_, job, may_share in runs if job in jobs or (may_share and SHARED_JOB in jobs)}
    taken_queues = {queue for _, _, _, queue, behind, *_ in runs if not behind}
    for run_id, token, queued, queue, behind, awaited, job, _ in runs:
        awaits = awaited is not None and (awaited != '[""]' or token in requesters)
        if not (job in moving or awaits or (queued and moving) or (behind and queue in taken_queues)):
            yield f"the run {run_id!r} is not settled, and nothing will wake it"
