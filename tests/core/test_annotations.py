from __future__ import annotations

import functools
import gc
import weakref
from collections.abc import Awaitable, Coroutine
from typing import TYPE_CHECKING, Any, Self

import pytest
import trio

from actorhost.core.annotations import input_type, result_type
from tests.core.shapes import Deposit, Order

if TYPE_CHECKING:
    from decimal import Context


async def charge(order: Order, context: Context) -> Deposit: ...
def second(bank: str, order: Order) -> Awaitable[Deposit]: ...
def later(order: Order) -> Coroutine[Any, Any, Deposit]: ...
def unresolved(context: Context) -> Context: ...
def prose(order: "the order") -> "a receipt": ...  # noqa: F722


@functools.wraps(charge)
def decorated(*args): ...


class Bank:
    def charge(self, order: Order) -> Deposit: ...
    def second(self, bank: str, order: Order) -> Deposit: ...
    def __call__(self, order: Order) -> Deposit: ...
    def copy(self) -> Self: ...
    @classmethod
    def shared(cls, order: Order) -> Deposit: ...
    @classmethod
    def open(cls) -> Self: ...


@pytest.mark.parametrize(
    "function",
    [
        *(charge, later, decorated, Bank(), Bank().charge, Bank.shared),
        *(functools.partial(target, "bank") for target in (second, Bank().second)),
        functools.partial(charge, context=None),
    ],
)
def test_types_are_found_in_any_kind_of_callable(function):
    assert (input_type(function), result_type(function)) == (Order, Deposit)


@pytest.mark.parametrize("function", [lambda order: None, lambda: None, unresolved, prose, len, max])
def test_an_annotation_that_is_missing_or_means_nothing_is_any(function):
    assert (input_type(function), result_type(function)) == (Any, Any)


def test_the_result_of_a_thread_is_that_of_its_function():
    assert result_type(trio.to_thread.run_sync, [Bank().charge, Order("o")]) is Deposit
    assert result_type(functools.partial(trio.to_thread.run_sync, Bank().charge)) is Deposit


@pytest.mark.parametrize("function", [Bank, Bank.open, Bank().copy])
def test_a_constructor_gives_its_class(function):
    assert result_type(function) is Bank


@pytest.mark.parametrize(
    "bind", [lambda bank: bank.charge, lambda bank: lambda order: bank, lambda bank: lambda order, bank=bank: None]
)
def test_looking_up_a_type_keeps_no_object_alive(bind):
    bank = Bank()
    input_type(bind(bank))
    reference = weakref.ref(bank)
    del bank
    gc.collect(0)
    assert reference() is None
