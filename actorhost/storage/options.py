"""Sets a connection's options through `sqlite3_db_config`, which unlike a pragma works inside a transaction."""

import functools
import sqlite3
import sys
from collections.abc import Callable

FOREIGN_KEYS = 1002
DEFENSIVE = 1010

if sys.version_info >= (3, 12):

    def can_set_options() -> bool:
        return True

    def set_option(connection: sqlite3.Connection, option: int, enabled: bool) -> None:
        connection.setconfig(option, enabled)

else:
    import _sqlite3
    import ctypes

    @functools.cache
    def _db_config() -> Callable[..., int] | None:
        """Python 3.11 does not wrap the function. A build that links SQLite statically may also hide it."""
        function = getattr(ctypes.CDLL(getattr(_sqlite3, "__file__", None)), "sqlite3_db_config", None)
        if function is not None:
            function.argtypes = (ctypes.c_void_p, ctypes.c_int)
        return function

    def can_set_options() -> bool:
        return _db_config() is not None

    def set_option(connection: sqlite3.Connection, option: int, enabled: bool) -> None:
        function = _db_config()
        assert function is not None
        # In every release of CPython 3.11, the handle is a connection's first field.
        handle = ctypes.c_void_p.from_address(id(connection) + object.__basicsize__)
        function(handle, option, ctypes.c_int(enabled), None)
