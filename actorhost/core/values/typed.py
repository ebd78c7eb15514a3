"""Rebuilds a value as a type. cattrs would coerce None to "None" and 1.9 to 1, so every hook here checks instead."""

from __future__ import annotations

import collections.abc
import contextlib
import dataclasses
import enum
import reprlib
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import attrs
import cattrs
import cattrs.gen
import typing_extensions

from actorhost.core.values.tagged import LEAVES, Instance, hashable, is_model, is_namedtuple, state_of

_Hook = Callable[[Any, Any], Any]
_converter = cattrs.Converter(forbid_extra_keys=True)
_written_classes: ContextVar[Mapping[str, type] | None] = ContextVar("actorhost.written_classes", default=None)


class _Unspecified:
    """Stands for each type argument of a generic class that is named without them."""


def type_name(hint: Any) -> str:
    return hint.__qualname__ if isinstance(hint, type) else str(hint).replace("typing.", "")


def rebuild(value: object, hint: Any) -> Any:
    """Give each `Instance` in `value` its class. A value that does not fit raises `TypeError`."""
    try:
        return _converter.structure(value, hint)
    except Exception as error:
        raise TypeError("; ".join(cattrs.transform_error(error, format_exception=_describe)[:3])) from error


@contextlib.contextmanager
def type_arguments_from(classes: Mapping[str, type]) -> Iterator[None]:
    """A `Box[Order]` knows only that it is a `Box`. Within the block, what it holds is rebuilt as one of `classes`."""
    token = _written_classes.set(classes)
    try:
        yield
    finally:
        _written_classes.reset(token)


def _describe(error: BaseException, hint: type | None) -> str:
    if isinstance(error, cattrs.StructureHandlerNotFoundError):
        return f"{type_name(error.type_)} is not a type that can be stored"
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
        classes = _written_classes.get() if hint is _Unspecified or isinstance(hint, typing.TypeVar) else None
        return _converter.structure(value, classes[value.class_name]) if classes else _as_any(value.state, hint)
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
    """The member that the value was written as, or failing that the only one that fits."""
    members = [member for member in typing.get_args(hint) if member is not types.NoneType]
    if value is None and len(members) < len(typing.get_args(hint)):
        return None
    named = [m for m in members if _class_name(m) == value.class_name] if isinstance(value, Instance) else []
    members = named or members
    if len(members) == 1:
        return _converter.structure(value, members[0])

    # Members of one name, such as Box[A] and Box[B], differ only in what they hold.
    written = _class_names(value, deep=bool(named))
    fitting: list[object] = []
    for member in members:
        try:
            rebuilt = _converter.structure(value, member)
        except Exception:
            continue
        if _class_names(rebuilt, deep=bool(named)) == written:
            return rebuilt
        fitting.append(rebuilt)
    if not fitting:
        raise TypeError(f"expected {type_name(hint)}, got {reprlib.repr(value)}")
    if len(fitting) > 1:
        raise TypeError(f"{reprlib.repr(value)} was written as no member of {type_name(hint)}, and fits more than one")
    return fitting[0]


def _class_name(hint: Any) -> str:
    kind = typing.get_origin(hint) or hint
    return _class_name(typing.get_args(hint)[0]) if kind is typing.Annotated else type_name(kind)


def _class_names(value: Any, *, deep: bool) -> list[str]:
    """The classes of the parts of a value, be it rebuilt or not. Only if `deep` does that look inside instances."""
    if type(value) is dict:
        value = [*value, *value.values()]
    if type(value) in (list, tuple, set, frozenset):
        return sorted(name for item in value for name in _class_names(item, deep=deep))
    if isinstance(value, Instance):
        return [value.class_name, *(_class_names(value.state, deep=True) if deep else ())]
    looks_inside = deep and (isinstance(value, enum.Enum) or _is_instance_type(type(value)))
    return [type(value).__qualname__, *(_class_names(state_of(value), deep=True) if looks_inside else ())]


def _as_literal(value: Any, hint: Any) -> Any:
    for choice in typing.get_args(hint):
        stored = choice.value if isinstance(choice, enum.Enum) and isinstance(value, Instance) else choice
        if type(stored) is type(_as_any(value, Any)) and stored == _as_any(value, Any):
            return choice
    raise TypeError(f"expected {type_name(hint)}, got {reprlib.repr(value)}")


