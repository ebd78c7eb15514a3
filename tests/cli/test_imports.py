"""A command starts quickly because it imports only what it needs."""

import importlib
import pkgutil
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

import actorhost.cli
from actorhost.cli import main

COMMAND = "from actorhost.__main__ import run; run()"
EXTRAS = {"anyio", "cryptography", "opentelemetry", "psycopg", "pydantic", "starlette", "uvicorn"}
LIBRARY = {"actorhost.agent", "cronsim", "rich.progress", "sqlite_utils", "time_machine", *EXTRAS}
RUNTIME = {"asyncio", "attrs", "cattrs", "rich", "sqlite3", "trio", *LIBRARY}


@pytest.mark.parametrize(
    ("program", "words", "needless"),
    [
        ("import actorhost", [], {"click", *RUNTIME}),
        (COMMAND, ["--help"], RUNTIME),
        (COMMAND, ["ls", "--help"], {"actorhost.cli.control", "actorhost.ops.inspector", "asyncio", "trio", *LIBRARY}),
    ],
    ids=["import", "help", "the commands that read"],
)
def test_what_is_not_needed_is_not_imported(program, words, needless):
    program = f"import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); {program}"
    done = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True, check=True)
    assert "actorhost" in (imported := set(done.stderr.split()))
    assert imported & needless == set()


def test_each_command_is_listed_under_its_name_with_a_whole_summary():
    names = (each.name for each in pkgutil.iter_modules(actorhost.cli.__path__, "actorhost.cli."))
    values = (value for name in names for value in vars(importlib.import_module(name)).values())
    defined = {value.name: value for value in values if isinstance(value, click.Command)}
    assert {name: command.load() for name, command in main.commands.items()} == defined
    listing = CliRunner().invoke(main, ["--help"], terminal_width=80).output
    assert all(command.short_help in listing for command in main.commands.values())


def test_the_package_has_its_public_names_and_no_others():
    assert {"Agent", "open_host"} <= set(actorhost.__all__) <= set(dir(actorhost))
    with pytest.raises(AttributeError, match="no attribute 'Agnet'"):
        actorhost.Agnet  # noqa: B018
