"""pydantic's models, and the scalars that they hold, such as URLs and paths. Nothing here needs pydantic until used.

A model is put back as it was, without validation: a validator may change what it is given each time, or refuse
tomorrow what it accepts today. Only a value that an earlier version of the class wrote goes through validators.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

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
    declared, allows_extra, loose = cls.model_fields, cls.model_config.get("extra") == "allow", "loose" in notes
    fields, others, private, misfit = {}, {}, {}, None
    for stored, item in state.items():
        name = stored if stored in declared else _renamed(cls, stored, state)
        if name is not None:
            try:
                fields[name] = _field(cls, name, item, rebuild, loose=loose)
            except Exception as error:
                fields[name], misfit = rebuild(item, Any), TypeError(f"in the field {name!r}: {error}")
        elif stored in cls.__private_attributes__:
            private[stored] = rebuild(item, Any)
        elif not is_cached(cls, stored):
            others[stored] = rebuild(item, Any)
    unset = {name if name in declared else _renamed(cls, name, state) or name for name in notes.get("unset", ())}
    missing = [] if loose else [name for name in declared if name not in fields]
    lost = [] if allows_extra else list(others)

    if (misfit or lost or missing) and _migrates(cls):
        model = validated(cls, {**fields, **others})
    elif lost:
        raise TypeError(f"the class has no field {lost[0]!r}. Keep it, name it as an alias, or move it in a validator")
    elif misfit and not _accepts_as_they_are(cls, fields):
        raise misfit
    else:
        model = _constructed(cls, fields, others if allows_extra else None, missing)
    model.__pydantic_fields_set__.difference_update(unset)
    if cls.__private_attributes__.keys() - private.keys() and model.__pydantic_private__ is None:
        model.model_post_init(None)
    if private:
        object.__setattr__(model, "__pydantic_private__", {**(model.__pydantic_private__ or {}), **private})
    vars(model).update(rebuild(notes.get("attributes", {}), Any))
    return model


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
    except Exception:
        if not loose:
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


def _migrates(cls: Any) -> bool:
    """Whether the class has a validator that sees raw data, which is pydantic's way to read an older shape."""
    decorators = cls.__pydantic_decorators__
    validators = (*decorators.model_validators.values(), *decorators.field_validators.values())
    return any(validator.info.mode in ("before", "wrap") for validator in validators)


def _accepts_as_they_are(cls: Any, fields: dict[str, Any]) -> bool:
    try:
        found = vars(validated(cls, fields))
    except Exception:
        return False
    return all(repr(found[name]) == repr(value) for name, value in fields.items())


def _constructed(cls: Any, fields: dict[str, Any], extra: dict[str, Any] | None, missing: list[str]) -> Any:
    """As unpickling would. `model_construct` looks fields up by alias, and libraries override it to coerce."""
    were_set = {*fields, *(extra or ())}
    for name in missing:
        if cls.model_fields[name].is_required():
            raise KeyError(name)
        fields[name] = cls.model_fields[name].get_default(call_default_factory=True, validated_data=fields)
    model = object.__new__(cls)
    vars(model).update((name, fields[name]) for name in cls.model_fields if name in fields)
    object.__setattr__(model, "__pydantic_fields_set__", were_set)
    if not cls.__pydantic_root_model__:
        object.__setattr__(model, "__pydantic_extra__", extra)
        object.__setattr__(model, "__pydantic_private__", None)
    return model
