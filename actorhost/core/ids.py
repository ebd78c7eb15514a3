"""Object ids: 64 hex digits, of which the second half proves the first to be of its namespace."""

from __future__ import annotations

import hashlib
import re
import reprlib
from random import Random

import attrs

from actorhost.core.errors import InvalidInputError

NAMESPACE_PATTERN = r"\w[\w.@-]{0,59}"
_HALF = 16


@attrs.frozen(repr=False)
class ObjectId:
    """The address of one object. Two ids are equal if their digits are, whether or not they know the name."""

    namespace: str = attrs.field(eq=False)
    hex: str
    name: str | None = attrs.field(default=None, eq=False)

    def __str__(self) -> str:
        return self.hex

    def __repr__(self) -> str:
        return f"{self.namespace}({self.hex[:12] if self.name is None else reprlib.repr(self.name)})"


def named_id(namespace: str, name: str) -> ObjectId:
    if not isinstance(name, str):
        raise InvalidInputError(f"an object's name is a str, not {reprlib.repr(name)}. Pass str(...) of it.")
    return ObjectId(namespace, _sealed(namespace, _digest(namespace, name_to_bytes(name), b"name")), name)


def unique_id(namespace: str, random: Random) -> ObjectId:
    return ObjectId(namespace, _sealed(namespace, random.randbytes(_HALF)))


def parse_id(namespace: str, text: str) -> ObjectId:
    digits = text.strip().lower() if isinstance(text, str) else ""
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise InvalidInputError(f"an id is 64 hex digits, not {reprlib.repr(text)}. For a name, use id_from_name.")
    if _sealed(namespace, bytes.fromhex(digits)[:_HALF]) != digits:
        raise InvalidInputError(f"{digits} is not an id of the namespace {namespace!r}")
    return ObjectId(namespace, digits)


def attributes_of(id: ObjectId) -> dict[str, str | int]:
    """The attributes by which a tracing span names an object."""
    return {"namespace": id.namespace, "id": id.hex, **({} if id.name is None else {"name": id.name[:256]})}


def name_to_bytes(name: str) -> bytes:
    return name.encode(errors="surrogatepass")


def name_to_column(name: str | None) -> str | bytes | None:
    """A name as SQLite can hold it: text, unless it has a lone surrogate."""
    return name if name is None or name.isascii() or not re.search("[\ud800-\udfff]", name) else name_to_bytes(name)


def name_from_column(column: str | bytes | None) -> str | None:
    return column.decode(errors="surrogatepass") if isinstance(column, bytes) else column


def _digest(namespace: str, data: bytes, purpose: bytes) -> bytes:
    return hashlib.blake2s(namespace.encode() + b"\0" + data, digest_size=_HALF, person=purpose).digest()


def _sealed(namespace: str, first_half: bytes) -> str:
    return (first_half + _digest(namespace, first_half, b"seal")).hex()
