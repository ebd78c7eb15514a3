"""Runs leave nothing for each other, and a scenario that does is told so."""

import contextlib
import functools
import gc
import itertools
import logging
import os
import random
import secrets
import signal
import tempfile
import threading
import time
import uuid
from datetime import UTC, datetime

import pytest
import trio

from actorhost.testing import ChaosFailure, NondeterminismError, explore, simulate
from tests.testing.scenarios import Box, faults_in, put_once


def test_each_run_starts_from_the_same_state():
    starts = []

    async def scenario(sim):
        order = []

        async def note(number):
            order.append(number)

        async with trio.open_nursery() as nursery:
            for number in range(8):
                nursery.start_soon(note, number)
        starts.append((random.random(), sim.random.random(), sim.now(), *order, *sim.directory.iterdir()))
        await put_once(sim)
        await sim.advance("1 day")

    assert explore(scenario).runs == len(starts)
    assert len(set(starts)) == 1


class RandomOfThisThread(threading.local):
    """Another test's host may still run in a thread, and trio has one generator for all its event loops."""

    def __init__(self):
        self._own = random.Random()

    def __getattr__(self, name):
        return getattr(self._own, name)


@pytest.mark.parametrize("ending", [None, AssertionError, KeyboardInterrupt])
def test_a_search_leaves_the_process_as_it_found_it(ending, monkeypatch):
    monkeypatch.setattr(trio._core._run, "_r", RandomOfThisThread())
    directories = []

    async def scenario(sim):
        directories.append(sim.directory)
        async with sim.open_host([Box]) as host:
            await sim.retry(host.get(Box, "b").put)
            if ending and "CRASH" in str(faults_in(sim)):
                raise ending

    def state():
        scheduler = trio._core._run
        return (
            random.getstate(),
            scheduler._r.getstate(),
            scheduler._ALLOW_DETERMINISTIC_SCHEDULING,
            list(logging.getLogger("actorhost").handlers),
            (os.urandom, time.monotonic, vars(random.SystemRandom).copy(), time.localtime().tm_year),
            len(os.listdir("/dev/fd")),
        )

    gc.collect()
    gc.disable()  # Descriptors are to be closed, not collected.
    try:
        before = state()
        with pytest.raises(ending) if ending else contextlib.nullcontext():
            explore(scenario)
        assert state() == before
    finally:
        gc.enable()
    assert not any(directory.exists() for directory in directories)


def test_a_chosen_temporary_directory_is_used(monkeypatch, tmp_path):
    async def scenario(sim):
        return sim.directory.parent

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert simulate(scenario).result == tmp_path.resolve()


def nondeterminism(scenario):
    with pytest.raises(NondeterminismError, match="not deterministic") as caught:
        explore(scenario)
    assert isinstance(caught.value, ChaosFailure)
    return str(caught.value)


@pytest.mark.parametrize("source", ["a global counter", "a counter that tells only late"])
def test_two_runs_that_part_are_shown_where_they_do(source):
    counter, names = itertools.count(), []
    draw = {
        "a global counter": lambda: str(next(counter)),
        "a counter that tells only late": lambda: str(next(counter) // 2),
    }[source]

    async def scenario(sim):
        names.append(draw())
        async with sim.open_host([Box]) as host:
            for name in (names[-1], "last"):
                await sim.retry(host.get(Box, name).put)

    one, other = nondeterminism(scenario).split("one run went on with:")[1].split("and the other with:")
    assert f"Box({names[0]!r})" in one
    assert f"Box({names[-1]!r})" in other


@pytest.mark.parametrize(
    ("room", "message"), [(1, "It passed once, and then failed"), (4, "passed with no fault, and now fails with none")]
)
def test_a_fake_that_runs_share_is_not_blamed_on_a_fault(room, message):
    shared = []

    async def scenario(sim):
        await put_once(sim)
        shared.append("email")
        assert len(shared) <= room

    told = nondeterminism(scenario)
    assert message in told
    assert "assert len(shared) <= room" in told


def test_a_failure_that_would_not_replay_is_not_blamed_on_a_fault():
    runs = itertools.count()

    async def scenario(sim):
        await put_once(sim)
        assert next(runs) != 4

    assert "passed when it was repeated" in nondeterminism(scenario)


def test_the_standard_library_follows_the_seed_and_the_virtual_clock():
    async def scenario(sim):
        began = time.monotonic(), time.perf_counter()
        await sim.advance("2 days")
        assert datetime.now(UTC) == datetime.fromtimestamp(time.time(), UTC) == sim.now()
        assert (time.monotonic() - began[0], time.perf_counter() - began[1]) == (2 * 86400,) * 2
        sim.set_clock(datetime(2031, 5, 6, tzinfo=UTC))
        assert datetime.now(UTC) == sim.now()
        return uuid.uuid4(), secrets.token_hex(), secrets.randbelow(10**9), await trio.to_thread.run_sync(uuid.uuid4)

    first, again, other = (simulate(scenario, seed=seed).result for seed in (1, 1, 2))
    assert first == again
    assert not set(first) & set(other)


def test_a_search_leaves_the_collector_as_it_was():
    before = gc.get_threshold()
    explore(put_once, kills=0)
    assert gc.get_threshold() == before


def test_a_signal_that_is_handled_does_not_change_the_order_of_tasks():
    async def order(is_signalled, sim):
        async def note(number):
            for _ in range(5):
                await trio.lowlevel.checkpoint()
                if is_signalled:
                    signal.raise_signal(signal.SIGUSR1)
                seen.append(number)

        seen = []
        async with trio.open_nursery() as nursery:
            for number in range(5):
                nursery.start_soon(note, number)
        orders.append(seen)

    orders, before = [], signal.signal(signal.SIGUSR1, lambda *_: None)
    try:
        for is_signalled in (False, True):
            simulate(functools.partial(order, is_signalled))
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert orders[0] == orders[1]


@pytest.mark.parametrize("where", ["in an object", "in the host", "in an endless loop"])
def test_what_a_signal_raises_ends_the_search_as_itself(where):
    class Ringer(Box):
        async def ring(self):
            if where != "in the host":
                signal.raise_signal(signal.SIGUSR1)
            while where == "in an endless loop":
                pass
            await self.put()

    async def scenario(sim):
        def on_event(event):
            if where == "in the host":
                signal.raise_signal(signal.SIGUSR1)

        async with sim.open_host([Ringer], on_event=on_event) as host:
            await sim.retry(host.get(Ringer, "r").ring)

    before = signal.signal(signal.SIGUSR1, handler := lambda *_: pytest.fail("time is up"))
    try:
        with pytest.raises(pytest.fail.Exception, match="time is up"):
            explore(scenario)
    finally:
        assert signal.signal(signal.SIGUSR1, before) is handler
    assert explore(put_once, faults="kill").complete
