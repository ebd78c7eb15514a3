"""All that is in one object, as lists that can be read a part at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from actorhost.capabilities.streams import log
from actorhost.core.errors import InvalidInputError
from actorhost.lifecycle import jobs
from actorhost.ops.tables import OpenObject
from actorhost.ops.views.common import ShowValue, View, error_view, id_view, time_text, value_view
from actorhost.ops.views.messages import message_view
from actorhost.ops.views.runs import run_view
from actorhost.storage.contents import STATES, decode_labels, stored_labels
from actorhost.storage.metadata import holds_work, next_stored_wake
from actorhost.storage.object_format import is_reserved

Part: TypeAlias = Callable[[int, int], Iterable[View]]
"""Gives the items of a list from one position up to another."""

CHUNKS_AT_ONCE = 100


class Inside:
    """The views of an open object. `show` is applied to each stored value in them."""

    def __init__(self, opened: OpenObject, show: ShowValue = value_view) -> None:
        opened.check_versions()
        self._opened = opened
        self._id = opened.id
        self._connection = opened.connection
        self._show = show
        self._lifecycle = opened.tables("lifecycle")
        self._log = log.Log(opened.tables("streams"))
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage"
        self._table_names: list[str] = [name for (name,) in opened.connection.execute(query)]
        self._own_tables = [name for name in self._table_names if not (is_reserved(name) or name.startswith("sqlite_"))]

    def summary(self) -> View:
        """Its `counts` has the length of each of the `parts`."""
        source, metadata = self._opened.source, self._opened.metadata
        job_counts = jobs.count_jobs(self._lifecycle)
        return {
            **id_view(self._id, metadata),
            "file": (file := source.file(self._id)) and str(file),
            "size": source.sizes([self._id]).get(self._id, 0),
            "next_wake": time_text(next_stored_wake(metadata)),
            "alarm": time_text(metadata.get("alarm:time")),
            "held": holds_work(metadata),
            "deleted": self._opened.is_tombstone(),
            "labels": decode_labels(stored_labels(metadata)),
            "counts": {
                "keys": self.count("_ah_kv"),
                "tables": len(self._own_tables),
                "schedules": job_counts.pop("scheduler", 0),
                "jobs": sum(job_counts.values()),
                "runs": self.count("_ah_runs"),
                "messages": self._opened.outbox.count_undelivered(),
                "streams": self.count("_ah_streams"),
            },
        }

    def count(self, table: str) -> int:
        if table not in self._table_names:
            return 0
        return int(self._connection.execute(f"SELECT count(*) FROM {_quoted(table)}").fetchone()[0])

    def parts(self) -> dict[str, Part]:
        return {
            "keys": self._keys,
            "tables": self._tables,
            "jobs": self._jobs,
            "schedules": self._schedules,
            "runs": self._runs,
            "messages": self._messages,
            "streams": self._streams,
        }

    def _keys(self, start: int, stop: int) -> Iterator[View]:
        rows = self._connection.execute("SELECT key, value FROM _ah_kv ORDER BY key LIMIT ?, ?", (start, stop - start))
        return ({"key": key, "value": self._show(text)} for key, text in rows)

    def _tables(self, start: int, stop: int) -> Iterator[View]:
        return ({"table": name, "rows": self.count(name)} for name in self._own_tables[start:stop])

    def _jobs(self, start: int, stop: int) -> Iterator[View]:
        found = jobs.read_jobs(self._lifecycle, "scheduler", others=True, limit=stop)[start:]
        return ({"capability": job.owner, "name": job.name, **_job(job)} for job in found)

    def _schedules(self, start: int, stop: int) -> Iterator[View]:
        for job in jobs.read_jobs(self._lifecycle, "scheduler", limit=stop)[start:]:
            details = job.details
            repeats = f"{details['cron']} ({details['tz']})" if "cron" in details else details.get("interval")
            yield {
                "callback": job.name,
                **_job(job),
                "repeats": repeats and str(repeats).removesuffix(", 0:00:00"),
                "payload": self._show(job._payload),
            }

    def _runs(self, start: int, stop: int) -> Iterator[View]:
        found = self._opened.runs.newest(None, STATES, None, stop)[start:]
        return (run_view(run, self._opened) for run in found)

    def _messages(self, start: int, stop: int) -> Iterator[View]:
        rows = self._opened.outbox.undelivered(stop)[start:]
        return (message_view(row, self._opened.runs, self._show) for row in rows)

    def _streams(self, start: int, stop: int) -> Iterator[View]:
        return map(self._stream_view, self._log.newest(None, None, None, stop)[start:])

    def _stream_view(self, stream: log.Stream) -> View:
        about = {"stream_id": stream.stream_id, "state": stream.state, "tag": stream.tag}
        return {**about, "chunks": self._log.tail(stream)[0], "reason": value_view(stream.error)}

    def stream(self, stream_id: str) -> tuple[View, Part]:
        """A stream, and its chunks."""
        if (stream := self._log.get(stream_id)) is None:
            raise InvalidInputError(f"{self._id!r} has no stream {stream_id!r}")
        return self._stream_view(stream), functools.partial(self._chunks, stream)

    def _chunks(self, stream: log.Stream, start: int, stop: int) -> Iterator[View]:
        for first in range(start, stop, CHUNKS_AT_ONCE):
            chunks = self._log.chunks(stream, first, min(CHUNKS_AT_ONCE, stop - first))
            yield from ({"seq": seq, "chunk": self._show(text)} for seq, text in enumerate(chunks, first))

    def table(self, name: str) -> tuple[list[str], Part]:
        """The columns of one of the program's tables, and its rows. Each has its `cells` as SQLite gives them."""
        if name not in self._own_tables:
            raise InvalidInputError(f"{self._id!r} has no table {name!r}")
        self._connection.text_factory = lambda text: text.decode(errors="backslashreplace")
        columns = self._connection.execute("SELECT name, pk FROM pragma_table_xinfo(?)", (name,)).fetchall()
        key = [_quoted(column) for column, place in sorted(columns, key=lambda each: each[1]) if place] or ["_rowid_"]
        query = f"SELECT {', '.join(key)}, * FROM {_quoted(name)} ORDER BY {', '.join(key)} LIMIT ?, ?"

        def rows(start: int, stop: int) -> Iterator[View]:
            for row in self._connection.execute(query, (start, stop - start)):
                yield {"primary_key": repr(row[: len(key)]), "cells": row[len(key) :]}

        return [column for column, _ in columns], rows


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _job(job: jobs.Job) -> View:
    return {"id": job.id, "state": job.state.value, "due": time_text(job._due), "error": error_view(job.error)}
