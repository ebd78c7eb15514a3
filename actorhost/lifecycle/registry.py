"""Named functions. Only a name is stored, so the map is given again each time the object wakes."""

import functools
import inspect
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from actorhost.core.annotations import signature
from actorhost.core.checks import check_name, suggest
from actorhost.core.errors import InvalidInputError

F = TypeVar("F", bound=Callable[..., object])


class Registry:
    def __init__(self, functions: Mapping[str, Callable[..., Any]], what: str, parameters: Sequence[str]) -> None:
        if not isinstance(functions, Mapping):
            raise InvalidInputError(
                f'{what}s are given as a dict, {{"name": self.method}}, not {reprlib.repr(functions)}'
            )
        for name, function in functions.items():
            check_name(name, f"the name of a {what}")
            check_function(function, f"the {what} {name!r}", parameters)
        self.functions = dict(functions)
        self._what = what

    def name_of(self, reference: str | Callable[..., Any]) -> str:
        """The registered name that a user means, by giving either it or its function."""
        if isinstance(reference, str):
            names = [reference] if reference in self.functions else []
        else:
            names = [name for name, function in self.functions.items() if function == reference]
        if len(names) > 1:
            raise InvalidInputError(f"that function is registered as each of {names}. Pass the name that you mean.")
        if not names:
            given = reference if isinstance(reference, str) else getattr(reference, "__name__", repr(reference))
            raise InvalidInputError(
                f"{given[:300]!r} is not a registered {self._what}. {suggest(given, self.functions)}"
            )
        return names[0]


def check_function(function: F, what: str, parameters: Sequence[str]) -> F:
    """Refuse now a function that could not be called later, when nobody is there to see the error."""
    if not callable(function):
        raise InvalidInputError(f"{what} must be a function, not {reprlib.repr(function)}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidInputError(f"{what} has a `yield` in it, so calling it would run none of its code")
    if inspect.ismethod(function):
        fits = _method_takes(function.__func__, len(parameters) + 1)
    else:
        fits = _takes(function, len(parameters))
    if not fits:
        raise InvalidInputError(f"{what} must take the arguments ({', '.join(parameters)})")
    return function


def _takes(function: Callable[..., object], count: int) -> bool:
    try:
        signature(function, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    except ValueError:
        pass  # Some built-in functions have no signature to go by.
    return True


_method_takes = functools.lru_cache(maxsize=1024)(_takes)
