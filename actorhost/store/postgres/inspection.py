"""What an operator's commands ask of a cluster's tables, beyond what a node does."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import attrs

from actorhost.core.ids import ObjectId
from actorhost.storage.contents import Contents, RunRow
from actorhost.store.entries import Listing
from actorhost.store.log.database import Stamp
from actorhost.store.log.records import length_after
from actorhost.store.postgres.catalog import run_row
from actorhost.store.postgres.database import LISTING_COLUMNS, Postgres, listing_of

_MICROSECONDS = "(extract(epoch FROM {}) * 1000000)::bigint".format
# A commit that a snapshot stands for has no piece of its own. The length is at the start of any piece.
_HEADS = """SELECT w.place, last.seq, last.writer, CASE
        WHEN content.blob = 0 THEN substring(content.data FOR 64)
        ELSE (SELECT substring(data FOR 64) FROM SCHEMA.pieces WHERE blob = content.blob AND number = 0)
    END
    FROM json_to_recordset($1::text::json) AS w(place int, namespace text, id text),
    LATERAL (SELECT key FROM SCHEMA.objects WHERE namespace = w.namespace AND id = w.id AND key IS NOT NULL LIMIT 1) o
    LEFT JOIN LATERAL (
        SELECT seq, writer FROM SCHEMA.log WHERE key = o.key AND is_snapshot = false ORDER BY seq DESC LIMIT 1
    ) last ON true
    LEFT JOIN LATERAL (
        SELECT blob, data FROM SCHEMA.log
        WHERE key = o.key AND is_snapshot IN (false, true) AND seq = last.seq AND octet_length(data) > 0 LIMIT 1
    ) content ON true"""
# This steps from one namespace to the next in the index, and does not read every object's row.
_NAMESPACES = """WITH RECURSIVE used (namespace) AS (
        SELECT min(namespace) FROM SCHEMA.objects UNION ALL
        SELECT (SELECT min(namespace) FROM SCHEMA.objects WHERE namespace > used.namespace)
        FROM used WHERE namespace IS NOT NULL
    ) SELECT namespace FROM used WHERE namespace IS NOT NULL UNION SELECT namespace FROM SCHEMA.classes ORDER BY 1"""
# Likewise, since many objects may share one run id.
_RUN_IDS = """WITH RECURSIVE ids (run_id) AS (
        (SELECT run_id FROM SCHEMA.runs WHERE run_id >= $1 ORDER BY run_id LIMIT 1) UNION ALL
        SELECT (SELECT run_id FROM SCHEMA.runs WHERE run_id > ids.run_id ORDER BY run_id LIMIT 1)
        FROM ids WHERE run_id IS NOT NULL
    ) SELECT run_id FROM ids WHERE run_id IS NOT NULL LIMIT $2"""
_HAS_TEXT = """(starts_with(id, encode($2::bytea, 'escape'))
    OR strpos(lower(encode(name, 'escape') COLLATE "C"), encode($2::bytea, 'escape')) > 0)"""


@attrs.frozen
class Head:
    """An object's last commit."""

    stamp: Stamp
    size: int
    """Of its database then."""


@attrs.frozen
class Facts:
    """A cluster's schema version, retention and clock. Times are in microseconds."""

    version: int
    retention: int
    now: int
    """By the server's clock, which is the one that dates commits."""


