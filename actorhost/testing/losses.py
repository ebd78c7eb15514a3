"""Says which of an object's writes a fault has taken away."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from typing import Any

from actorhost.core.errors import ActorHostError
from actorhost.core.ids import ObjectId
from actorhost.testing.deployment import Deployment

MOST_TOLD = 4
LONGEST_VALUE = 60


@contextlib.contextmanager
def telling_losses(deployment: Deployment, tell: Callable[[ObjectId, str], None]) -> Iterator[None]:
    """Compare what each object in memory sees before the block with what is stored of it afterwards.

    It does not read as the object would, since that may open its file or finish its commit, and so change the run.
    """
    instances = [each.instance for node in deployment.nodes for each in node.activations.values() if each.instance]
    before = [
        (each, _contents(connection) or _stored(deployment, each.id))
        for each in instances
        if not each.stopped and (connection := each.file.unsettled_connection) is not None
    ]
    yield
    for instance, seen in before:
        if not instance.stopped:
            continue
        if lost := sorted(set(seen) - set(_stored(deployment, instance.id)), key=seen.index):
            more = f"; and {len(lost) - MOST_TOLD} more" * (len(lost) > MOST_TOLD)
            tell(instance.id, f"loses {'; '.join(lost[:MOST_TOLD])}{more}")


def _stored(deployment: Deployment, id: ObjectId) -> list[str]:
    with contextlib.suppress(ActorHostError), deployment.peek(id) as (connection, _):
        return _contents(connection)
    return []


def _contents(connection: sqlite3.Connection) -> list[str]:
    def read(query: str) -> list[Any]:
        return connection.execute(query).fetchall()

    found: list[str] = []
    with contextlib.suppress(ActorHostError, sqlite3.Error):
        found += [f"the write of {key!r} = {_cut(value)}" for key, value in read("SELECT key, value FROM _ah_kv")]
        for (table,) in read("SELECT name FROM sqlite_master WHERE type = 'table'"):
            if table == "_ah_runs":
                found += [f"the new run of {name!r}" for (name,) in read("SELECT definition FROM _ah_runs")]
            elif table == "_ah_steps":
                steps = read("SELECT name FROM _ah_steps WHERE finished_at IS NOT NULL AND kind != 'sleep'")
                found += [f"the result of step {name!r}" for (name,) in steps]
            elif not table.startswith(("_ah_", "sqlite_")):
                quoted = table.replace('"', '""')
                found += [f"the row {_cut(repr(row))} of {table}" for row in read(f'SELECT * FROM "{quoted}"')]
    return found


def _cut(text: str) -> str:
    return text[:LONGEST_VALUE] + "..." * (len(text) > LONGEST_VALUE)
