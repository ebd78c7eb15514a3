"""A PostgreSQL URL, and how to speak of one without giving its password away."""

from __future__ import annotations

import re
from urllib.parse import unquote

import attrs
import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from actorhost.core.errors import InvalidInputError

DEFAULT_SCHEMA = "actorhost"

_DEFAULTS = {
    "application_name": "actorhost",
    "connect_timeout": "5",
    # A standby is passed over, so a URL that lists several hosts follows a promotion.
    "target_session_attrs": "read-write",
    # The kernel ends a connection to a machine that has gone, even for a caller that waits without a limit.
    "keepalives_idle": "5",
    "keepalives_interval": "1",
    "tcp_user_timeout": "15000",
}
_PARAMETERS = {"schema", "ssl", *(option.keyword.decode() for option in pq.Conninfo.parse(b""))}
_A_PARAMETER = re.compile(rf"[?&](?:{'|'.join(_PARAMETERS)})=")
_HOST = r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::\d{0,5})?"
_PLACE = re.compile(rf"{_HOST}(?:,{_HOST})*(?:/.*)?")
_ESCAPES = "In a user's name or a password, @ / ? & % are written %40 %2F %3F %26 %25."


@attrs.frozen
class Address:
    shown: str
    """It has neither the user nor the password."""
    schema: str
    parameters: dict[str, str] = attrs.field(repr=False)


def parse_url(url: str) -> Address:
    """Takes what libpq does, the parameter `schema`, and a password that is not escaped, if it has one reading.

    No error quotes the URL, since whatever cannot be read in it may be a part of a password.
    """
    credentials, place, query = _split(url.strip().partition("://")[2])
    try:
        parameters = {name: str(value) for name, value in conninfo_to_dict(f"postgresql://{place}").items()}
    except (psycopg.Error, UnicodeError):
        raise _unreadable("its host or its database has a character that needs escaping") from None
    user, _, password = credentials.partition(":")
    parameters |= {name: _decoded(text) for name, text in {"user": user, "password": password}.items() if text}
    parameters |= (given := _parse_query(query))
    schema = parameters.pop("schema", DEFAULT_SCHEMA)
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", schema):
        raise InvalidInputError("the URL's schema must be a name of small letters, digits and _")
    if (ssl := parameters.pop("ssl", None)) is not None:  # As asyncpg and JDBC have it.
        parameters["sslmode"] = {"true": "require", "false": "disable"}.get(ssl, ssl)
    shown = [f"{name}={given[name]}" for name in ("host", "port", "dbname") if name in given]
    shown += [f"schema={schema}"] * (schema != DEFAULT_SCHEMA)
    return Address(f"postgresql://{place}?{'&'.join(shown)}".removesuffix("?"), schema, _DEFAULTS | parameters)


def _split(text: str) -> tuple[str, str, str]:
    """The credentials, the hosts with the database, and the query.

    A password may have a ? in it, and a query an @. So the credentials end at the last @ before a known parameter.
    """
    parameter = _A_PARAMETER.search(text)
    end = text.rfind("@", 0, parameter.start() if parameter else len(text))
    credentials, (place, _, query) = text[: max(end, 0)], text[end + 1 :].partition("?")
    # Each of these could also be a host, a port and a database whose name has an @.
    if re.match(r"[^:]*[/?]|[^:]*:\d+[/?]|.*@.*/", credentials):
        raise _unreadable("it is not clear where its host begins")
    if not _PLACE.fullmatch(place):
        raise _unreadable("its form is postgresql://user:password@host:port/database")
    return credentials, place, query


def _parse_query(query: str) -> dict[str, str]:
    given: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, equals, value = pair.partition("=")
        if name not in _PARAMETERS or not equals:
            if re.fullmatch(r"\w+", name) and equals and not any("password" in each for each in given):
                raise InvalidInputError(f"a PostgreSQL URL has no parameter {name!r}")
            raise _unreadable("it has a parameter that is not known")
        given[name] = _decoded(value)
    return given


def _decoded(text: str) -> str:
    if re.search("[\0\ud800-\udfff]", decoded := unquote(text, errors="surrogateescape")):
        raise _unreadable("it has an escape that stands for no character")
    return decoded


def _unreadable(problem: str) -> InvalidInputError:
    return InvalidInputError(f"the PostgreSQL URL cannot be read: {problem}. {_ESCAPES}")
