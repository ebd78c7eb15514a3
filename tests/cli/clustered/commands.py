"""What the tests of commands on a cluster share."""

import contextlib
import os
import subprocess
import sys

from tests.cli.changing import shop
from tests.cluster.postgres import PASSWORD


def cli(*arguments, **options):
    """Whatever the command prints must be without the password."""
    printed = shop.cli(*arguments, **options)
    assert PASSWORD not in printed
    return printed


def cli_json(*arguments, **options):
    result = shop.cli_json(*arguments, **options)
    assert PASSWORD not in repr(result)
    return result


def schema_of(url):
    return url.rpartition("=")[2]


def sql(postgres, url, statement):
    return postgres.sql(statement.replace("SCHEMA", schema_of(url)))


def has_tables(postgres, url):
    return bool(sql(postgres, url, "SELECT 1 FROM pg_namespace WHERE nspname = 'SCHEMA'"))


def stored(location, name):
    """The value in a box, as JSON text, read with no host."""
    return cli_json("sql", location, "Box", name, "SELECT value FROM _ah_kv")["rows"][0][0]


def noise():
    """A value too large for one piece of a record."""
    return os.urandom(700_000).hex()


@contextlib.contextmanager
def started(*arguments, cwd=None):
    command = [sys.executable, "-m", "actorhost", *map(str, arguments)]
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()
