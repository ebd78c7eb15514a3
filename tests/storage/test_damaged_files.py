import pathlib

import pytest

from actorhost import CorruptFileError, NewerFormatError
from tests.storage.shell import connect, open_shell

PAGE = 4096


def rewrite(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


def run(script):
    def damage(path):
        with connect(path) as connection:
            connection.executescript(f"PRAGMA synchronous=OFF; {script}")

    return damage


DAMAGE = {
    "empty": (rewrite(lambda data: b""), CorruptFileError),
    "one byte": (rewrite(lambda data: b"S"), CorruptFileError),
    "text": (rewrite(lambda data: b"not a database\n" * 999), CorruptFileError),
    "cut in the header": (rewrite(lambda data: data[:50]), CorruptFileError),
    "cut after a page": (rewrite(lambda data: data[:PAGE]), CorruptFileError),
    "bad schema": (
        rewrite(lambda data: data.replace(b"CREATE TABLE _ah_kv", b"CREATE ????? _ah_kv")),
        CorruptFileError,
    ),
    "bad page": (rewrite(lambda data: data[:PAGE] + b"\xff" * PAGE + data[2 * PAGE :]), CorruptFileError),
    "foreign": (run("PRAGMA application_id=0"), CorruptFileError),
    "no version": (run("PRAGMA user_version=0"), CorruptFileError),
    "another object": (run("UPDATE _ah_facts SET value = 'other' WHERE key = 'id'"), CorruptFileError),
    "newer": (run("PRAGMA user_version=999"), NewerFormatError),
}


def wal_of(path):
    return pathlib.Path(f"{path}-wal")


def contents(path):
    return [file.read_bytes() if file.exists() else b"" for file in (path, wal_of(path))]


def unfolded(path, script):
    """The file and its WAL, as a process that died after running `script` would leave them."""
    with connect(path) as connection:
        connection.executescript(f"PRAGMA synchronous=OFF; {script}")
        return contents(path)


async def stored(sim):
    async with open_shell(sim) as shell:
        await shell(lambda storage: storage.kv.put("k", "precious"))
    return shell.path


async def assert_refused_and_untouched(sim, path, error):
    before = contents(path)
    async with open_shell(sim) as shell:
        for _ in range(2):
            with pytest.raises(error) as caught:
                await shell(lambda storage: storage.kv.put("k", "overwritten"))
            assert str(path) in str(caught.value)
        assert await shell.other("healthy")(lambda storage: storage.kv.put("k", 1) or storage.kv.get("k")) == 1
    assert contents(path) == before


@pytest.mark.parametrize("with_wal", [False, True], ids=["alone", "with a WAL"])
@pytest.mark.parametrize("kind", DAMAGE)
async def test_a_bad_file_fails_only_its_object_is_named_and_is_left_as_found(sim, kind, with_wal):
    damage, error = DAMAGE[kind]
    path = await stored(sim)
    if with_wal:
        main, wal = unfolded(path, "UPDATE _ah_kv SET value = '1'")
        path.write_bytes(main)
    damage(path)
    if with_wal:
        wal_of(path).write_bytes(wal)
    await assert_refused_and_untouched(sim, path, error)


async def test_a_file_that_is_newer_only_in_its_wal_is_left_as_found(sim):
    path = await stored(sim)
    main, wal = unfolded(path, "PRAGMA user_version=999")
    path.write_bytes(main)
    wal_of(path).write_bytes(wal)
    await assert_refused_and_untouched(sim, path, NewerFormatError)


async def test_damage_that_only_a_query_finds_is_reported_in_the_same_way(sim):
    path = await stored(sim)
    rewrite(lambda data: data[: 2 * PAGE] + b"\xff" * PAGE)(path)
    await assert_refused_and_untouched(sim, path, CorruptFileError)


async def test_a_damaged_object_can_be_restored_or_deleted_while_the_host_runs(sim):
    path = await stored(sim)
    backup = path.read_bytes()
    async with open_shell(sim) as shell:
        for restore in (True, False):
            path.write_bytes(b"junk" * 999)
            with pytest.raises(CorruptFileError):
                await shell(lambda storage: None)
            if restore:
                path.write_bytes(backup)
            else:
                await shell.host.delete(shell.stub)
            assert await shell(lambda storage: storage.kv.get("k")) == ("precious" if restore else None)
            await shell.host.evict(shell.stub)


async def test_a_copy_in_another_journal_mode_is_taken_up_and_is_durable(sim):
    run("PRAGMA journal_mode=DELETE")(await stored(sim))
    async with open_shell(sim) as shell:
        await shell(lambda storage: storage.kv.put("copy", storage.kv.get("k")))
        sim.power_loss()
        assert await shell(lambda storage: storage.kv.get("copy")) == "precious"
