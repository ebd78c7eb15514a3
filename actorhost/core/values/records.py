"""The fields of attrs classes, dataclasses, named tuples and TypedDicts, and the types that they are declared with."""

from __future__ import annotations

import dataclasses
import sys
import typing
from typing import Any

import attrs
import typing_extensions

from actorhost.core.annotations import evaluate, raw_annotations


class UndeclaredError(TypeError):
    """An instance stands where its class is not declared."""


@attrs.frozen
class Field:
    hint: Any
    argument: str | None
    """Its name as an argument of the class, or None if it is set afterwards."""
    required: bool


def fields_of(kind: Any, arguments: tuple[Any, ...]) -> dict[str, Field]:
    """By name. `arguments` are those of a generic class."""
    hints = declared_types(kind, arguments)
    if attrs.has(kind):
        return {
            field.name: Field(
                hints.get(field.name) or field.type or Any,
                field.alias if field.init else None,
                field.init and field.default is attrs.NOTHING,
            )
            for field in attrs.fields(kind)
        }
    if dataclasses.is_dataclass(kind):
        return {
            field.name: Field(
                hints.get(field.name, Any),
                field.name if field.init else None,
                field.init and field.default is field.default_factory is dataclasses.MISSING,
            )
            for field in dataclasses.fields(kind)
        }
    if typing_extensions.is_typeddict(kind):
        return {name: _key(name, hint, name in kind.__required_keys__) for name, hint in hints.items()}
    return {name: Field(hints.get(name, Any), name, name not in kind._field_defaults) for name in kind._fields}


def _key(name: str, hint: Any, required: bool) -> Field:
    """A TypedDict cannot see a `NotRequired` that is written as text."""
    marker = typing.get_origin(hint)
    if marker in (typing.Required, typing.NotRequired, typing_extensions.ReadOnly):
        required = required if marker is typing_extensions.ReadOnly else marker is typing.Required
        return _key(name, typing.get_args(hint)[0], required)
    return Field(hint, name, required)


def declared_types(kind: Any, arguments: tuple[Any, ...]) -> dict[str, Any]:
    """The annotations of a class and its bases, each evaluated where it was written, with type arguments filled in."""
    given = dict(zip(getattr(kind, "__parameters__", ()), arguments, strict=False))
    hints: dict[str, Any] = {}
    for base in reversed(vars(kind).get("__orig_bases__", kind.__bases__)):
        if isinstance(origin := typing.get_origin(base) or base, type):
            hints |= declared_types(origin, tuple(_filled(argument, given) for argument in typing.get_args(base)))
    module = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    # A class that is local to a function can still name itself, and the classes nested in it.
    scope = {name: value for name, value in vars(kind).items() if isinstance(value, type)} | {kind.__name__: kind}
    scope |= {parameter.__name__: parameter for parameter in getattr(kind, "__type_params__", ())}
    for name, annotation in raw_annotations(kind).items():
        if not (name in hints and typing_extensions.is_typeddict(kind)):  # It lists those of its bases too.
            hints[name] = _filled(evaluate(annotation, module, scope), given)
    return hints


def _filled(hint: Any, given: dict[Any, Any]) -> Any:
    if isinstance(hint, typing.TypeVar):
        return given.get(hint, hint)
    if given and not isinstance(hint, type) and (parameters := getattr(hint, "__parameters__", ())):
        return hint[tuple(given.get(parameter, parameter) for parameter in parameters)]
    return hint
