"""Checks on the names and counts that users pass in."""

import difflib
import reprlib
from collections.abc import Iterable

from actorhost.core.errors import InvalidInputError
from actorhost.core.text import storable

MAX_NAME_CHARACTERS = 256


def check_text(value: object, what: str) -> str:
    """Return `value` if it is text that SQLite can hold."""
    if not isinstance(value, str):
        raise InvalidInputError(f"{what} must be a str, not {reprlib.repr(value)}")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise InvalidInputError(f"{what} holds a lone surrogate, so it is not text: {value[:80]!r}") from None
    return value


def check_message(value: object, what: str) -> str:
    """Text that is only there to be read. A lone surrogate, as from a file's name, is escaped rather than refused."""
    return check_text(storable(value) if isinstance(value, str) else value, what)


def check_name(value: object, what: str, *, longest: int = MAX_NAME_CHARACTERS) -> str:
    """Return `value` if it can name a step, a job, a run or the like."""
    name = check_text(value, what)
    if not 0 < len(name) <= longest:
        raise InvalidInputError(f"{what} must have 1 to {longest} characters, not {len(name)}")
    return name


def check_count(value: object, what: str, *, least: int = 1) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value < 2**63:
        raise InvalidInputError(f"{what} must be a whole number of at least {least}, not {reprlib.repr(value)}")
    return value


def check_choice(value: object, choices: Iterable[str], what: str) -> str:
    """Return the one of `choices` that `value` spells, in any letter case."""
    choice = value.strip().lower() if isinstance(value, str) else None
    if choice is None or choice not in choices:
        raise InvalidInputError(f"{what} must be one of {', '.join(map(repr, choices))}, not {reprlib.repr(value)}")
    return choice


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence to end a message about an unknown name."""
    names = sorted(known)
    if close := difflib.get_close_matches(name[:MAX_NAME_CHARACTERS], names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Known: {reprlib.repr(names)}." if names else "There are none."
