"""The `Database` of a cluster, as calls of the functions in its PostgreSQL schema."""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from importlib import resources
from typing import Any

import attrs
import psycopg

from actorhost.core.errors import ActorHostError, InvalidInputError, NewerFormatError, UsageError
from actorhost.core.events import logger
from actorhost.core.ids import ObjectId, name_to_bytes
from actorhost.store.catalog import CatalogedRun, Place, RunFilter
from actorhost.store.entries import Listing, WakeEntry
from actorhost.store.log.database import (
    RETENTION_SECONDS,
    SLOTS,
    Group,
    LifeSigns,
    Member,
    Outcome,
    Record,
    Shard,
    Stamp,
    Stored,
    View,
)
from actorhost.store.postgres import catalog
from actorhost.store.postgres.address import parse_url
from actorhost.store.postgres.connection import Connection, ServerError, bigints, byteas, connect

MIGRATIONS = ["schema_1.sql"]
"""The files that lead to each version of the schema. Released ones never change."""
OLDEST_SERVER = 13
PULSE_SECONDS = 0.5

LISTING_COLUMNS = "o.namespace, o.id, o.name, o.wake, o.awake, o.held, o.deaths, o.resume"


class Postgres:
    """The `Database` at a URL.

    Each kind of work has a connection of its own, so that no download holds up a commit. Each is opened at first use.
    """

    def __init__(self, url: str) -> None:
        self._address = address = parse_url(url)
        self.location = address.shown
        self._schema = f'"{address.schema}"'
        self._commit_group = self.sql("SELECT SCHEMA.commit_group($1, $2, $3, $4, $5, $6, $7)")
        self._writer = Connection(address, usual=self._commit_group)
        self._watcher, self._reader, self._bulk = (Connection(address) for _ in range(3))

    def sql(self, text: str) -> str:
        return text.replace("SCHEMA.", f"{self._schema}.")

    def close(self) -> None:
        for connection in (self._writer, self._watcher, self._reader, self._bulk):
            connection.close()

    # The schema

    async def check(self) -> int:
        """Raise a clear error unless the server will do. Gives the schema's version, or 0 if it is not there."""
        try:
            [[version, synchronous, has_tables]] = await self._watcher.run(
                "SELECT current_setting('server_version_num')::int, current_setting('synchronous_commit'), "
                "to_regclass($1) IS NOT NULL",
                self.sql("SCHEMA.cluster"),
            )
            found: int = 0
            if has_tables:
                [[found]] = await self._watcher.run(self.sql("SELECT version FROM SCHEMA.cluster"))
        except ActorHostError as error:
            raise InvalidInputError(str(error)) from None
        if version // 10_000 < OLDEST_SERVER:
            raise UsageError(
                f"{self.location} is PostgreSQL {version // 10_000}, and {OLDEST_SERVER} is the oldest that will do"
            )
        if synchronous == "off":
            raise UsageError(
                f"{self.location} has synchronous_commit=off, so it could lose writes that it has acknowledged. "
                "Turn that on for this user: ALTER ROLE CURRENT_USER SET synchronous_commit = on"
            )
        if found > len(MIGRATIONS):
            raise NewerFormatError(self.location, "schema", found, len(MIGRATIONS))
        return found

    async def prepare(self, make_authority: Callable[[], bytes], retention: float | None) -> None:
        while (version := await self.check()) < len(MIGRATIONS):
            try:
                await self._watcher.run_script(self._migration(version, make_authority))
            except ServerError as error:
                if await self.check() == version:  # Otherwise another node has got there first.
                    raise UsageError(f"the cluster's tables could not be made: {error}") from None
        if retention is not None:
            await self._watcher.run(
                self.sql("UPDATE SCHEMA.cluster SET retention = $1::text::interval"), f"{retention} s"
            )

    def _migration(self, version: int, make_authority: Callable[[], bytes]) -> str:
        """The script that leads on from `version`. It fails if another node has run it meanwhile."""
        statements = (resources.files(__package__) / MIGRATIONS[version]).read_text()
        lock = f"SELECT pg_advisory_xact_lock(hashtext('actorhost {self._address.schema}'));"
        if version:
            after = f"UPDATE SCHEMA.cluster SET version = {version + 1}; SELECT SCHEMA.new_epoch()"
            check = f"SELECT 1 / (version = {version})::int FROM SCHEMA.cluster;"
            return self.sql(lock + check + statements + after)
        # Creating it only if it is missing lets a user who may not create schemas be given one.
        name = self._schema
        schema = f"DO $$ BEGIN IF to_regnamespace('{name}') IS NULL THEN CREATE SCHEMA {name}; END IF; END $$;"
        authority = f"decode('{make_authority().hex()}', 'hex')"
        first_row = f"INSERT INTO SCHEMA.cluster VALUES (1, {SLOTS}, {authority}, '{RETENTION_SECONDS} s', 1)"
        return self.sql(lock + schema + statements + first_row)

    async def register(self, methods: Mapping[str, list[str]]) -> None:
        await self._watcher.run(
            self.sql(
                "INSERT INTO SCHEMA.classes SELECT * FROM jsonb_each($1::text::jsonb) ORDER BY 1 "
                "ON CONFLICT (namespace) DO UPDATE SET methods = excluded.methods"
            ),
            json.dumps(methods),
        )

    async def classes(self) -> dict[str, tuple[list[str], bool]]:
        has_objects = "EXISTS (SELECT FROM SCHEMA.objects o WHERE o.namespace = c.namespace AND key IS NOT NULL)"
        rows = await self._watcher.run(
            self.sql(f"SELECT namespace, methods::text, {has_objects} FROM SCHEMA.classes c")
        )
        return {namespace: (json.loads(methods), used) for namespace, methods, used in rows}

    # Members

    async def join(self, member: Member) -> None:
        await self._writer.run(
            self.sql("SELECT SCHEMA.join_cluster($1, $2)"), member.id, json.dumps(attrs.asdict(member))
        )

    async def commit(self, group: Group) -> Outcome:
        try:
            return await self._commit(group)
        except ServerError as error:
            if not error.is_final:
                raise
            logger.error("a group of writes was refused: %s", error)
            return Outcome.INVALID

    async def _commit(self, group: Group) -> Outcome:
        records = group.records
        [[beat]] = await self._writer.run(
            self._commit_group,
            group.node,
            group.beat,
            bigints([record.key for record in records]),
            bigints([-record.seq if record.is_snapshot else record.seq for record in records]),
            bigints([record.blob for record in records]),
            byteas([record.data for record in records]),
            _rest_of(group),
        )
        if beat is None:
            return Outcome.DOUBTFUL if self._writer.warned else Outcome.APPLIED
        if beat == group.beat:  # An earlier try has applied it.
            return Outcome.DOUBTFUL
        return Outcome.EVICTED if beat < 0 else Outcome.REWOUND

    @contextlib.contextmanager
    def pulsing(self, node: int, is_needed: Callable[[], bool]) -> Iterator[None]:
        def keep_alive() -> None:
            while not over.wait(PULSE_SECONDS):
                if is_needed():
                    with contextlib.suppress(ActorHostError, psycopg.Error), connect(self._address) as connection:
                        while is_needed() and not over.is_set():
                            connection.execute(
                                self.sql("UPDATE SCHEMA.nodes SET pulse = pulse + 1 WHERE id = %s"), [node]
                            )
                            over.wait(PULSE_SECONDS)

        over = threading.Event()
        threading.Thread(target=keep_alive, name="actorhost pulse", daemon=True).start()
        try:
            yield
        finally:
            over.set()

    async def poll(self, epoch: int) -> tuple[dict[int, LifeSigns], View | None]:
        try:
            [[text]] = await self._watcher.run(self.sql("SELECT SCHEMA.poll($1)"), epoch)
        except ServerError as error:
            if error.lacks_schema:
                return {}, View()
            raise
        found = json.loads(text)
        signs = {node: (beat, pulse) for node, beat, pulse in found["signs"] or ()}
        if "epoch" not in found:
            return signs, None
        known = attrs.fields_dict(Member)  # A later version may say more of itself.
        members = [Member(**{name: each[name] for name in known if name in each}) for each in found["members"] or ()]
        by_id = {member.id: member for member in members}
        return signs, View(found["epoch"], found["authority"].encode(), found["slots"], by_id, found["owners"] or {})

    async def evict(self, node: int, signs: LifeSigns | None) -> None:
        await self._watcher.run(self.sql("SELECT SCHEMA.evict($1, $2, $3)"), node, *(signs or (None, None)))

    # Objects

    async def claimed(self, node: int) -> tuple[list[Shard], list[Listing]]:
        ours = "SCHEMA.shards s WHERE s.owner = $1 AND NOT s.ready"
        shards = await self._reader.run(self.sql(f"SELECT namespace, slot FROM {ours}"), node)
        unfinished = await self._reader.run(
            self.sql(
                f"SELECT {LISTING_COLUMNS} FROM SCHEMA.objects o, {ours} "
                "AND o.namespace = s.namespace AND o.slot = s.slot AND (o.awake OR o.held)"
            ),
            node,
        )
        return [(namespace, slot) for namespace, slot in shards], list(map(listing_of, unfinished))

    async def soonest(self, node: int, namespaces: Collection[str], limit: int) -> list[Listing]:
        rows = await self._reader.run(
            self.sql(
                f"""SELECT {LISTING_COLUMNS} FROM (
                    SELECT namespace, array_agg(slot) AS slots FROM SCHEMA.shards
                    WHERE owner = $1 AND $2::text::jsonb ? namespace GROUP BY namespace
                ) s, LATERAL (
                    SELECT * FROM SCHEMA.objects WHERE namespace = s.namespace AND wake IS NOT NULL
                    AND slot + 0 = ANY (s.slots) ORDER BY wake LIMIT $3
                ) o ORDER BY o.wake LIMIT $3"""
            ),
            node,
            json.dumps(list(namespaces)),
            limit,
        )
        return list(map(listing_of, rows))

    async def page(self, namespace: str, after: str, limit: int) -> list[Listing]:
        query = f"""SELECT {LISTING_COLUMNS} FROM SCHEMA.objects o
            WHERE namespace = $1 AND id > $2 AND key IS NOT NULL ORDER BY id LIMIT $3"""
        return list(map(listing_of, await self._reader.run(self.sql(query), namespace, after, limit)))

    async def labelled(self, namespace: str, labels: Sequence[str], after: str, limit: int) -> list[ObjectId]:
        query, *parameters = catalog.labelled_query(namespace, labels, after, limit)
        return [catalog.object_id(namespace, *row) for row in await self._bulk.run(self.sql(query), *parameters)]

    async def runs(
        self, wanted: RunFilter, after: Place, limit: int, namespace: str | None = None
    ) -> list[CatalogedRun]:
        query, *parameters = catalog.runs_query(wanted, after, limit, namespace)
        return list(map(catalog.cataloged_run, await self._bulk.run(self.sql(query), *parameters)))

    async def load(self, wanted: Sequence[tuple[ObjectId, Stamp | None]], at: int | None = None) -> list[Stored]:
        asked = [
            {"at": place, "namespace": id.namespace, "id": id.hex, "seq": have and have[0], "writer": have and have[1]}
            for place, (id, have) in enumerate(wanted)
        ]
        query = "SELECT * FROM SCHEMA.load($1, timestamptz 'epoch' + $2::bigint * interval '1 microsecond')"
        found = [Stored() for _ in wanted]
        for place, kind, seq, other, content in await self._reader.run(self.sql(query), json.dumps(asked), at):
            stored = found[place]
            if kind == 0:
                stored.key, *entry = json.loads(content)
                stored.entry, stored.stamp = WakeEntry(*entry), seq and (seq, other)
            else:
                stored.records.append(Record(stored.key or 0, seq, content, other, kind == 1))
        return found

    async def records(self, key: int, after: int, last: int) -> list[Record]:
        rows = await self._bulk.run(self.sql("SELECT * FROM SCHEMA.records($1, $2, $3)"), key, after, last)
        return [Record(key, seq, data, blob) for seq, blob, data in rows]

    async def stage(self, node: int, blob: int, number: int, piece: bytes) -> None:
        await self._bulk.run(self.sql("SELECT SCHEMA.stage($1, $2, $3, $4)"), node, blob, number, piece)

    async def piece(self, blob: int, number: int) -> bytes | None:
        rows = await self._bulk.run(
            self.sql("SELECT data FROM SCHEMA.pieces WHERE blob = $1 AND number = $2"), blob, number
        )
        return rows[0][0] if rows else None

    async def trim(self) -> bool:
        found: bool = (await self._bulk.run(self.sql("SELECT SCHEMA.trim_some()")))[0][0]
        return found


