"""pydantic's models, and the scalars that they hold, such as URLs and paths. Nothing here needs pydantic until used.

A model is put back as it was, without validation: a validator may change what it is given each time, or refuse
tomorrow what it accepts today. Only a value that an earlier version of the class wrote goes through validators.
"""

from __future__ import annotations

import functools
import sys
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from actorhost.core.values.records import UndeclaredError, declared_types
from actorhost.core.versions import check_pydantic

Rebuild = Callable[[Any, Any], Any]
"""Rebuilds a stored value as a type, or raises."""


def is_model(kind: object) -> bool:
    return isinstance(kind, type) and hasattr(kind, "__pydantic_validator__") and hasattr(kind, "model_fields")


def is_cached(kind: type, name: str) -> bool:
    return isinstance(getattr(kind, name, None), functools.cached_property)


# Writing


def model_state(model: Any) -> dict[str, Any]:
    """Its fields, extras and private attributes."""
    check_pydantic()
    own = vars(model)
    fields = {name: own[name] for name in type(model).model_fields if name in own}
    if shadowed := fields.keys() & (model.__pydantic_extra__ or ()):
        raise ValueError(f"{type(model).__qualname__} has both a field and an extra named {min(shadowed)!r}")
    return {**fields, **(model.__pydantic_extra__ or {}), **(model.__pydantic_private__ or {})}


def model_notes(model: Any) -> dict[str, Any]:
    """What else can be seen of a model: which fields were never set, and attributes that its class does not declare."""
    kind, own, notes = type(model), vars(model), {}
    fields, were_set = kind.model_fields, model.model_fields_set
    if unset := [name for name in (*fields, *(model.__pydantic_extra__ or ())) if name not in were_set]:
        notes["unset"] = unset
    if others := {
        name: own[name] for name in own if not (name in fields or name.startswith("__") or is_cached(kind, name))
    }:
        notes["attributes"] = others  # type: ignore[assignment]
    return notes


def scalar_state(value: Any) -> object | None:
    """The text or number that pydantic writes for a scalar of a type that only it knows. None for anything else."""
    if isinstance(value, Iterator) or (isinstance(value, Collection) and not isinstance(value, str)):
        return None
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()  # type: ignore[no-any-return]
    kind: Any = type(value)
    try:
        state = _adapter(kind).dump_python(value, mode="json")
    except Exception:
        return None
    return state if type(state) in (str, int) else None


def rebuild_scalar(state: object, hint: Any) -> Any:
    return _adapter(hint).validate_python(state)


@functools.lru_cache(maxsize=256)
def _adapter(hint: Any) -> Any:
    import pydantic

    # It knows the abstract path classes, and makes this system's from them.
    return pydantic.TypeAdapter(hint.__base__ if getattr(hint, "__name__", "") == "PosixPath" else hint)


# Reading


def rebuild_model(cls: Any, state: dict[str, Any], notes: Mapping[str, Any], rebuild: Rebuild) -> Any:
    """The model that was stored as `state` and `notes`."""
    _complete(cls)
    declared, loose = cls.model_fields, "loose" in notes
    fields, extra, private, misfits = {}, {}, {}, {}
    for stored, item in state.items():
        if (name := stored if stored in declared else _renamed(cls, stored, state)) is not None:
            try:
                fields[name] = _field(cls, name, item, rebuild, loose=loose)
            except UndeclaredError:
                raise
            except Exception as error:
                fields[name], misfits[name] = rebuild(item, Any), TypeError(f"in the field {name!r}: {error}")
        elif stored in cls.__private_attributes__:
            private[stored] = _undeclared(item, _hints(cls).get(stored, Any), rebuild)
        elif not is_cached(cls, stored):
            hint = (Any, *typing.get_args(_hints(cls).get("__pydantic_extra__")))[-1]
            extra[stored] = _undeclared(item, hint, rebuild)
    fits = not (misfits or (extra and cls.model_config.get("extra") != "allow"))
    if fits and (loose or len(fields) == len(declared)) and len(private) == len(cls.__private_attributes__):
        model = _constructed(_as_written(cls, notes["class"]), fields, extra, {*fields, *extra})
    else:
        model = _of_changed_class(cls, fields, extra, misfits)
    unset = (name if name in declared else _renamed(cls, name, state) or name for name in notes.get("unset", ()))
    model.__pydantic_fields_set__.difference_update(unset)
    if private:
        object.__setattr__(model, "__pydantic_private__", {**(model.__pydantic_private__ or {}), **private})
    vars(model).update(rebuild(notes.get("attributes", {}), Any))
    return model


