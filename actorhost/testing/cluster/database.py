"""A `Database` in memory. One contract holds it to what PostgreSQL does, and none of its operations ever waits."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence

import attrs

from actorhost.core.ids import ObjectId
from actorhost.core.times import SECOND
from actorhost.storage.contents import Contents, RunRow
from actorhost.store.catalog import CatalogedRun, Place, RunFilter
from actorhost.store.entries import Listing, WakeEntry
from actorhost.store.log.database import (
    ANY_STATE,
    CLAIMED,
    FREE,
    RETENTION_SECONDS,
    Group,
    LifeSigns,
    Member,
    Outcome,
    Record,
    Shard,
    Stamp,
    Stored,
    View,
    shard_of,
)

SLOTS = 16
"""Fewer than a real cluster has, which would only make each run slower."""
RECORDS_AT_ONCE = 1000


@attrs.define
class _Object:
    id: ObjectId
    key: int | None = None
    entry: WakeEntry = attrs.field(factory=WakeEntry)
    labels: list[str] = attrs.field(factory=list)
    runs: dict[str, tuple[RunRow, Place]] = attrs.field(factory=dict)


@attrs.frozen
class _Row:
    record: Record
    writer: int
    at: int


@attrs.define
class _Log:
    commits: dict[int, _Row] = attrs.field(factory=dict)
    snapshots: dict[int, _Row] = attrs.field(factory=dict)


@attrs.define
class Tables:
    """All that is stored. Putting an old copy back is a restore of the database."""

    epoch: int = 1
    retention: float = RETENTION_SECONDS
    classes: dict[str, list[str]] = attrs.field(factory=dict)
    members: dict[int, Member] = attrs.field(factory=dict)
    beats: dict[int, int] = attrs.field(factory=dict)
    owners: dict[Shard, int] = attrs.field(factory=dict)
    ready: set[Shard] = attrs.field(factory=set)
    objects: dict[ObjectId, _Object] = attrs.field(factory=dict)
    logs: dict[int, _Log] = attrs.field(factory=dict)
    trash: dict[int, tuple[ObjectId, int]] = attrs.field(factory=dict)
    """For the key of each log whose object has been deleted: which that was, and when."""
    blobs: dict[int, dict[int, bytes]] = attrs.field(factory=dict)


class MemoryDatabase:
    location = "the simulated database"

    def __init__(self, now: Callable[[], int]) -> None:
        self.tables = Tables()
        self._now = now
        self._numbers = itertools.count(2)

    async def prepare(self, make_authority: Callable[[], bytes], retention: float | None) -> None:
        if retention is not None:
            self.tables.retention = retention

    async def register(self, methods: Mapping[str, list[str]]) -> None:
        self.tables.classes.update(methods)

    async def classes(self) -> dict[str, tuple[list[str], bool]]:
        used = {each.id.namespace for each in self.tables.objects.values() if each.key is not None}
        return {namespace: (methods, namespace in used) for namespace, methods in self.tables.classes.items()}

    def close(self) -> None:
        pass

    # Members

    async def join(self, member: Member) -> None:
        tables = self.tables
        tables.epoch = next(self._numbers)
        tables.members.setdefault(member.id, attrs.evolve(member, joined=tables.epoch))
        tables.beats.setdefault(member.id, 0)
        for shard in itertools.product(member.offers, range(SLOTS)):
            tables.owners.setdefault(shard, FREE)

    def pulsing(self, node: int, is_needed: Callable[[], bool]) -> contextlib.AbstractContextManager[None]:
        """No virtual time passes while the event loop is blocked, so no pulse is ever needed."""
        return contextlib.nullcontext()

    async def poll(self, epoch: int) -> tuple[dict[int, LifeSigns], View | None]:
        tables = self.tables
        signs = {node: (beat, 0) for node, beat in tables.beats.items()}
        if epoch == tables.epoch:
            return signs, None
        owners: dict[str, list[int]] = {}
        for shard, owner in tables.owners.items():
            owners.setdefault(shard[0], []).append(owner if owner == FREE or shard in tables.ready else CLAIMED)
        return signs, View(tables.epoch, b"", SLOTS, dict(tables.members), owners)

    async def evict(self, node: int, signs: LifeSigns | None) -> None:
        tables = self.tables
        if node in tables.beats and signs in (None, (tables.beats[node], 0)):
            del tables.beats[node], tables.members[node]
            tables.owners |= {shard: FREE for shard, owner in tables.owners.items() if owner == node}
            tables.epoch = next(self._numbers)

    # Groups

    async def commit(self, group: Group) -> Outcome:
        if (beat := self.tables.beats.get(group.node)) is None:
            return Outcome.EVICTED
        if beat != group.beat - 1:
            return Outcome.DOUBTFUL if beat == group.beat else Outcome.REWOUND
        self.tables.beats[group.node] = group.beat
        self.apply(group)
        return Outcome.APPLIED

    def apply(self, group: Group) -> None:
        tables = self.tables
        for id in group.removed:
            if (gone := tables.objects.pop(id, None)) is not None and gone.key is not None:
                tables.trash[gone.key] = id, self._now()
        for id, key in group.created:
            self._object(id).key = key
        for id, entry in group.entries.items():
            if entry is not None:
                self._object(id).entry = entry
            elif id in tables.objects and tables.objects[id].key is None:
                del tables.objects[id]
        for id, contents in group.contents.items():
            if id in tables.objects:
                self._change_catalog(tables.objects[id], contents)
        for record in group.records:
            log = tables.logs.setdefault(record.key, _Log())
            rows = log.snapshots if record.is_snapshot else log.commits
            assert record.seq not in rows, "two nodes have written one object"
            rows[record.seq] = _Row(attrs.evolve(record), group.node, self._now())
        if group.claims or group.readied or group.released or group.draining:
            self._move_shards(group)

    def _change_catalog(self, found: _Object, contents: Contents) -> None:
        if contents.is_whole:
            found.runs.clear()
        for run_id, row in contents.runs.items():
            found.runs.pop(run_id, None)
            if row is not None:
                found.runs[run_id] = row, (row.changed_at, next(self._numbers))
        if contents.labels is not None:
            found.labels = contents.labels

    def _object(self, id: ObjectId) -> _Object:
        found = self.tables.objects.setdefault(id, _Object(id))
        if id.name is not None:
            found.id = id
        return found

    def _move_shards(self, group: Group) -> None:
        tables, me = self.tables, group.node
        for shard in group.claims:
            if tables.owners[shard] == FREE:
                tables.owners[shard] = me
                tables.ready.discard(shard)
        tables.ready.update(shard for shard in group.readied if tables.owners[shard] == me)
        tables.owners |= {shard: FREE for shard in group.released if tables.owners[shard] == me}
        if group.draining:
            tables.members[me] = attrs.evolve(tables.members[me], draining=True)
        tables.epoch = next(self._numbers)

    # Objects

    async def claimed(self, node: int) -> tuple[list[Shard], list[Listing]]:
        tables = self.tables
        shards = [shard for shard, owner in tables.owners.items() if owner == node and shard not in tables.ready]
        unfinished = (each for each in tables.objects.values() if each.entry.awake or each.entry.held)
        return shards, [(each.id, each.entry) for each in unfinished if shard_of(each.id, SLOTS) in shards]

    async def soonest(self, node: int, namespaces: Collection[str], limit: int) -> list[Listing]:
        tables = self.tables
        waking = (each for each in tables.objects.values() if each.entry.wake is not None)
        own = (each for each in waking if tables.owners.get(shard_of(each.id, SLOTS)) == node)
        listings = [(each.id, each.entry) for each in own if each.id.namespace in namespaces]
        return sorted(listings, key=lambda listing: listing[1].wake or 0)[:limit]

    async def page(self, namespace: str, after: str, limit: int) -> list[Listing]:
        existing = (each for each in self.tables.objects.values() if each.key is not None and each.id.hex > after)
        listings = [(each.id, each.entry) for each in existing if each.id.namespace == namespace]
        return sorted(listings, key=lambda listing: listing[0].hex)[:limit]

    async def labelled(self, namespace: str, labels: Sequence[str], after: str, limit: int) -> list[ObjectId]:
        ids = [id for id, _ in await self.page(namespace, after, len(self.tables.objects))]
        return [id for id in ids if set(labels).issubset(self.tables.objects[id].labels)][:limit]

    async def runs(self, wanted: RunFilter, after: Place, limit: int) -> list[CatalogedRun]:
        found = [
            CatalogedRun(each.id, row, place)
            for each in self.tables.objects.values()
            for row, place in each.runs.values()
            if place < after and wanted.matches(row)
        ]
        return sorted(found, key=lambda each: each.place, reverse=True)[:limit]

    async def load(self, wanted: Sequence[tuple[ObjectId, Stamp | None]], at: int | None = None) -> list[Stored]:
        return [await self._load(id, have, at) for id, have in wanted]

    async def _load(self, id: ObjectId, have: Stamp | None, at: int | None) -> Stored:
        found = self.tables.objects.get(id)
        stored = Stored() if found is None else Stored(found.entry, found.key)
        if at is not None:
            deleted_since = (key for key, (gone, when) in self.tables.trash.items() if gone == id and when > at)
            stored.key = next(deleted_since, stored.key)
        log = self.tables.logs.get(stored.key or 0, _Log())
        last = next((row for row in reversed(log.commits.values()) if at is None or row.at <= at), None)
        if last is not None and stored.key is not None:
            stored.stamp = last.record.seq, last.writer
            if have not in (ANY_STATE, stored.stamp):
                base = max((seq for seq in log.snapshots if seq <= last.record.seq), default=0)
                stored.records = [log.snapshots[base].record] if base else []
                stored.records += await self.records(stored.key, base, last.record.seq)
        return stored

    async def records(self, key: int, after: int, last: int) -> list[Record]:
        commits = self.tables.logs.get(key, _Log()).commits
        return [
            commits[seq].record for seq in range(after + 1, min(last, after + RECORDS_AT_ONCE) + 1) if seq in commits
        ]

    async def stage(self, node: int, blob: int, number: int, piece: bytes) -> None:
        self.tables.blobs.setdefault(blob, {}).setdefault(number, piece)

    async def piece(self, blob: int, number: int) -> bytes | None:
        return self.tables.blobs.get(blob, {}).get(number)

    async def trim(self) -> bool:
        until, trimmed = self._now() - self.tables.retention * SECOND, False
        for key in [key for key, (_, when) in self.tables.trash.items() if when < until]:
            del self.tables.trash[key]
            trimmed |= self._forget(self.tables.logs.pop(key, _Log()), None)
        for log in self.tables.logs.values():
            base = max((seq for seq, row in log.snapshots.items() if row.at < until), default=0)
            trimmed |= self._forget(log, base)
        return trimmed

    def _forget(self, log: _Log, before: int | None) -> bool:
        any_gone = False
        for rows in (log.commits, log.snapshots):
            for seq in [seq for seq in rows if before is None or seq < before]:
                self.tables.blobs.pop(rows.pop(seq).record.blob, None)
                any_gone = True
        return any_gone
