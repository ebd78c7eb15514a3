"""Data that an earlier version wrote opens whole, and its work finishes."""

import contextlib
import shutil
import sqlite3
from collections import Counter
from decimal import Decimal

import pytest

from actorhost.testing import simulate
from tests.cli.clustered.commands import sql
from tests.cli.looking.shop import data, file_of
from tests.cluster.simulated import instant_postgres
from tests.formats.composer import BULK, CLASSES, LABELS, Composer, Leaver, Ledger, Outside
from tests.formats.dumps import DUMPS, load
from tests.formats.keeper import KEPT, VALUES, Keeper, Line

DIRECTORIES = sorted(path.name for path in KEPT.iterdir())
KEEPERS_RUNS = {"done": "done", "sleep": "early", "event": "late", "retry": "retry", "cut": "cut"}
"""With the `sku` of each result."""
COMPOSERS_RUNS = {
    "caller": [Line("answered call", Decimal(2)), Line("awaited call", Decimal(2))],
    "parent": {hours: Line(f"child {hours} ends", Decimal(2)) for hours in range(3)},
    "hurried": 60,
    "undone": "out of tea",
    "rounds": 3,
    "patched": True,
    "unpatched": False,
    **{f"queued {number}": Line(f"queued {number} ends", Decimal(2)) for number in range(1, 5)},
}
MAIN_LEDGER = [
    ["first of the deleted", "second of the deleted"],
    ["answered call", "awaited call"],
    ["done", "third undone", "second undone", "first undone"],
    ["round 1", "round 2", "round 3"],
    [f"queued {number} {what}" for number in range(1, 5) for what in ("begins", "ends")],
    *([f"child {hours} begins", f"child {hours} ends"] for hours in range(3)),
]
"""Each list is in its order, among the others."""


@contextlib.asynccontextmanager
async def a_day_later(sim, open):
    """A host that has had no call, with what has happened outside it, and its events."""
    await sim.advance("1 minute")
    async with open(CLASSES, env=(outside := Outside()), on_event=(events := []).append) as host:
        await sim.advance(10)
        assert {run.run_id async for run in host.find_runs(definition="job@v1")} == set(KEEPERS_RUNS)
        await sim.advance("1 day")
        yield host, outside, events


async def check_keepers_work(sim, host, outside):
    assert outside == ["alarm at 01:00", "once", "cron", "interval"]
    assert [run.run_id async for run in host.find_runs(state="waiting")] == ["event"]
    await host.get(Keeper, "k").go()
    await sim.advance(10)
    assert [run.state async for run in host.find_runs(definition="job@v1")] == ["completed"] * 5
    values, row, chunks, results = await host.get(Keeper, "k").contents()
    assert (values, row, chunks) == (VALUES, {"n": 7}, ["before", "after"])
    assert results == {run: Line(sku, Decimal(1)) for run, sku in KEEPERS_RUNS.items()}


async def check_composers_work(host):
    runs = [run async for run in host.find_runs() if run.definition != "job@v1"]
    states = {run.run_id: run.state for run in runs if run.id.name == "c"}
    assert states == dict.fromkeys(COMPOSERS_RUNS, "completed") | {"undone": "failed"}
    assert [run.state for run in runs if run.id.name == "other"] == ["completed"] * 3
    assert [run.run_id async for run in host.find_runs(run_id="key of parent")] == ["parent"]
    assert [id.name async for id in host.namespace(Composer).list(LABELS)] == ["c"]
    assert [id async for id in host.namespace(Leaver).list()] == []

    assert await host.get(Ledger, "lane").entries() == ["delivered", "retried", "behind", "delayed"]
    assert await host.get(Ledger, "batch").entries() == ["received", "cut off"]
    entries = await host.get(Ledger, "main").entries()
    assert Counter(entries) == Counter(entry for each in MAIN_LEDGER for entry in each)
    assert [[entry for entry in entries if entry in each] for each in MAIN_LEDGER] == MAIN_LEDGER
    assert await host.get(Composer, "c").contents() == (LABELS, ["kept"], COMPOSERS_RUNS)


