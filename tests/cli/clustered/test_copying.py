"""`backup`, `restore` and `move`, into and out of a cluster."""

import contextlib
import itertools
import shutil
import signal
import sqlite3
import time
import tracemalloc
from datetime import UTC, datetime, timedelta, timezone

import pytest
import trio

from actorhost import DurableObject, UsageError, blocking
from actorhost.core.clock import SystemClock
from actorhost.ops.cluster import site
from actorhost.ops.local.directory import Directory
from actorhost.storage.object_format import OBJECT_FORMAT
from actorhost.store.postgres.inspection import Inspection
from actorhost.store.postgres.transaction import Transaction
from tests.cli.changing.shop import Box, Till, World, running, stock, until, value_in
from tests.cli.clustered.commands import cli, cli_json, has_tables, noise, sql, stored
from tests.formats.keeper import KEPT, VALUES, Alarmed, Keeper

PAIRS = [("directory", "url"), ("url", "directory"), ("url", "url")]


@pytest.mark.slow
@pytest.mark.parametrize(("source", "destination"), PAIRS)
def test_a_backup_carries_names_wakes_runs_and_the_record_of_classes(location, source, destination, monkeypatch):
    class Crate(DurableObject):
        put, get, hang = Box.put, Box.get, Box.hang

    monkeypatch.setattr(site, "GROUP_OBJECTS", 2)
    source, destination, large = location(source), location(destination), noise()
    with running(source, stuck := World(stuck=True)) as host:
        host.call(host.get(Box, "\ud800 ringing").put, 1, ring=True)
        host.call(host.get(Box, "large").put, large)
        host.call(host.get(Till, "a").begin, "ship")
        until(lambda: ("stuck", "sent", "a") in stuck.seen)
        assert cli_json("backup", source, destination)["copied"] == 3
    assert {each["name"] for each in cli_json("ls", destination, "Box")["objects"]} == {"\ud800 ringing", "large"}
    cli("check", destination)
    with pytest.raises(UsageError, match="the same methods"):
        blocking.open_host(destination, [Crate, Till])
    (world := World()).broken = False
    with running(destination, world) as host:
        until(lambda: len(world.seen) == 2)
        assert host.call(host.get(Box, "large").get) == large
    assert set(world.seen) == {("alarm", "\ud800 ringing"), ("sent", "a")}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["0.1.0", "0.1.0-killed"])
def test_a_directory_from_an_earlier_version_moves_into_a_cluster(url, tmp_path, name, monkeypatch):
    ahead = datetime(2030, 1, 2, tzinfo=UTC).timestamp() - time.time()  # A day after it was written.
    monkeypatch.setattr(SystemClock, "now", lambda self: int((time.time() + ahead) * 1e6))
    assert cli_json("backup", shutil.copytree(KEPT / name, tmp_path / "old"), url)["copied"] == 2
    cli("check", url)
    with blocking.open_host(url, [Alarmed, Keeper], env=(happened := [])) as host:
        until(lambda: {"alarm at 01:00", "once"} <= set(happened))
        host.call((keeper := host.get(Keeper, "k")).go)
        unsettled = "runs", url, "--state", "pending,running,waiting"
        until(lambda: [run["why"] for run in cli_json(*unsettled)["runs"]] in ([], ["sleeps in 'nap'"]))
        assert len(cli_json("runs", url, "--state", "completed")["runs"]) >= 4
        assert host.call(keeper.contents)[:3] == (VALUES, {"n": 7}, ["before", "after"])
    assert not [each for each in happened if each.startswith("first step")]


@pytest.mark.slow
def test_a_large_object_is_never_whole_in_memory(location):
    with running(source := location("directory")) as host:
        for _ in range(24):
            host.call(host.get(Till, "a").hoard, 1 << 20)
    tracemalloc.start()
    try:
        cli("backup", source, url := location("url"))
        cli("backup", url, copy := location("directory"))
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()
    assert cli_json("sql", copy, "Till", "a", "SELECT sum(length(data)) FROM hoard")["rows"] == [[24 << 20]]


