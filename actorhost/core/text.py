"""Users' text: as it is typed or pasted, and on its way to a terminal or to a file."""

import re
import unicodedata

_LOOKALIKES = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u2018\u2019\u201c\u201d`'", '"')
    | dict.fromkeys("\ufeff\u200b\u2060", "")
)


def as_typed(text: str) -> str:
    """A short phrase without what copying adds: quotes around it, a byte order mark, odd spaces and dashes."""
    # A fraction such as a half would otherwise become digits that join those before it.
    plain = unicodedata.normalize("NFKC", re.sub("(?=[\u00bc-\u00be\u2150-\u215e])", " ", text))
    return re.sub(r'^" ?(.*?) ?"$', r"\1", " ".join(plain.translate(_LOOKALIKES).split()))


def storable(text: str) -> str:
    """With each lone surrogate, which SQLite cannot hold, as its escape. For a message, which must never be refused."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """On one line, and unable to move the cursor, set the title or reorder a line."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