async def check_stream_expires(sim, events):
    await sim.advance("1 day")
    assert [f"{each.timestamp:%d %H:%M}" for each in events if each.type == "stream:deleted"] == ["03 00:00"]


@pytest.mark.parametrize("name", DIRECTORIES)
def test_a_directory_opens_whole_and_its_work_finishes(tmp_path, name):
    async def scenario(sim):
        shutil.copytree(KEPT / name, sim.directory, dirs_exist_ok=True)
        async with a_day_later(sim, sim.open_host) as (host, outside, events):
            await check_keepers_work(sim, host, outside)
            if not name.startswith("0.1.0"):
                await check_composers_work(host)
                await check_stream_expires(sim, events)
        shutil.copytree(sim.directory, tmp_path / "after")

    simulate(scenario)
    for directory in (shutil.copytree(KEPT / name, tmp_path / "before"), tmp_path / "after"):
        assert data("check", directory)["problems"] == []


@pytest.mark.parametrize("name", sorted(path.stem for path in DUMPS.iterdir()))
def test_a_cluster_opens_whole_and_its_work_finishes(postgres, url, monkeypatch, name):
    async def scenario(sim):
        async with a_day_later(sim, sim.open_cluster) as (host, outside, events):
            await check_keepers_work(sim, host, outside)
            await check_composers_work(host)
            await check_stream_expires(sim, events)
            large = host.get(Ledger, "large")
            assert (await large.bulk(), await large.entries()) == (BULK, ["after the bulk"])
            assert await host.get(Ledger, "long").entries() == list(map(str, range(13)))

    load(name, url)
    assert data("check", url)["problems"] == []
    with instant_postgres(url) as database:
        monkeypatch.setattr("actorhost.testing.cluster.site.MemoryDatabase", lambda now: database)
        simulate(scenario)
    assert data("check", url)["problems"] == []


@pytest.mark.parametrize("name", ["0.2.0", "0.2.0-killed"])
def test_a_directory_was_left_with_receipts_and_messages_on_their_way(tmp_path, name):
    def column(namespace, name, query):
        with contextlib.closing(sqlite3.connect(file_of(directory, namespace, name))) as connection:
            return [value for (value,) in connection.execute(query)]

    directory = shutil.copytree(KEPT / name, tmp_path / name)
    assert any(directory.rglob("*-wal")) == name.endswith("killed")
    assert column("ledger", "batch", "SELECT count(*) FROM _ah_receipts") == [1]
    methods = "SELECT method FROM _ah_outbox WHERE purpose = 'send' ORDER BY method"
    assert column("composer", "c", methods) == ["enter"] * 3 + ["enter_or_fail", "enter_or_hang"]
    assert column("composer", "c", "SELECT 1 FROM _ah_outbox WHERE purpose = 'acknowledgement'")
    assert column("leaver", "gone", methods) == ["enter", "enter_or_fail"]
    assert column("composer", "c", "SELECT run_id FROM _ah_runs WHERE cause IS NOT NULL") == ["undone"]
    assert column("composer", "c", "SELECT state FROM _ah_runs WHERE run_id = 'parent'") == ["waiting"]


def test_the_cluster_was_left_with_pieces_snapshots_and_entries_that_are_checked_out(postgres, url):
    load("0.2.0-killed", url)
    for rows in (
        "SCHEMA.members",
        "SCHEMA.objects WHERE awake",
        "SCHEMA.log JOIN SCHEMA.pieces USING (blob) WHERE number > 0",
        "SCHEMA.log s JOIN SCHEMA.log r USING (key) WHERE s.is_snapshot AND r.seq > s.seq",
    ):
        assert sql(postgres, url, f"SELECT 1 FROM {rows}"), rows