def test_a_cluster_with_a_node_or_objects_is_refused(url, tmp_path):
    stock(tmp_path, a="saved")
    with running(url) as host:
        assert "a node is running" in cli("backup", tmp_path, url, code=1)
        host.call(host.get(Box, "b").put, 1)
    assert "has objects already" in cli("backup", tmp_path, url, code=1)
    assert "has objects already" in cli("backup", url, url, code=1)
    assert [each["name"] for each in cli_json("ls", url, "Box")["objects"]] == ["b"]


def at_the_third_read(monkeypatch, mishap):
    read, count = Directory.read, itertools.count(1)
    monkeypatch.setattr(site, "GROUP_OBJECTS", 1)
    monkeypatch.setattr(Directory, "read", lambda *arguments: (next(count) == 3 and mishap(), read(*arguments))[1])


@pytest.mark.parametrize("mishap", ["SIGTERM", "a lost connection"])
def test_an_interrupted_backup_leaves_no_cluster(url, postgres, tmp_path, monkeypatch, mishap):
    stock(tmp_path, a=1, b=2, c=3)
    cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE state = 'idle in transaction'"
    at_the_third_read(
        monkeypatch, lambda: signal.raise_signal(signal.SIGTERM) if mishap == "SIGTERM" else postgres.sql(cut)
    )
    assert "Copied" not in cli("backup", tmp_path, url, code=1)
    assert not has_tables(postgres, url)
    assert cli_json("backup", tmp_path, url)["copied"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("when", ["midway", "at the last moment"])
def test_a_node_that_starts_during_a_backup_stops_it(url, tmp_path, monkeypatch, when):
    stock(tmp_path, a=1, b=2, c=3)
    stock(url)
    if when != "midway":
        monkeypatch.setattr(Transaction, "_check_alone", lambda self: trio.lowlevel.checkpoint())
    with contextlib.ExitStack() as stack:
        at_the_third_read(monkeypatch, lambda: stack.enter_context(running(url)))
        assert "a node has started meanwhile" in cli("backup", tmp_path, url, code=1)
    assert cli_json("ls", url)["namespaces"] == []


@pytest.mark.slow
@pytest.mark.parametrize("has_node", [False, True], ids=["stopped", "running"])
def test_restore_into_a_cluster_replaces_only_when_told_and_wakes_the_object(url, tmp_path, has_node):
    with running(tmp_path, World(stuck=True)) as host:
        host.call(host.get(Box, "a").put, large := noise(), ring=True)
        host.call(host.get(Box, "b").put, "saved")
    stock(url, a="newer")
    with contextlib.ExitStack() as stack:
        host = has_node and stack.enter_context(running(url, world := World()))
        assert "--replace" in cli("restore", tmp_path, "Box", "a", url, code=1)
        assert stored(url, "a") == '"newer"'
        cli("restore", tmp_path, "Box", "a", url, "--replace")
        assert cli("restore", tmp_path, "Box", "b", url).startswith("Restored Box('b') to postgresql://127.0.0.1:")
        host = host or stack.enter_context(running(url, world := World()))
        until(lambda: world.seen == [("alarm", "a")])
        assert [host.call(host.get(Box, name).get) for name in "ab"] == [large, "saved"]
    assert {each["name"] for each in cli_json("ls", url, "Box")["objects"]} == {"a", "b"}


@pytest.mark.slow
@pytest.mark.parametrize(("source", "destination"), PAIRS)
def test_move_needs_its_source_stopped_and_leaves_the_object_in_one_place(location, source, destination):
    source, destination = location(source), location(destination)
    with running(source) as host:
        host.call(host.get(Box, "a").put, 1)
        assert "Stop it" in cli("move", source, "Box", "a", destination, code=1)
    assert "another" in cli("move", source, "Box", "a", source, "--replace", code=1)
    cli("move", source, "Box", "a", destination)
    assert (cli_json("ls", source)["namespaces"], stored(destination, "a")) == ([], "1")


def test_a_move_to_the_same_cluster_under_another_name_keeps_the_object(url):
    stock(url, a=1)
    cli("move", url, "Box", "a", f"{url}&hostaddr=127.0.0.1", "--replace", code=1)
    assert stored(url, "a") == "1"


def move_but_keep_the_original(monkeypatch, source, url):
    move_in = site.ClusterSite.move_in
    with monkeypatch.context() as patch:
        patch.setattr(site.ClusterSite, "move_in", lambda *given, **named: move_in(*given[:3], lambda: None, **named))
        cli("move", source, "Box", "a", url)


def test_a_killed_move_is_finished_by_running_it_again_and_keeps_later_writes(url, tmp_path, monkeypatch):
    source = stock(tmp_path, a="moved")
    with running(url) as host:
        move_but_keep_the_original(monkeypatch, source, url)
        host.call(host.get(Box, "a").put, "later")
        cli("move", source, "Box", "a", url, "--replace")
    assert (cli_json("ls", source)["namespaces"], stored(url, "a")) == ([], '"later"')


def test_a_killed_move_removes_no_original_that_has_changed_or_lost_its_copy(url, tmp_path, monkeypatch):
    move_but_keep_the_original(monkeypatch, stock(tmp_path, a=1), url)
    assert "--replace" in cli("move", stock(tmp_path, a=2), "Box", "a", url, code=1)
    cli("delete", url, "Box", "a", "--yes")
    move_but_keep_the_original(monkeypatch, tmp_path, url)
    cli("delete", url, "Box", "a", "--yes")
    cli("move", tmp_path, "Box", "a", url)
    assert stored(url, "a") == "2"


class Sender(DurableObject):
    async def begin(self):
        self.ctx.storage.kv.put("value", 1)
        self.ctx.send(self.ctx.get(Sender, "b").begin, after="1 hour")


def test_what_a_deletion_leaves_for_its_messages_replaces_no_object(url, tmp_path):
    with blocking.open_host(tmp_path, [Sender]) as host:
        host.call(host.get(Sender, "a").begin)
    cli("move", tmp_path, "Sender", "a", url)
    for command in ("move", "restore"):
        assert "only its messages" in cli(command, tmp_path, "Sender", "a", url, "--replace", code=1)
    assert cli_json("show", url, "Sender", "a")["keys"]
    with blocking.open_host(url, [Sender]) as host:
        host.delete(host.get(Sender, "a"))
    assert "an earlier time" in cli("restore", url, "Sender", "a", "--at", "now", code=1)


def test_a_copy_that_the_node_cannot_read_does_not_stop_the_object(url, tmp_path, monkeypatch):
    def from_a_later_version(source, id, file):
        listing = copy_object(source, id, file)
        with contextlib.closing(sqlite3.connect(file)) as connection:
            connection.execute(f"PRAGMA user_version={len(OBJECT_FORMAT.migrations) + 1}")
        return listing

    copy_object = site.copy_object
    monkeypatch.setattr(site, "copy_object", from_a_later_version)
    stock(tmp_path, a="saved")
    with running(url) as host:
        host.call((box := host.get(Box, "a")).put, "live")
        assert "newer version" in cli("restore", tmp_path, "Box", "a", url, "--replace", code=1)
        assert host.is_resident(box)


def test_an_import_gives_the_reason_for_a_refusal_and_analyzes_what_it_has_copied(url, postgres, tmp_path, monkeypatch):
    stock(tmp_path, a=noise(), b=2)
    stock(url)
    for table in ("pieces", "log"):
        sql(postgres, url, f"ALTER TABLE SCHEMA.{table} ADD CONSTRAINT no_room CHECK (false)")
        assert "no_room" in cli("backup", tmp_path, url, code=1)
        sql(postgres, url, f"ALTER TABLE SCHEMA.{table} DROP CONSTRAINT no_room")
    monkeypatch.setattr(site, "ANALYZED_OBJECTS", 2)
    cli("backup", tmp_path, url)
    assert sql(postgres, url, "SELECT reltuples FROM pg_class WHERE oid = 'SCHEMA.objects'::regclass") == [(2,)]


def test_urls_that_name_no_database_are_told_apart_by_their_users():
    ann, bob, anns = (Inspection(f"postgresql://{each}").identity for each in ("ann@db", "bob@db", "bob@db/ann"))
    assert bob != ann == anns


def now():
    return datetime.now(UTC).isoformat()


@pytest.mark.slow
@pytest.mark.parametrize("has_node", [False, True], ids=["stopped", "running"])
def test_an_object_goes_back_to_any_moment_even_from_before_its_deletion(url, postgres, tmp_path, has_node):
    with running(url) as host:
        box, times = host.get(Box, "a"), {"before": now()}
        for value in (1, 2, "deleted", 3):
            host.delete(box) if value == "deleted" else host.call(box.put, value)
            times[value] = now()
        if not has_node:
            host.close()
        sql(postgres, url, "SELECT SCHEMA.trim_some()")
        for value in (1, 3, 2):
            cli("restore", url, "Box", "a", "--at", times[value])
            assert stored(url, "a") == str(value)
        cli("delete", url, "Box", "a", "--yes")
        last = cli("restore", url, "Box", "a", "--at", "now", code=1).split()[-1].removesuffix(".")
        cli("restore", url, "Box", "a", "--at", last)
        assert stored(url, "a") == "2"
        cli("restore", url, "Box", "a", url, "--at", times[3])
        for absent in ("before", "deleted"):
            refusal = cli("restore", url, "Box", "a", "--at", times[absent], code=1)
            assert "Box('a') did not exist at" in refusal
        cli("restore", url, "Box", "a", tmp_path / "aside", "--at", refusal.split()[-1].removesuffix("."))
    assert value_in(url, "a") == value_in(tmp_path / "aside", "a") == 3


def test_a_deleted_object_goes_for_good_after_the_retention(url, postgres):
    with running(url, retention=0) as host:
        host.call(host.get(Box, "a").put, 1)
        host.delete(host.get(Box, "a"))
    sql(postgres, url, "SELECT SCHEMA.trim_some()")
    assert sql(postgres, url, "SELECT count(*) FROM SCHEMA.log") == [(0,)]


@pytest.fixture
def local_zone(monkeypatch):
    def choose(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield choose
    monkeypatch.undo()
    time.tzset()


@pytest.mark.slow
def test_times_are_taken_as_people_type_them(url, postgres, tmp_path, local_zone):
    stock(url, a="then")
    sql(postgres, url, "UPDATE SCHEMA.log SET at = at - interval '11 minutes'")
    stock(url, a="now")
    then = datetime.now(UTC) - timedelta(minutes=10)
    naive, eastern = f"{then:%Y-%m-%d %H:%M:%S}", then.astimezone(timezone(timedelta(hours=2)))
    local_zone("UTC")
    for at in ["10 minutes ago", "10m AGO", naive, f"{naive}Z", f"{naive} utc", f"{eastern:%Y-%m-%dT%H:%M %z}"]:
        cli("restore", url, "Box", "a", tmp_path / "aside", "--at", at, "--replace")
        assert stored(tmp_path / "aside", "a") == '"then"'
    local_zone("EET-2")
    for at, message in [
        (naive, f"Write {then:%Y-%m-%dT%H:%M:%S}+02:00 for local time"),
        ("12 minutes ago", "did not exist"),
        ("25 hours ago", "before the retention of 1 day"),
        ("2999-01-01T00:00Z", "in the future"),
        ("2020-01-01", "no time of day"),
        ("10 minutes", "10 minutes ago"),
        ("1 month ago", "month"),
        ("", "not a time"),
    ]:
        assert message in cli("restore", url, "Box", "a", "--at", at, code=1)
    assert "keeps no past states" in cli("restore", tmp_path / "aside", "Box", "a", "--at", "1m ago", code=1)
    assert "--at" in cli("restore", url, "Box", "a", code=2)
    assert stored(url, "a") == '"now"'