class Inspection(Postgres):
    """A cluster's database, over a single connection, since an operator does one thing at a time."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._watcher = self._reader = self._bulk = self._writer
        # A database that is not named is that of the user's name.
        parameters = {"dbname": self._address.parameters.get("user"), **self._address.parameters}
        self.identity = self._address.schema, *map(parameters.get, ("host", "hostaddr", "port", "dbname", "service"))

    async def _query(self, text: str, *parameters: int | str | bytes | None) -> list[list[Any]]:
        return await self._reader.run(self.sql(text), *parameters)

    async def facts(self) -> Facts:
        [row] = await self._query(
            f"SELECT version, {_MICROSECONDS('retention')}, {_MICROSECONDS('now()')} FROM SCHEMA.cluster"
        )
        return Facts(*row)

    async def namespaces(self) -> list[str]:
        """Those that have objects or have had a class."""
        return [name for [name] in await self._query(_NAMESPACES)]

    async def count(self, namespace: str) -> int:
        query = "SELECT count(*) FROM SCHEMA.objects WHERE namespace = $1 AND key IS NOT NULL"
        count: int = (await self._query(query, namespace))[0][0]
        return count

    async def _listings(self, which: str, *parameters: int | str | bytes) -> list[Listing]:
        query = f"SELECT {LISTING_COLUMNS} FROM SCHEMA.objects o WHERE key IS NOT NULL AND {which}"
        return list(map(listing_of, await self._query(query, *parameters)))

    async def named(self, namespace: str, text: str, after: str, limit: int) -> list[Listing]:
        """Like `page`, of those that have `text` in their names or at the start of their ids."""
        which = f"namespace = $1 AND {_HAS_TEXT} AND id > $3 ORDER BY id LIMIT $4"
        return await self._listings(which, namespace, text.encode().lower(), after, limit)

    async def named_wakes(self, namespace: str, text: str, after: tuple[int, str], limit: int) -> list[Listing]:
        """Like `named`, of those that have a wake, in the order of their wakes and ids."""
        which = f"namespace = $1 AND {_HAS_TEXT} AND wake >= $3 AND (wake, id) > ($3, $4) ORDER BY wake, id LIMIT $5"
        return await self._listings(which, namespace, text.encode().lower(), *after, limit)

    async def listings_of(self, namespace: str, ids: Sequence[ObjectId]) -> list[Listing]:
        which = "namespace = $1 AND id = ANY (string_to_array($2, ' ')) ORDER BY id"
        return await self._listings(which, namespace, " ".join(id.hex for id in ids))

    async def run_ids(self, start: str, limit: int) -> list[str]:
        return [run_id.decode() for [run_id] in await self._query(_RUN_IDS, start.encode(), limit)]

    async def heads(self, ids: Sequence[ObjectId]) -> dict[ObjectId, Head]:
        """Of each of these that exists. One that has lost its whole log has a commit 0."""
        asked = [{"place": place, "namespace": id.namespace, "id": id.hex} for place, id in enumerate(ids)]
        return {
            ids[place]: Head((seq or 0, writer or 0), length_after(start or b""))
            for place, seq, writer, start in await self._query(_HEADS, json.dumps(asked))
        }

    async def last_deletion(self, id: ObjectId, before: int) -> int | None:
        at = _MICROSECONDS("at")
        query = f"SELECT max({at}) FROM SCHEMA.trash WHERE namespace = $1 AND id = $2 AND {at} <= $3"
        when: int | None = (await self._query(query, id.namespace, id.hex, before))[0][0]
        return when

    async def next_commit(self, id: ObjectId, after: int) -> int | None:
        """When an object that did not exist at a time was next created, even if it has been deleted since."""
        when: int | None = (
            await self._query(
                f"""SELECT min(first.at) FROM (
                    SELECT key FROM SCHEMA.objects WHERE namespace = $1 AND id = $2
                    UNION ALL SELECT key FROM SCHEMA.trash WHERE namespace = $1 AND id = $2
                ) logs, LATERAL (
                    SELECT {_MICROSECONDS("at")} AS at FROM SCHEMA.log
                    WHERE key = logs.key AND is_snapshot = false ORDER BY seq LIMIT 1
                ) first WHERE first.at > $3""",
                id.namespace,
                id.hex,
                after,
            )
        )[0][0]
        return when

    async def in_doubt(self) -> list[Listing]:
        """The entries that are checked out, or due at once. Two queries, so that each can use an index."""
        due = "NOT awake AND wake = 0 AND namespace = ANY (string_to_array($1, ' '))"
        return await self._listings("awake") + await self._listings(due, " ".join(await self.namespaces()))

    async def contents(self, id: ObjectId) -> Contents:
        query = f"SELECT {', '.join(RunRow._fields)} FROM SCHEMA.runs WHERE id = $1"
        runs = map(run_row, await self._query(query, id.hex))
        labels = await self._query("SELECT label FROM SCHEMA.labels WHERE id = $1 ORDER BY label", id.hex)
        return Contents({row.run_id: row for row in runs}, [label for [label] in labels], is_whole=True)
