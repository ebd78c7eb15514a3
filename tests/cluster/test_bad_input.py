"""Whatever keeps a node out of a real cluster is told plainly, and without the password."""

import logging
import socket
import sys
import traceback

import pytest

from actorhost import InvalidInputError, NewerFormatError, UsageError, connect, open_host
from tests.cluster.postgres import PASSWORD, url_at
from tests.cluster.real import Tally, nodes, schema_of


@pytest.fixture
def refused(caplog):
    async def check(url, kind, complaint, *, as_client=True, **options):
        for opening in [open_host(url, [Tally], **options), *[connect(url)] * (as_client and not options)]:
            with pytest.raises(kind, match=complaint) as raised:
                async with opening:
                    pass
            told = "".join(traceback.format_exception(raised.value)) + repr(raised.value) + caplog.text
            assert PASSWORD not in told

    caplog.set_level(logging.DEBUG)
    return check


@pytest.fixture
def dead_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


async def test_a_wrong_password_or_database(url, refused):
    await refused(url.replace(PASSWORD, f"{PASSWORD}@2"), InvalidInputError, "password authentication failed")
    await refused(url.replace("/app?", "/ap?"), InvalidInputError, 'database "ap" does not exist')
    await refused(f"{url}&sslmode=maybe", InvalidInputError, "invalid sslmode")
    await refused(f"{url}&connect_timeout=soon", InvalidInputError, "connect_timeout")


async def test_a_server_that_cannot_be_reached(postgres, dead_port, refused):
    await refused(
        url_at(dead_port), InvalidInputError, f"cannot connect to postgresql://127.0.0.1:{dead_port}.*refused"
    )
    # Each host's reason is given, and not only the last one's.
    await refused(url_at(postgres.port, dead_port) + "x", InvalidInputError, "does not exist.*refused")


async def test_too_old_a_server(url, refused, monkeypatch):
    monkeypatch.setattr("actorhost.store.postgres.database.OLDEST_SERVER", 99)
    await refused(url, UsageError, r"is PostgreSQL \d\d, and 99 is the oldest")


async def test_commits_that_are_not_synchronous(url, refused):
    await refused(f"{url}&options=-c synchronous_commit=off", UsageError, "synchronous_commit=off.*ALTER ROLE")


async def test_a_newer_schema(postgres, url, refused):
    async with nodes(url, "one"):
        pass
    postgres.sql(f"UPDATE {schema_of(url)}.cluster SET version = 99")
    await refused(url, NewerFormatError, "99")


async def test_a_user_who_may_not_create_the_schema_can_be_given_one(postgres, url, refused):
    postgres.sql(f"CREATE ROLE guest LOGIN PASSWORD '{PASSWORD}'")
    url = url.replace("//app:", "//guest:")
    await refused(url, UsageError, "tables could not be made.*permission denied", as_client=False)
    postgres.sql(f"CREATE SCHEMA {schema_of(url)} AUTHORIZATION guest")
    async with nodes(url, "one") as (_, host):
        assert await host.get(Tally, "a").add() == 1


async def test_bad_options(url, refused, tmp_path):
    for listen in (7700, ":7700", "127.0.0.1:70000", "http://127.0.0.1:1", ""):
        await refused(url, InvalidInputError, "listen is an address of this machine", listen=listen)
    await refused(url, InvalidInputError, "cannot reach this one at 0.0.0.0", listen="0.0.0.0:7700")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        await refused(url, InvalidInputError, "cannot listen.*in use", listen=f"127.0.0.1:{taken.getsockname()[1]}")
    (tmp_path / "file").touch()
    await refused(url, InvalidInputError, "cannot be a cache", cache=tmp_path / "file")
    await refused(url, InvalidInputError, "cache is the path of a folder", cache=100)
    for retention in ("soon", -1, True):
        await refused(url, InvalidInputError, "retention", retention=retention)
    await refused(tmp_path, InvalidInputError, "are for a cluster", listen="127.0.0.1")


async def test_the_extra_is_missing(url, refused, monkeypatch):
    monkeypatch.delitem(sys.modules, "actorhost.cluster.postgres", raising=False)
    monkeypatch.delitem(sys.modules, "actorhost.cluster.tls", raising=False)
    monkeypatch.setitem(sys.modules, "cryptography", None)
    await refused(url, UsageError, "needs actorhost's extra `postgres`")


async def test_urls_that_work_and_show_no_password(postgres, url, dead_port):
    postgres.sql("CREATE ROLE odd LOGIN PASSWORD 'p/ss?w#r:d@é' IN ROLE app")
    schema = f"schema={schema_of(url)}"
    others = [
        f" postgres://odd:p/ss?w#r:d@é@127.0.0.1:{postgres.port}/app?{schema}\n",
        f"postgresql+psycopg://app@127.0.0.1:{dead_port},127.0.0.1:{postgres.port}/app?password={PASSWORD}&{schema}",
        f"postgresql://app:{PASSWORD}@/app?host={postgres.folder}&port={postgres.port}&{schema}",
    ]
    async with nodes(url, "one") as (_, host):
        for total, other in enumerate(others, 1):
            async with connect(other) as client:
                stub = client.get(Tally, "a")
                assert await stub.add() == total
                shown = repr([host, host.stats(), client, stub, vars(client._client), client.namespace(Tally)])
                assert "127.0.0.1" in shown or "host=" in shown
                assert PASSWORD not in shown and "w#r" not in shown