def _as_model(state: Any, hint: Any) -> Any:
    """Plain values are left to pydantic, many of whose types only it understands."""
    fields, private = {}, {}
    for name, item in state.items():
        if name in hint.__private_attributes__:
            private[name] = _as_any(item, Any)
        elif name in hint.model_fields and _holds_instances(item):
            fields[name] = _converter.structure(item, hint.model_fields[name].annotation)
        else:
            fields[name] = _as_any(item, Any)
    model = hint.model_validate(
        fields["root"] if hint.__pydantic_root_model__ else fields, by_name=True, by_alias=False
    )
    if private:
        model.__pydantic_private__.update(private)
    return model


def _holds_instances(value: Any) -> bool:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(_holds_instances, value))
    return isinstance(value, Instance)


def _record_hook(kind: Any, arguments: tuple[Any, ...]) -> _Hook:
    """For a named tuple or a TypedDict. cattrs misses type arguments here, and a NotRequired written as text."""
    given = dict(zip(getattr(kind, "__parameters__", ()), arguments, strict=False))
    hints = dict.fromkeys(getattr(kind, "_fields", ()), Any)
    required = set(getattr(kind, "__required_keys__", ()))
    for name, hint in typing.get_type_hints(kind, include_extras=True).items():
        if typing.get_origin(hint) is typing.NotRequired:
            required.discard(name)
        elif typing.get_origin(hint) is typing.Required:
            required.add(name)
    for name, hint in typing_extensions.get_type_hints(kind).items():
        if not isinstance(hint, type) and (parameters := getattr(hint, "__parameters__", ())):
            hint = hint[tuple(given.get(parameter, parameter) for parameter in parameters)]
        hints[name] = given.get(hint, hint)

    def from_fields(state: dict[str, Any], _: Any) -> Any:
        if missing := required - state.keys():
            raise KeyError(min(missing))
        return kind(**{name: _converter.structure(item, hints.get(name, Any)) for name, item in state.items()})

    return from_fields


def _instance_hook(hint: Any) -> _Hook:
    kind = typing.get_origin(hint) or hint
    if kind is hint and not is_model(kind) and (parameters := getattr(kind, "__parameters__", ())):
        hint = kind[(_Unspecified,) * len(parameters)]
    from_fields: _Hook
    if is_model(kind):
        from_fields = _as_model
    elif is_namedtuple(kind) or typing_extensions.is_typeddict(kind):
        from_fields = _record_hook(kind, typing.get_args(hint))
    else:
        from_fields = cattrs.gen.make_dict_structure_fn(hint, _converter, _cattrs_include_init_false=True)
    return lambda value, _: from_fields(_expect(value.state if isinstance(value, Instance) else value, dict), hint)


def _is_instance_type(hint: Any) -> bool:
    kind = typing.get_origin(hint) or hint
    return isinstance(kind, type) and (
        attrs.has(kind) or dataclasses.is_dataclass(kind) or is_namedtuple(kind) or is_model(kind)
    )


def _is_typed_dict(hint: Any) -> bool:
    return typing_extensions.is_typeddict(typing.get_origin(hint) or hint)


def _is_container(hint: Any) -> bool:
    kind = typing.get_origin(hint) or hint
    abstract = isinstance(kind, type) and kind.__module__ == collections.abc.__name__
    return abstract or kind in (list, tuple, set, frozenset, dict)


def _has_origin(*origins: object) -> Callable[[Any], bool]:
    return lambda hint: typing.get_origin(hint) in origins


def _is_open(hint: Any) -> bool:
    # A name that is still unevaluated is how an alias refers to itself.
    unknown = isinstance(hint, typing.TypeVar | typing.ForwardRef | str)
    return unknown or hint in (Any, object, None, _Unspecified) or getattr(hint, "_is_protocol", False)


def _as_leaf(value: Any, hint: Any) -> Any:
    return hint(_as_any(value, Any)) if issubclass(hint, enum.Enum) else _expect(value, hint)


for _leaf in (str, int, bool, types.NoneType, enum.Enum, *LEAVES):
    _converter.register_structure_hook(_leaf, _as_leaf)
_converter.register_structure_hook_func(_is_open, _as_any)
_converter.register_structure_hook_func(_is_container, _as_container)
_converter.register_structure_hook_func(_has_origin(typing.Literal), _as_literal)
_converter.register_structure_hook_func(_has_origin(typing.Union, types.UnionType), _as_union)
_converter.register_structure_hook_factory(_is_instance_type, _instance_hook)
_converter.register_structure_hook_factory(_is_typed_dict, _instance_hook)
