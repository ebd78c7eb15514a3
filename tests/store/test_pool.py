"""The line for a connection moves even when every place is held by an object that never stops writing."""

import pytest
import trio

from actorhost.store.files.pool import STALL_SECONDS, Place, Pool


class Writing:
    def can_disconnect(self):
        return False


@pytest.fixture
async def full(monkeypatch, nursery):
    """A pool with no room and twenty in its line, and the times at which those are let in."""
    monkeypatch.setattr("actorhost.store.files.pool.open_files_allowed", lambda: 4)
    pool, let_in = Pool(), []
    nursery.start_soon(pool.run)
    while pool.try_take(Place(Writing())):
        pass
    for _ in range(20):
        pool.wait_in_line(Place(Writing()), lambda: let_in.append(trio.current_time()))
    return pool, let_in


async def test_one_is_let_in_for_each_that_passes_the_line(sim, full):
    pool, let_in = full
    for _ in range(15):
        pool.take_regardless(Place(Writing()))
    await trio.sleep(STALL_SECONDS / 2)
    assert let_in == [0] * 15


async def test_a_line_that_has_stalled_moves_by_itself(sim, full):
    _, let_in = full
    await trio.sleep(21 * STALL_SECONDS)
    assert let_in == pytest.approx([STALL_SECONDS * number for number in range(1, 21)])
