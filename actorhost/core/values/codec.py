"""Writes a value only if it will come back the same, and reads it back."""

from __future__ import annotations

import contextlib
import json
import operator
import re
import reprlib
import types
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import attrs
import msgspec.json

from actorhost.core.errors import SerializationError
from actorhost.core.values.records import UndeclaredError
from actorhost.core.values.tagged import (
    Flattener,
    Met,
    TooLarge,
    dumps,
    has_instances,
    loads_untyped,
    sort_pairs,
    sort_pairs_without_notes,
    typed_decoder,
)
from actorhost.core.values.typed import rebuild, type_arguments_from, type_name

MIB = 1 << 20

_SURROGATE_PAIR = re.compile(r"[\ud800-\udbff][\udc00-\udfff]")


@attrs.frozen
class Codec:
    """Writes and reads one kind of stored value.

    `what` names it in messages, and `type_hint` tells a user where its type is declared.
    """

    what: str
    type_hint: str
    max_bytes: int = MIB
    error: type[SerializationError] = SerializationError

    def encode(self, value: object, hint: Any = Any) -> str:
        """The text for `value`, which must come back the same when it is read as `hint`."""
        if hint is Any and (text := _trivial(value)):
            return text
        return self._encode(value, lambda met: [(value, hint)] if hint is not Any or met.order else [])

    def encode_for(self, value: object, hint: Callable[[], Any]) -> str:
        """Like `encode`, for a type that is only looked up if there are instances to rebuild."""
        return _trivial(value) or self._encode(value, lambda met: [(value, hint())] if met.order else [])

    def encode_untyped(self, value: object) -> str:
        """The text for a value whose reader will name its type. Each instance must come back as its own class."""
        return _trivial(value) or self._encode(value, None)

    def _encode(self, value: object, to_verify: Callable[[Met], list[tuple[object, Any]]] | None) -> str:
        met = Met()
        text = self._text(value, met)
        if to_verify is None and len(met.outermost) > 1 and self._all_come_back(value, text, met):
            return text
        parts = [(part, type(part)) for part in met.outermost] if to_verify is None else to_verify(met)
        if not parts:
            return text
        with type_arguments_from(met.classes if to_verify is None else ()):
            try:
                for part, hint in parts:
                    self._verify(part, hint, (text, met) if part is value else None)
            except SerializationError as error:
                if not met.has_models:
                    raise
                # Client libraries build their models without validation, from whatever a server has sent.
                try:
                    for part, hint in parts:
                        self._verify(part, hint, None, loose=True)
                except SerializationError:
                    raise error from error.__cause__
                return self._text(value, Met(), loose=True)
        return text

    def decode(self, text: str, hint: Any = Any) -> Any:
        """Rebuild a value. With no type to go by, an instance comes back as its fields and an enum as its value."""
        if hint is Any:
            return int(text) if text.isdigit() else loads_untyped(text)
        try:
            return rebuild(typed_decoder.raw_decode(text)[0], hint)
        except TypeError as error:
            advice = f". {self._declare}." if isinstance(error, UndeclaredError) else ""
            raise self.error(f"{self.what} does not fit {type_name(hint)}: {error}{advice}") from error

    def decode_for(self, text: str, hint: Callable[[], Any]) -> Any:
        """Read what `encode_for` wrote."""
        return self.decode(text, hint() if has_instances(text) else Any)

    def _text(self, value: object, met: Met, *, loose: bool = False) -> str:
        if trivial := _trivial(value):
            return trivial
        try:
            data = _utf8(Flattener(self.max_bytes, met, loose=loose).flatten(value, 0))
        except TooLarge:
            raise self._too_large() from None
        except (ValueError, AttributeError) as error:
            raise self.error(f"{self.what} cannot be stored: {error}") from None
        if len(data) > self.max_bytes:
            raise self._too_large()
        return data.decode()

    @property
    def _declare(self) -> str:
        return f"Declare the exact class of every instance in it, in {self.type_hint}"

    def _too_large(self) -> SerializationError:
        return self.error(
            f"{self.what} is too large: the limit is {self.max_bytes:,} bytes of JSON. "
            "Keep the data in a table or a file, and store a reference to it."
        )

    def _all_come_back(self, value: object, text: str, met: Met) -> bool:
        """Verify the outermost instances a class at a time, which is quicker. If one fails, this cannot say which."""
        by_class: defaultdict[Any, list[object]] = defaultdict(list)
        for part in met.outermost:
            by_class[type(part)].append(part)
        with type_arguments_from(met.classes), contextlib.suppress(SerializationError):
            for kind, parts in by_class.items():
                is_all = type(value) is list and len(value) == len(parts) and all(map(operator.is_, value, parts))
                written, first = (text, met) if is_all else (self._text(parts, own := Met()), own)
                back, again = self.decode(written, types.GenericAlias(list, kind)), Met()
                if (self._text(back, again), again.order, again.unstored) != (written, first.order, first.unstored):
                    return False
            return True
        return False

    def _verify(self, value: object, hint: Any, written: tuple[str, Met] | None, *, loose: bool = False) -> None:
        """Read a value back, and refuse it unless that gives the same text, classes and other attributes."""
        text, met = written or (self._text(value, first := Met(), loose=loose), first)
        back, again = self.decode(text, hint), Met()
        try:
            same = self._text(back, again, loose=loose) == text and again.classes == met.classes
        except SerializationError:
            same = False
        if same and met.unstored != again.unstored and (changed := Counter(met.unstored) - Counter(again.unstored)):
            raise self.error(
                f"{self.what} would not come back as it is: {min(changed)[0]} is not stored, and is not the same "
                "once rebuilt. Keep it in a field, or compute it from the fields."
            )
        if not same:
            raise self.error(
                f"{self.what} would not come back as it is: read as {type_name(hint)}, it gives {reprlib.repr(back)}. "
                f"{self._declare} and in each field's annotation. "
                "An annotation that is a string, as under `from __future__ import annotations`, can only name what "
                "is at the top level of its module."
            )


def _utf8(flat: object) -> bytes:
    """msgspec writes JSON ten times as fast as `json` does, but refuses a lone surrogate and a subclass of str."""
    try:
        return msgspec.json.encode(flat)
    except (UnicodeEncodeError, TypeError):
        text = dumps(flat)
    # A lone surrogate becomes the JSON escape for itself, but two that form a pair would be read as one character.
    if _SURROGATE_PAIR.search(text):
        raise ValueError(
            "its text holds a character as a surrogate pair. "
            'Join such pairs with text.encode("utf-16", "surrogatepass").decode("utf-16").'
        )
    return text.encode(errors="backslashreplace")


def _trivial(value: object) -> str | None:
    """The text for None and for a small integer, which most counters hold and most steps return."""
    if type(value) is int and value.bit_length() < 64:
        return str(value)
    return "null" if value is None else None


def canonical(text: str, *, notes: bool = True) -> str:
    """The same text for any two values that differ only in the order of their keys, or else in their `notes`."""
    return json.dumps(json.loads(text, object_hook=sort_pairs if notes else sort_pairs_without_notes))
