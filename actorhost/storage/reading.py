"""Reads a database from outside its host."""

import contextlib
import os
import sqlite3
from pathlib import Path


def read_only(path: Path, *, lock: bool = False) -> contextlib.closing[sqlite3.Connection]:
    """Look into a database and leave no trace. If it may be opened meanwhile, `lock` it, which can leave a WAL."""
    # A connection that cannot write creates a WAL if there is none, and is unable to remove it.
    immutable = not (lock or os.path.exists(f"{path}-wal"))
    return contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable={immutable:d}", uri=True))
