"""Lending a connection to a thread."""

from __future__ import annotations

import sqlite3
import threading


class Loan:
    """Work on a connection, which is meant for a thread.

    Storage cannot await, so code that needs the connection meanwhile calls `finish_work` too. Whichever thread comes
    first does the work, and the other waits for it.
    """

    __slots__ = ("_connection", "_lock", "error", "worked")

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection: sqlite3.Connection | None = connection
        self._lock = threading.Lock()
        self.error: Exception | None = None
        self.worked = False

    def finish_work(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                try:
                    self._work(connection)
                except Exception as error:
                    self.error = error
                self.worked = True

    def _work(self, connection: sqlite3.Connection) -> None:
        raise NotImplementedError
