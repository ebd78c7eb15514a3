"""The oldest versions that work, of what an installer cannot hold to a range."""

import functools
import sqlite3
import sys

from actorhost.core.errors import SerializationError, UsageError

OLDEST_SQLITE = (3, 36)
OLDEST_PYDANTIC = (2, 10)


def check_sqlite() -> None:
    advice = "Use a Python that is built with a newer one, such as python.org's, uv's or conda-forge's."
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        needed, found = _dotted(OLDEST_SQLITE), _dotted(sqlite3.sqlite_version_info)
        raise UsageError(f"actorhost needs SQLite {needed} or later, and this Python has {found}. {advice}")
    if not hasattr(sqlite3.Connection, "serialize"):
        raise UsageError(f"actorhost needs an SQLite that has serialize(), and this Python was built without. {advice}")


def check_pydantic() -> None:
    _check_pydantic(sys.modules["pydantic"].VERSION)


@functools.cache
def _check_pydantic(version: str) -> None:
    if tuple(map(int, version.split(".")[:2])) < OLDEST_PYDANTIC:
        raise SerializationError(f"models need pydantic {_dotted(OLDEST_PYDANTIC)} or later, and this is {version}")


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
