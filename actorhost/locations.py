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


def parse_location(location: str | os.PathLike[str]) -> Location:
    if not isinstance(location, str | os.PathLike):
        raise InvalidInputError(
            f"a location is the path of a directory or a PostgreSQL URL, not a {type(location).__name__}"
        )
    text = os.fspath(location)
    # A `Path` makes one slash of the two.
    if scheme := re.match(
        r"\s*([a-zA-Z][a-zA-Z0-9+.-]*):(//|/(?=.*@))" if isinstance(location, str) else r"(postgres(?:ql)?):(/)", text
    ):
        if scheme[1].lower().partition("+")[0] not in ("postgres", "postgresql"):
            raise InvalidInputError(
                f"a location is a directory or a postgresql:// URL, and this is a {scheme[1]}:// URL"
            )
        return Url(f"postgresql://{text[scheme.end() :]}")
    return Path(location).expanduser().absolute()


def directory_at(location: str | os.PathLike[str]) -> Path:
    if isinstance(parsed := parse_location(location), Url):
        raise InvalidInputError("this takes a directory, and not a URL")
    return parsed
