"""The API reference names all that is public and nothing else, with the signatures that the code has.

A row's first cell has names and signatures. A span such as `.name` is an attribute of the row's class.
"""

import ast
import functools
import importlib
import inspect
import re
import typing

import attrs
import pytest

from actorhost.lifecycle.jobs import Jobs
from actorhost.storage.kv import KeyValues
from actorhost.storage.sql import Sql
from actorhost.storage.tables import Tables
from tests.docs.pages import rows

MODULES = [
    "actorhost",
    "actorhost.testing",
    "actorhost.web",
    "actorhost.aio",
    "actorhost.blocking",
    "actorhost.pydantic_ai",
]
REACHED = {"Storage.kv": KeyValues, "Storage.sql": Sql, "Services.jobs": Jobs, "Services.tables": Tables}
"""Classes that are not exported, by the attribute through which users reach them."""


@attrs.frozen
class Entry:
    module: str
    name: str
    awaited: bool
    parameters: str | None
    cells: list[list[str]]

    @property
    def owner(self):
        """The class that it is, or is a member of."""
        return self.value if inspect.isclass(self.value) else find(self.module, self.name.rpartition(".")[0])

    @property
    def value(self):
        return find(self.module, self.name)

    @property
    def attributes(self):
        return {span[1:] for cell in self.cells for span in cell if span.startswith(".")}

    def __str__(self):
        return f"{self.module}.{self.name}"


@functools.cache
def entries():
    found = []
    for section, cells in rows("docs/reference.md"):
        for span in cells[0]:
            awaited, name, parameters = re.fullmatch(r"(await )?([\w.]+)(?:\((.*)\))?", span).groups()
            found.append(Entry(section if section in MODULES else "actorhost", name, bool(awaited), parameters, cells))
    return found


def find(module, name):
    if name in REACHED:
        return REACHED[name]
    owner, _, last = name.rpartition(".")
    return getattr(find(module, owner) if owner else importlib.import_module(module), last)


def members(cls):
    """The public names that a class of ours adds to its bases, those that its `__init__` sets among them."""
    if not cls.__module__.startswith("actorhost."):
        return set(dir(cls))
    stored = {
        node.attr
        for node in ast.walk(ast.parse(inspect.getsource(cls)))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
    }
    return {name for name in (*vars(cls), *inspect.get_annotations(cls), *stored) if not name.startswith("_")}


def documented(cls):
    names = set()
    for entry in entries():
        if ("." in entry.name or inspect.isclass(entry.value)) and entry.owner is cls:
            names |= {*entry.attributes, entry.name.rpartition(".")[2]}
            if entry.value is cls and entry.parameters is not None:
                names |= set(shown_signature(entry).parameters)
    return names


def shown_signature(entry):
    return inspect.signature(eval(f"lambda {entry.parameters}: None", {"Any": typing.Any}))


def real_parameters(entry):
    # `bare` is only there to catch a @chaos without parentheses.
    return [each for each in inspect.signature(entry.value).parameters.values() if each.name not in ("self", "bare")]


def outline(parameters):
    return [(each.name, each.kind, each.default) for each in parameters]


@pytest.mark.parametrize("module", MODULES)
def test_it_has_each_public_name_and_no_other(module):
    shown = {entry.name.partition(".")[0] for entry in entries() if entry.module == module}
    assert shown == set(importlib.import_module(module).__all__)


def test_it_has_each_public_method_and_attribute():
    exported = [find(module, name) for module in MODULES for name in importlib.import_module(module).__all__]
    missing = []
    for cls in [*filter(inspect.isclass, exported), *REACHED.values()]:
        ours = [base for base in cls.__mro__ if base.__module__.startswith("actorhost.")]
        wanted = set().union(*map(members, ours)) - set().union(
            *(dir(base) for base in cls.__mro__ if base not in ours)
        )
        # What a private base gives its classes is shown with one of them.
        shared = [(base, each) for base in ours if base.__name__.startswith("_") for each in base.__subclasses__()]
        shown = set().union(*map(documented, ours), *(documented(each) & members(base) for base, each in shared))
        missing += [f"{cls.__name__}.{name}" for name in sorted(wanted - shown)]
    assert not missing, f"not in the reference: {missing}"


def test_each_attribute_that_it_shows_exists():
    invented = [
        f"{entry}: .{name}"
        for entry in entries()
        for name in sorted(entry.attributes)
        if not any(name in members(base) for base in entry.owner.__mro__)
    ]
    assert invented == []


def test_signatures_are_those_of_the_code():
    for entry in entries():
        if entry.parameters is None:
            assert not inspect.isroutine(entry.value), f"{entry} is shown without its signature"
        else:
            assert outline(shown_signature(entry).parameters.values()) == outline(real_parameters(entry)), str(entry)
            assert entry.awaited == inspect.iscoroutinefunction(entry.value), str(entry)


def test_the_keys_of_typed_options_are_listed():
    typed = [
        (entry, eval(each.annotation, vars(inspect.getmodule(entry.value))))
        for entry in entries()
        if entry.parameters is not None
        for each in real_parameters(entry)
        if each.kind is each.VAR_KEYWORD and str(each.annotation).startswith("Unpack[")
    ]
    assert typed
    for entry, unpacked in typed:
        assert set(typing.get_args(unpacked)[0].__annotations__) <= set(entry.cells[1]), str(entry)


def test_errors_have_the_bases_shown():
    errors = [entry for entry in entries() if inspect.isclass(entry.value) and issubclass(entry.value, Exception)]
    assert errors
    for entry in errors:
        assert entry.cells[1] == [base.__name__ for base in entry.value.__bases__], str(entry)
