"""Tells the faults of a file or its disk from those of a statement."""

import sqlite3
from pathlib import Path

from actorhost.core.errors import ActorHostError, CorruptFileError, ObjectResetError, StorageFaultError

_CORRUPTION = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_DISK_FAULTS = (
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_PROTOCOL,
)


def as_file_error(error: BaseException, path: Path | str) -> ActorHostError | None:
    """What to report if `error` is the fault of the file or the disk, rather than of a statement."""
    extended = getattr(error, "sqlite_errorcode", 0)
    code = extended & 0xFF
    reported: ActorHostError
    if extended == sqlite3.SQLITE_CORRUPT_VTAB:
        return None  # A full-text index that was not kept in step with its table. The file itself is sound.
    if code in _CORRUPTION:
        reported = CorruptFileError(path, str(error))
    elif code in _DISK_FAULTS or isinstance(error, OSError):
        reported = StorageFaultError(f"storage failed for {path}: {error}")
    else:
        return None
    reported.__cause__ = error
    return reported


class translating_errors:
    """Turn what goes wrong in opening, creating or removing a database into an error that names it."""

    def __init__(self, path: Path | str) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # SQLite's message may quote a damaged schema, and then cannot be decoded.
        if isinstance(error, (sqlite3.Error, OSError, UnicodeDecodeError)):
            raise as_file_error(error, self._path) or CorruptFileError(self._path, str(error)) from error


def reset_error(reason: str, cause: Exception) -> ObjectResetError:
    error = ObjectResetError(f"the object was reset because {reason}")
    error.__cause__ = cause
    return error
