"""Finds the steps that code names, by reading its source."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import textwrap
from types import CodeType

_KINDS = {"do", "transaction", "sleep", "sleep_until", "wait_for_event", "call", "run", "compensate"}


def steps_named_in(cls: type) -> list[str]:
    """An override hides the method of its base, unless it names that, as in `super().work(...)`."""
    steps: list[str] = []
    hidden: set[str] = set()
    for base in cls.__mro__:
        for name, member in vars(base).items():
            if name not in hidden and inspect.isfunction(member) and inspect.isfunction(fn := inspect.unwrap(member)):
                steps += steps_named_by(fn.__code__)
                if name not in fn.__code__.co_names:
                    hidden.add(name)
    return steps


@functools.lru_cache(maxsize=1024)
def steps_named_by(code: CodeType) -> list[str]:
    """Those of the form `step.do("name", ...)`. A name that is computed cannot be known."""
    with contextlib.suppress(OSError, SyntaxError):
        if "step" in (*code.co_varnames, *code.co_freevars, *code.co_cellvars):
            nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code))))
            return [name for node in nodes if (name := _step_name(node)) is not None]
    return []


def _step_name(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Attribute(ast.Name("step"), kind), [ast.Constant(str(name)), *_]) if kind in _KINDS:
            return name
        case ast.Call(_, [ast.Attribute(ast.Name("step"), kind), ast.Constant(str(name)), *_]) if kind in _KINDS:
            return name  # As in `nursery.start_soon(step.do, "name", ...)`.
    return None
