"""Finds the type that a stored value is to be rebuilt as, in the signature of the function that takes or gives it."""

import functools
import inspect
import sys
import types
import typing
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import Any

import typing_extensions

_RUNNERS = {("trio.to_thread", "run_sync"), ("asyncio.threads", "to_thread")}
"""They give what their first argument does, and have no annotation that says so at run time."""


def signature(function: Callable[..., object], *, follow_wrapped: bool = True) -> inspect.Signature:
    """From Python 3.14, `inspect.signature` raises over an annotation that only a type checker can see."""
    options: dict[str, Any] = {"annotation_format": _LENIENT} if sys.version_info >= (3, 14) else {}
    return inspect.signature(function, follow_wrapped=follow_wrapped, **options)


_LENIENT = typing_extensions.Format.FORWARDREF


def raw_annotations(owner: object) -> dict[str, Any]:
    """Those of a function or of one class, unevaluated where they cannot be evaluated."""
    return typing_extensions.get_annotations(owner, format=_LENIENT)


def evaluate(annotation: object, module: dict[str, Any], scope: Mapping[str, Any]) -> Any:
    """One annotation, evaluated alone: the others may name types that exist only for a type checker."""
    try:
        one = types.SimpleNamespace(__annotations__={"it": annotation})
        return typing.get_type_hints(one, module, dict(scope), include_extras=True)["it"]
    except Exception:  # An annotation can be any text at all.
        return Any


def input_type(function: Callable[..., object], skipped: int = 0) -> Any:
    """The annotation of the first parameter that is left for the caller to fill."""
    if inspect.ismethod(function):
        return input_type(function.__func__, skipped + 1)
    if isinstance(function, functools.partial):
        bound = function.args
        if bound and callable(bound[0]) and _runs_first_argument(function.func, _resolve(function.func, "return")):
            return input_type(bound[0], skipped + len(bound) - 1)
        return input_type(function.func, skipped + len(function.args))
    if hasattr(function, "__wrapped__"):
        return input_type(function.__wrapped__, skipped)
    # Methods are asked about on every wake. A local function may hold an object, and must not be kept alive by a cache.
    shared = inspect.isfunction(function) and "<locals>" not in function.__code__.co_qualname
    return (_cached_parameter if shared else _find_parameter)(function, skipped)


def parameter_type(function: Callable[..., object], name: str) -> Any:
    """The annotation of the parameter `name`, or `Any` if it has none that can be evaluated."""
    return _resolve(function, name)


def result_type(function: Callable[..., object], args: Sequence[object] = ()) -> Any:
    """The annotation of what `function(*args)` gives, once awaited."""
    if isinstance(function, functools.partial):
        return result_type(function.func, (*function.args, *args))
    if isinstance(function, type):
        return function
    if not inspect.ismethod(function) and hasattr(function, "__wrapped__") and not _is_runner(function):
        # A decorator that declares a result of its own has lost it to `wraps`, so the inner one is all there is.
        return result_type(function.__wrapped__, args)
    hint = _resolve(function, "return")
    if typing.get_origin(hint) in (Awaitable, Coroutine):
        hint = (Any, *typing.get_args(hint))[-1]
    if args and callable(args[0]) and _runs_first_argument(function, hint):
        return result_type(args[0], args[1:])
    if hint is typing.Self and inspect.ismethod(function):
        return function.__self__ if isinstance(function.__self__, type) else type(function.__self__)
    return hint


def _runs_first_argument(function: object, result: object) -> bool:
    """A function such as `run_in_asyncio(fn, *args) -> T` takes and gives what `fn` does."""
    return isinstance(result, typing.TypeVar) or _is_runner(function)


def _is_runner(function: object) -> bool:
    """By its name, so that reading a stored value imports no event loop."""
    return (getattr(function, "__module__", None), getattr(function, "__name__", None)) in _RUNNERS


def _find_parameter(function: Callable[..., object], position: int) -> Any:
    try:
        return _resolve(function, list(signature(function).parameters)[position])
    except (ValueError, IndexError):
        return Any


_cached_parameter = functools.lru_cache(maxsize=1024)(_find_parameter)


def _resolve(function: Callable[..., object], name: str) -> Any:
    target = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    try:
        annotation = raw_annotations(target)[name]
    except Exception:
        return Any
    scope = {parameter.__name__: parameter for parameter in getattr(target, "__type_params__", ())}
    return evaluate(annotation, getattr(target, "__globals__", {}), scope)
