"""What an open database needs from its store."""

import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Protocol


class Backing(Protocol):
    """Keeps one open database's connection, and makes its turns durable. The store gives one to each `File`.

    A commit goes like this. The file calls `commit_soon`. Between two steps of trio's tasks, the backing asks
    `file.owner.may_commit()`, calls `file.end_turn()`, and commits. Later it calls `file.turn_is_durable()` or
    `file.fail(...)`, and only then does it begin the next commit.

    Outside a turn, the backing may exchange the connection for another. It calls `file.attach` with each that it
    opens, and `file.detach` before it closes one that is to have a successor.
    """

    @property
    def path(self) -> Path:
        """What errors call the database."""

    @property
    def exists(self) -> bool:
        """Whether the store may have anything of the database. A new one is stored with its first write."""

    def connection(self, *, full: bool) -> sqlite3.Connection:
        """The connection, at once, even if that blocks the event loop. Unless `full`, it may be read-only.

        If there is none to be had, this fails the file and raises.
        """

    def is_ready(self) -> bool:
        """Whether `connection` would be quick. If not, code that has yet to begin is better kept waiting."""

    def when_ready(self, then: Callable[[], None]) -> None:
        """After `is_ready` has said no, have `then` called once it is worth asking again."""

    def commit_soon(self) -> None: ...

    def check_owned(self) -> None:
        """Asked before any output leaves. If another host may have the database by now, raise an `ActorHostError`; or
        shut the gate, and call `file.turn_is_durable()` once it is sure that none has.
        """

    def lease_has_lapsed(self) -> bool:
        """Whether output would have to wait, to be sure that no other host has the database."""

    def release_connection(self) -> None:
        """A hint that the connection will not be needed for a while."""