def _of_changed_class(cls: Any, fields: dict[str, Any], extra: dict[str, Any], misfits: dict[str, TypeError]) -> Any:
    """Validation supplies what is new, and what a validator migrates. All else stays as it was stored."""
    lost = [] if cls.model_config.get("extra") == "allow" else list(extra)
    new = [name for name in cls.model_fields if name not in fields]
    required = [name for name in new if cls.model_fields[name].is_required()]
    if (misfits or lost or required) and any(
        map(_sees_raw_data, cls.__pydantic_decorators__.model_validators.values())
    ):
        return validated(cls, fields | extra)
    if lost:
        raise TypeError(f"the class has no field {lost[0]!r}. Keep it, name it as an alias, or move it in a validator")
    if required:
        raise KeyError(required[0])
    try:
        fresh = validated(cls, fields | extra)
    except Exception:  # Time may have made it invalid.
        fresh = None
    were_set = {*fields, *extra}
    for name, misfit in misfits.items():
        if fresh is None or not (_migrates(cls, name) or repr(vars(fresh)[name]) == repr(fields[name])):
            raise misfit
        fields[name] = vars(fresh)[name]
    for name in new:
        default = functools.partial(cls.model_fields[name].get_default, call_default_factory=True)
        fields[name] = default(validated_data=fields) if fresh is None else vars(fresh)[name]
    model = _constructed(cls, fields, extra, were_set)
    if cls.__private_attributes__:
        if fresh is None:
            model.model_post_init(None)
        else:
            object.__setattr__(model, "__pydantic_private__", fresh.__pydantic_private__)
    return model


def _as_written(cls: Any, name: str) -> Any:
    """Libraries build a `Reply` where their annotations say `Reply[Order]`, and that is what has to come back."""
    origin = cls.__pydantic_generic_metadata__["origin"]
    if origin is None or name == cls.__qualname__:
        return cls
    open_forms = (each for each in origin.__subclasses__() if each.__pydantic_generic_metadata__["parameters"])
    return next((each for each in (origin, *open_forms) if each.__qualname__ == name), cls)


@functools.lru_cache(maxsize=256)
def _hints(cls: Any) -> dict[str, Any]:
    return declared_types(cls, ())


def _undeclared(item: Any, hint: Any, rebuild: Rebuild) -> Any:
    """A private attribute or an extra. pydantic holds neither to its annotation, which only supplies classes."""
    plain = rebuild(item, Any)
    return plain if plain == item else rebuild(item, hint)


def validated(cls: Any, fields: dict[str, Any]) -> Any:
    """For data that no model of this class has written, such as an event's JSON."""
    check_pydantic()
    by_name = {"by_name": True, "by_alias": True} if sys.modules["pydantic"].VERSION[:5] != "2.10." else {}
    return cls.model_validate(fields["root"] if cls.__pydantic_root_model__ else fields, **by_name)


def _complete(cls: Any) -> None:
    if not (cls.__pydantic_complete__ or getattr(cls, "__pydantic_fields_complete__", False)):
        cls.model_rebuild(raise_errors=False)


def _field(cls: Any, name: str, item: Any, rebuild: Rebuild, *, loose: bool) -> Any:
    try:
        value = rebuild(item, cls.model_fields[name].annotation)
    except Exception as error:
        if not loose or isinstance(error, UndeclaredError):
            raise
        return rebuild(item, Any)
    # Where a plain value stood for an enum, it still does.
    keeps_plain = loose or cls.model_config.get("use_enum_values")
    return item if keeps_plain and rebuild(item, Any) == item else value


def _renamed(cls: Any, stored: str, state: Mapping[str, Any]) -> str | None:
    """The field that was once called `stored`, going by its aliases."""
    for name, field in cls.model_fields.items():
        if name not in state and stored in getattr(field.validation_alias, "choices", [field.validation_alias]):
            return str(name)
    return None


def _migrates(cls: Any, name: str) -> bool:
    """Whether a field has a validator that sees raw data, which is pydantic's way to read an older shape."""
    decorated = cls.__pydantic_decorators__.field_validators.values()
    if any(_sees_raw_data(each) and {name, "*"} & {*each.info.fields} for each in decorated):
        return True
    marks = {type(each).__name__ for each in cls.model_fields[name].metadata}
    return not marks.isdisjoint({"BeforeValidator", "WrapValidator", "PlainValidator"})


def _sees_raw_data(decorator: Any) -> bool:
    return bool(decorator.info.mode != "after")


def _constructed(cls: Any, fields: dict[str, Any], extra: dict[str, Any], were_set: set[str]) -> Any:
    """As unpickling would. `model_construct` looks fields up by alias, and libraries override it to coerce."""
    model = object.__new__(cls)
    vars(model).update((name, fields[name]) for name in cls.model_fields if name in fields)
    object.__setattr__(model, "__pydantic_fields_set__", were_set)
    if not cls.__pydantic_root_model__:
        object.__setattr__(model, "__pydantic_extra__", extra if cls.model_config.get("extra") == "allow" else None)
        object.__setattr__(model, "__pydantic_private__", None)
    return model
