"""An object that runs whatever code a test hands it."""

import contextlib
import functools
import inspect
import sqlite3

import pytest

from actorhost import DurableObject, ObjectResetError, current_object


class Shell(DurableObject):
    async def run(self, index):
        result = self.env[index](self.ctx.storage)
        return await result if inspect.isawaitable(result) else result


class Remote:
    """Runs functions of `storage` inside a `Shell`. They travel through `env`, since a call cannot copy them."""

    def __init__(self, host, functions, name):
        self.host = host
        self.stub = host.get(Shell, name)
        self.path = host.path(self.stub)
        self._functions = functions

    async def __call__(self, function):
        self._functions.append(function)
        return await self.stub.run(len(self._functions) - 1)

    async def then_abort(self, function):
        """Run `function`, and reset the object in the same turn."""

        def doomed(storage):
            function(storage)
            with contextlib.suppress(BaseException):  # Catching it saves nothing.
                current_object().ctx.abort("on purpose")

        with pytest.raises(ObjectResetError, match="on purpose"):
            await self(doomed)

    def other(self, name):
        return Remote(self.host, self._functions, name)


@contextlib.asynccontextmanager
async def open_shell(sim):
    functions = []
    async with sim.open_host([Shell], env=functions) as host:
        yield Remote(host, functions, "shell")


def inside(test):
    """Run a test inside an object, whose storage is its first argument."""

    @functools.wraps(test)
    async def run(sim, **arguments):
        async with open_shell(sim) as shell:
            await shell(functools.partial(test, **arguments))

    first, *rest = inspect.signature(test).parameters.values()
    run.__signature__ = inspect.Signature([first.replace(name="sim"), *rest])
    return run


def column(storage, query):
    return [row[0] for row in storage.sql.exec(query).raw()]


def connect(path):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


def committed(path):
    """Every schema entry and row that an outside reader finds in a file."""
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as reader:
        schema = reader.execute("SELECT name, sql, type = 'table' AND rootpage > 0 FROM sqlite_master").fetchall()
        return {
            name: (sql, reader.execute(f'SELECT * FROM "{name}"').fetchall() if has_rows else None)
            for name, sql, has_rows in schema
        }