def _rest_of(group: Group) -> str | None:
    """All of a group but its records, as JSON. Most groups have none of it."""
    blobs = [record.blob for record in group.records if record.blob]
    entries, shards = group.entries, group.claims or group.readied or group.released
    if not (group.removed or group.created or entries or group.contents or blobs or shards or group.draining):
        return None
    rest = {
        "removed": list(map(_address, group.removed)),
        "created": [{**_address(id), "key": key} for id, key in group.created],
        "entries": [{**_address(id), **attrs.asdict(entry)} for id, entry in entries.items() if entry is not None],
        "unlisted": [_address(id) for id, entry in entries.items() if entry is None],
        **catalog.changes(group.contents),
        "blobs": blobs,
        "claims": _shards(group.claims),
        "readied": _shards(group.readied),
        "released": _shards(group.released),
        "draining": group.draining,
    }
    return json.dumps({name: part for name, part in rest.items() if part})


def _address(id: ObjectId) -> dict[str, object]:
    return {"namespace": id.namespace, "id": id.hex, "name": None if id.name is None else name_to_bytes(id.name).hex()}


def _shards(shards: list[Shard]) -> list[dict[str, object]]:
    return [{"namespace": namespace, "slot": slot} for namespace, slot in shards]


def listing_of(row: list[Any]) -> Listing:
    namespace, digits, name, *entry = row
    return catalog.object_id(namespace, digits, name), WakeEntry(*entry)
