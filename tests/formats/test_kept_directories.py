import shutil
from decimal import Decimal

import pytest

from tests.formats.keeper import KEPT, VALUES, Alarmed, Keeper, Line


@pytest.mark.parametrize("name", sorted(path.name for path in KEPT.iterdir()))
async def test_a_directory_from_an_earlier_version_opens_whole_and_its_work_finishes(sim, name):
    shutil.copytree(KEPT / name, sim.directory, dirs_exist_ok=True)
    happened = []
    async with sim.open_host([Alarmed, Keeper], env=happened) as host:
        await sim.advance(1)
        assert {run.run_id async for run in host.find_runs()} == {"done", "sleep", "event", "retry", "cut"}
        await sim.advance("1 day")
        assert happened == ["alarm at 01:00", "once", "cron", "interval"]
        await host.get(Keeper, "k").go()
        await sim.settle()
        assert [run.state async for run in host.find_runs()] == ["completed"] * 5
        values, row, chunks, results = await host.get(Keeper, "k").contents()
    assert (values, row, chunks) == (VALUES, {"n": 7}, ["before", "after"])
    skus = {"done": "done", "sleep": "early", "event": "late", "retry": "retry", "cut": "cut"}
    assert results == {run: Line(sku, Decimal(1)) for run, sku in skus.items()}
