"""A *location* is where objects are durable: a directory, or a PostgreSQL database."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TypeAlias

import attrs

from actorhost.core.errors import InvalidInputError


@attrs.frozen
class Url:
    text: str = attrs.field(repr=False)
    """It may have a password in it."""


Location: TypeAlias = Path | Url

# A `Path` makes one slash of the two.
_SCHEME = re.compile(r"\s*(?P<name>(jdbc:)?[a-zA-Z][\w+.-]*):(//|/(?=.*@)|(?<=postgres:)/|(?<=postgresql:)/)")
_MEANT_FOR_A_DATABASE = re.compile(
    r"://|postgres(ql)?(\+\w+)?:/|^\s*(host|dbname|user)=\S*\s+\w+=|(^|\s)password=|^[^/]*:[^/]*@"
)


def parse_location(location: str | os.PathLike[str]) -> Location:
    if not isinstance(location, str | os.PathLike):
        raise InvalidInputError(
            f"a location is the path of a directory or a PostgreSQL URL, not a {type(location).__name__}"
        )
    text = os.fsdecode(location)
    if scheme := _SCHEME.match(text):
        if not re.fullmatch(r"(jdbc:)?postgres(ql)?(\+\w+)?", scheme["name"], re.IGNORECASE):
            raise InvalidInputError(
                f"a location is a directory or a postgresql:// URL, and this is a {scheme['name']}:// URL"
            )
        return Url(f"postgresql://{text[scheme.end() :]}")
    if _MEANT_FOR_A_DATABASE.search(text):  # It would become a directory, with a password in its name.
        raise InvalidInputError(
            "a location is a directory, or a URL as in postgresql://user:password@host/database, with nothing before it"
        )
    return Path(location).expanduser().absolute()


def directory_at(location: str | os.PathLike[str]) -> Path:
    if isinstance(parsed := parse_location(location), Url):
        raise InvalidInputError("this takes a directory, and not a URL")
    return parsed
