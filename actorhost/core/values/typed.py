"""Rebuilds a value as a type. cattrs would coerce None to "None" and 1.9 to 1, so every hook here checks instead."""

from __future__ import annotations

import collections.abc
import dataclasses
import enum
import reprlib
import types
import typing
from collections.abc import Callable
from typing import Any

import attrs
import cattrs
import cattrs.cols
import cattrs.gen

from actorhost.core.values.tagged import LEAVES, Instance, hashable, is_model

_Hook = Callable[[Any, Any], Any]
_converter = cattrs.Converter(forbid_extra_keys=True)


def type_name(hint: Any) -> str:
    return hint.__qualname__ if isinstance(hint, type) else str(hint).replace("typing.", "")


def rebuild(value: object, hint: Any) -> Any:
    """Give each `Instance` in `value` its class. A value that does not fit raises `TypeError`."""
    try:
        return _converter.structure(value, hint)
    except Exception as error:
        raise TypeError("; ".join(cattrs.transform_error(error, format_exception=_describe)[:3])) from error


def _describe(error: BaseException, hint: type | None) -> str:
    return f"the field {error} is missing" if isinstance(error, KeyError) else str(error)


def _expect(value: Any, hint: Any) -> Any:
    kind = typing.get_origin(hint) or hint
    fits = isinstance(value, (int, float) if kind is float else kind)
    if not fits or (isinstance(value, bool) and kind in (int, float)):
        raise TypeError(f"expected {type_name(hint)}, got {reprlib.repr(value)}")
    return value


def _as_any(value: Any, hint: Any) -> Any:
    """With no class declared at this spot, an instance is its fields, as it is in an untyped read."""
    if isinstance(value, Instance):
        return _as_any(value.state, hint)
    if isinstance(value, dict):
        return {hashable(_as_any(key, hint)): _as_any(item, hint) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return type(value)(hashable(_as_any(item, hint)) for item in value)
    if isinstance(value, list | tuple):
        return type(value)(_as_any(item, hint) for item in value)
    return value


def _as_container(value: Any, hint: Any) -> Any:
    _expect(value, hint)
    structure, parts = _converter.structure, typing.get_args(hint)
    if isinstance(value, str | bytes):
        return value
    if isinstance(value, dict):
        keys, items = (*parts, Any, Any)[:2]
        return {structure(key, keys): structure(item, items) for key, item in value.items()}
    if typing.get_origin(hint) is tuple and parts and parts[-1] is not Ellipsis:
        if len(value) != len(parts):
            raise TypeError(f"expected {len(parts)} items, got {len(value)}")
        return tuple(map(structure, value, parts))
    items = parts[0] if parts else Any
    hook = _converter.get_structure_hook(items)
    return type(value)([hook(item, items) for item in value])


def _as_union(value: Any, hint: Any) -> Any:
    """The member that the value was written as, or failing that the first that fits."""
    members = typing.get_args(hint)
    written = _class_names(value)
    fitting: list[object] = []
    for member in sorted(members, key=lambda member: type_name(typing.get_origin(member) or member) not in written):
        try:
            rebuilt = _converter.structure(value, member)
        except Exception:
            continue
        if _class_names(rebuilt) == written:
            return rebuilt
        fitting.append(rebuilt)
    if not fitting:
        raise TypeError(f"expected {type_name(hint)}, got {reprlib.repr(value)}")
    return fitting[0]


def _class_names(value: Any) -> list[str]:
    if isinstance(value, Instance):
        return [value.class_name]
    if type(value) is dict:
        value = [*value, *value.values()]
    if type(value) in (list, tuple, set, frozenset):
        return sorted(name for item in value for name in _class_names(item))
    return [type(value).__qualname__]


def _as_literal(value: Any, hint: Any) -> Any:
    for choice in typing.get_args(hint):
        stored = choice.value if isinstance(choice, enum.Enum) and isinstance(value, Instance) else choice
        if type(stored) is type(_as_any(value, Any)) and stored == _as_any(value, Any):
            return choice
    raise TypeError(f"expected {type_name(hint)}, got {reprlib.repr(value)}")


def _as_model(state: Any, hint: Any) -> Any:
    fields = hint.model_fields
    rebuilt = {
        name: _converter.structure(item, fields[name].annotation if name in fields else Any)
        for name, item in state.items()
    }
    return hint.model_validate(rebuilt["root"] if hint.__pydantic_root_model__ else rebuilt, by_name=True)


def _instance_hook(hint: Any) -> _Hook:
    kind = typing.get_origin(hint) or hint
    from_fields: _Hook
    if is_model(kind):
        from_fields = _as_model
    elif cattrs.cols.is_namedtuple(kind):
        from_fields = cattrs.cols.namedtuple_dict_structure_factory(hint, _converter)
    else:
        from_fields = cattrs.gen.make_dict_structure_fn(hint, _converter, _cattrs_include_init_false=True)
    return lambda value, _: from_fields(_expect(value.state if isinstance(value, Instance) else value, dict), hint)


def _is_instance_type(hint: Any) -> bool:
    kind = typing.get_origin(hint) or hint
    return isinstance(kind, type) and (
        attrs.has(kind) or dataclasses.is_dataclass(kind) or cattrs.cols.is_namedtuple(kind) or is_model(kind)
    )


def _is_container(hint: Any) -> bool:
    kind = typing.get_origin(hint) or hint
    abstract = isinstance(kind, type) and kind.__module__ == collections.abc.__name__
    return abstract or kind in (list, tuple, set, frozenset, dict)


def _has_origin(*origins: object) -> Callable[[Any], bool]:
    return lambda hint: typing.get_origin(hint) in origins


def _is_open(hint: Any) -> bool:
    return hint in (Any, object, None) or isinstance(hint, typing.TypeVar) or getattr(hint, "_is_protocol", False)


def _as_leaf(value: Any, hint: Any) -> Any:
    return hint(_as_any(value, Any)) if issubclass(hint, enum.Enum) else _expect(value, hint)


for _leaf in (str, int, bool, types.NoneType, enum.Enum, *LEAVES):
    _converter.register_structure_hook(_leaf, _as_leaf)
_converter.register_structure_hook_func(_is_open, _as_any)
_converter.register_structure_hook_func(_is_container, _as_container)
_converter.register_structure_hook_func(_has_origin(typing.Literal), _as_literal)
_converter.register_structure_hook_func(_has_origin(typing.Union, types.UnionType), _as_union)
_converter.register_structure_hook_factory(_is_instance_type, _instance_hook)
