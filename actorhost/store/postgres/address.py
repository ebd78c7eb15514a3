"""A PostgreSQL URL, and how to speak of one without giving its password away."""

from __future__ import annotations

import re
from urllib.parse import unquote

import attrs
import psycopg
from psycopg.conninfo import conninfo_to_dict

from actorhost.core.errors import InvalidInputError

DEFAULT_SCHEMA = "actorhost"

# A standby is passed over, so a URL that lists several hosts follows a promotion.
_DEFAULTS = {"connect_timeout": "5", "target_session_attrs": "read-write", "application_name": "actorhost"}


@attrs.frozen
class Address:
    shown: str
    schema: str
    parameters: dict[str, str] = attrs.field(repr=False)


def parse_url(url: str) -> Address:
    """Takes what libpq does, SQLAlchemy's `postgresql+driver://`, and the parameter `schema`."""
    rest, _, query = url.strip().partition("://")[2].partition("?")
    user, _, place = rest.rpartition("@")
    if (
        "@" in user
        or "/" in user
        or ("@" in query and not user and re.match(r"[^/:\[]*:[^/]*[^\d/,:][^/]*(/|$)", rest) and "," not in rest)
    ):
        raise InvalidInputError("in a URL, the @, / and ? of a password are written %40, %2F and %3F")
    pairs = [pair for pair in query.split("&") if pair]
    schemas = [unquote(pair.removeprefix("schema=")) for pair in pairs if pair.startswith("schema=")]
    schema = schemas[-1] if schemas else DEFAULT_SCHEMA
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", schema):
        raise InvalidInputError("the URL's schema must be a name of small letters, digits and _")
    others = "&".join(pair for pair in pairs if not pair.startswith("schema="))
    try:
        parameters = conninfo_to_dict(f"postgresql://{rest}?{others}".removesuffix("?"))
    except psycopg.Error as error:
        # libpq quotes what it could not read, which may be the password.
        problem = str(error).partition(":")[0].partition('"')[0].strip()
        raise InvalidInputError(f"the PostgreSQL URL cannot be read: {problem}") from None
    shown = f"postgresql://{place}" + f"?schema={schema}" * (schema != DEFAULT_SCHEMA)
    return Address(shown, schema, _DEFAULTS | {name: str(value) for name, value in parameters.items()})
