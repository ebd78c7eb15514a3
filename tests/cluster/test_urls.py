"""URLs as people write them. None of the made-up hosts is connected to."""

import traceback
from pathlib import Path
from urllib.parse import quote

import pytest

from actorhost import InvalidInputError
from actorhost.locations import parse_location
from actorhost.store.postgres.address import parse_url

USUAL = {"user": "app", "password": "s3cret", "host": "db", "port": "5433", "dbname": "shop"}


def read(location):
    address = parse_url((url := parse_location(location)).text)
    assert "cret" not in f"{url} {address} {address.shown}"
    return {name: value for name, value in address.parameters.items() if name in (*USUAL, "sslmode")}


@pytest.mark.parametrize(
    "location",
    [
        *(
            f"{scheme}://app:s3cret@db:5433/shop"
            for scheme in (
                "postgres",
                "PostgreSQL",
                "postgresql+psycopg",
                "postgresql+psycopg_async",
                "jdbc:postgresql",
            )
        ),
        " postgresql://app:s3cret@db:5433/shop\r\n",
        Path("postgresql://app:s3cret@db:5433/shop"),
        Path("postgresql+psycopg://app:s3cret@db:5433/shop"),
        "postgresql://app@db:5433/shop?password=s3cret",
        "postgresql://db:5433/shop?user=app&password=s3cret&schema=mine&",
        "postgresql://?host=db&port=5433&dbname=shop&user=app&password=s3cret",
    ],
)
def test_these_all_say_the_same(location):
    assert read(location) == USUAL


@pytest.mark.parametrize(
    "password",
    ["s@cret", "s/cret", "s?cret", "s#cret", "s:cret", "s cret", "s+cret==", "s?a=cret", "100%cret", "sécret"],
)
def test_an_odd_password_can_be_escaped_or_not(password):
    for text in (password, quote(password, safe="")):
        assert read(f"postgresql://app:{text}@db:5433/shop?schema=mine") == USUAL | {"password": password}
        assert read(f"postgresql://app@db:5433/shop?password={text}") == USUAL | {"password": password}


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("postgresql:///shop?host=/run/pg", {"host": "/run/pg", "dbname": "shop"}),
        ("postgresql://app@%2Frun%2Fpg/shop", {"user": "app", "host": "/run/pg", "dbname": "shop"}),
        ("postgresql://a:1,b:2,[::1]:3/shop", {"host": "a,b,::1", "port": "1,2,3", "dbname": "shop"}),
        ("postgresql://me@corp:s3cret@db", {"user": "me@corp", "password": "s3cret", "host": "db"}),
        ("postgresql://db:1?user=me@corp", {"user": "me@corp", "host": "db", "port": "1"}),
        ("postgresql+asyncpg://db?ssl=true", {"host": "db", "sslmode": "require"}),
    ],
)
def test_sockets_several_hosts_and_other_dialects(location, expected):
    assert read(location) == expected


@pytest.mark.parametrize(
    ("location", "complaint"),
    [
        ("mysql://app:s3cret@db/shop", "this is a mysql:// URL"),
        (Path("mysql://app:s3cret@db/shop"), "this is a mysql:// URL"),
        ("s3://bucket/cret", "this is a s3:// URL"),
        ('"postgresql://app:s3cret@db/shop"', "nothing before it"),
        ("DATABASE_URL=postgresql://app:s3cret@db/shop", "nothing before it"),
        ("host=db user=app password=s3cret", "a URL as in"),
        ("app:s3cret@db/shop", "a URL as in"),
        ("postgresql://app:s3cret/shop", "its form is"),
        ("postgresql://app:s3cret@db:port/shop", "its form is"),
        ("postgresql://app:12/cret@db/shop", "where its host begins"),
        ("postgresql://app:s@cret/x@db/shop", "where its host begins"),
        ("postgresql://db/shop?pasword=s@cret", "where its host begins"),
        ("postgresql://app:s%ffcret@db/shop", "%25"),
        ("postgresql://app:s%00cret@db/shop", "%25"),
        ("postgresql://app:s3cret@db/sh%op", "needs escaping"),
        ("postgresql://db/shop?password=s&cret=3", "%26"),
        ("postgresql://app:s3cret@db/shop?sslmod=require", "no parameter 'sslmod'"),
        ("postgresql://app:s3cret@db/shop?schema=a;b", "small letters"),
    ],
)
def test_what_cannot_be_read_is_refused_and_not_quoted(location, complaint):
    with pytest.raises(InvalidInputError, match=complaint) as raised:
        read(location)
    assert "cret" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("name", ["data", "postgres", "postgres/data", "me@home/data", "a:b", "/lake/user=7/data"])
def test_a_directory_is_still_a_directory(name):
    assert parse_location(name) == Path(name).absolute()
