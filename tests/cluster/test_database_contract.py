"""What a cluster's `Database` has to do. The simulated one is held to the same as PostgreSQL."""

import itertools
import time

import attrs
import pytest

from actorhost.core.ids import named_id
from actorhost.store.entries import WakeEntry
from actorhost.store.log.database import ANY_STATE, CLAIMED, FREE, Group, Member, Outcome, Record, Stored, shard_of
from actorhost.testing.cluster.database import SLOTS, MemoryDatabase

A, B, C = (named_id("thing", name) for name in ("a", "b", "c\0\udc80'\""))
ALL = [("thing", slot) for slot in range(SLOTS)]


def now():
    """Strictly between what came before and what comes after."""
    time.sleep(0.002)
    moment = time.time_ns() // 1000
    time.sleep(0.002)
    return moment


@pytest.fixture(params=["memory", "postgres"])
def database(request):
    if request.param == "memory":
        return MemoryDatabase(lambda: time.time_ns() // 1000)
    return request.getfixturevalue("real_database").emptied()


class Node:
    def __init__(self, database, id):
        self.database, self.id, self.beats = database, id, itertools.count(1)
        self.member = Member(id, f"address {id}", {"thing": "code"}, 10, "machine", 7, {"thing": ["task"]})

    async def commit(self, **parts):
        return await self.database.commit(Group(self.id, next(self.beats), **parts))

    async def write(self, id, key, *seqs):
        records = [Record(key, seq, b"commit %d" % seq) for seq in seqs]
        return await self.commit(created=[(id, key)] * (1 in seqs), records=records)


@pytest.fixture
async def nodes(database):
    for node in (nodes := [Node(database, 1), Node(database, 2)]):
        await database.join(node.member)
    return nodes


async def view(database):
    return (await database.poll(0))[1]


async def load(database, id, have=None, at=None):
    return (await database.load([(id, have)], at))[0]


async def contents(database, id, **options):
    return [record.data for record in (await load(database, id, **options)).records]


async def trim(database):
    await database.prepare(bytes, 0)
    now()
    while await database.trim():
        pass


async def test_members_are_numbered_as_they_join_and_joining_twice_does_no_harm(database, nodes):
    await nodes[0].commit()
    await database.join(nodes[0].member)
    signs, seen = await database.poll(0)
    assert signs == {1: (1, 0), 2: (0, 0)}
    assert seen.members[1].joined < seen.members[2].joined
    assert attrs.evolve(seen.members[1], joined=0) == nodes[0].member
    assert seen.owners == {"thing": [FREE] * SLOTS}


async def test_the_view_comes_only_when_it_has_changed(database, nodes):
    for change in ({"claims": ALL}, {"readied": ALL}, {"released": ALL}, {"draining": True}):
        epoch = (await view(database)).epoch
        await nodes[0].write(A, 10, 1) if "claims" in change else await nodes[0].commit()
        assert (await database.poll(epoch))[1] is None
        await nodes[0].commit(**change)
        assert (await database.poll(epoch))[1] is not None
    assert [member.draining for _, member in sorted((await view(database)).members.items())] == [True, False]


async def test_a_group_applies_once_however_often_it_is_sent(database, nodes):
    group = Group(1, 1, created=[(A, 10)], records=[Record(10, 1, b"once")])
    assert [await database.commit(group) for _ in range(2)] == [Outcome.APPLIED, Outcome.DOUBTFUL]
    assert await database.commit(Group(1, 2)) is Outcome.APPLIED
    assert await database.commit(group) is not Outcome.APPLIED
    assert await contents(database, A) == [b"once"]


async def test_a_group_after_a_gap_finds_the_database_rewound_and_writes_nothing(database, nodes):
    assert await database.commit(Group(1, 2, created=[(A, 10)], records=[Record(10, 1)])) is Outcome.REWOUND
    assert await load(database, A) == Stored()


async def test_an_evicted_node_writes_nothing_and_its_shards_are_free(database, nodes):
    await nodes[0].commit(claims=ALL, readied=ALL)
    await database.evict(1, (1, 0))
    assert await nodes[0].write(A, 10, 1) is Outcome.EVICTED
    assert await load(database, A) == Stored()
    seen = await view(database)
    assert (list(seen.members), seen.owners) == ([2], {"thing": [FREE] * SLOTS})


async def test_a_node_that_has_shown_life_since_it_was_seen_is_not_evicted(database, nodes):
    await nodes[0].commit()
    await database.evict(1, (0, 0))
    assert await nodes[0].commit() is Outcome.APPLIED
    await database.evict(1, None)
    assert await nodes[0].commit() is Outcome.EVICTED


async def test_only_a_free_shard_is_claimed_and_only_its_owner_readies_or_releases_it(database, nodes):
    first, second = nodes
    await first.commit(claims=ALL[:2], readied=ALL[:1])
    await second.commit(claims=ALL[:3], readied=ALL[:3], released=ALL[:2])
    assert (await view(database)).owners["thing"][:4] == [1, CLAIMED, 2, FREE]
    await first.commit(released=ALL[:1])
    await second.commit(claims=ALL[:1])
    assert (await view(database)).owners["thing"][:1] == [CLAIMED]
    assert [(await database.claimed(node))[0] for node in (1, 2)] == [ALL[1:2], ALL[:1]]


async def test_a_claimer_is_given_the_entries_that_are_checked_out_or_held(database, nodes):
    entries = {A: WakeEntry(5), B: WakeEntry(None, awake=True, deaths=2, resume=9), C: WakeEntry(7, held=True)}
    await nodes[0].commit(entries=entries)
    await nodes[1].commit(claims=ALL)
    _, unfinished = await database.claimed(2)
    assert {id.name: entry for id, entry in unfinished} == {B.name: entries[B], C.name: entries[C]}
    await nodes[1].commit(readied=ALL)
    assert await database.claimed(2) == ([], [])


async def test_each_node_gets_the_soonest_wakes_of_its_own_shards(database, nodes):
    ids = [named_id("thing", str(number)) for number in range(40)]
    await nodes[0].commit(claims=ALL[::2], entries={id: WakeEntry(-at or None) for at, id in enumerate(ids)})
    await nodes[1].commit(claims=ALL)
    for node in (1, 2):
        own = [id for id in reversed(ids[1:]) if shard_of(id, SLOTS)[1] % 2 == node - 1]
        assert [id for id, _ in await database.soonest(node, ["thing"], 5)] == own[:5]
        assert [id for id, _ in await database.soonest(node, ["thing"], 50)] == own
        assert await database.soonest(node, ["other"], 5) == []


async def test_an_entry_does_not_make_an_object_exist_and_goes_only_if_that_has_no_log(database, nodes):
    await nodes[0].write(A, 10, 1)
    await nodes[0].commit(entries={A: WakeEntry(1), B: WakeEntry(2)})
    assert await load(database, B) == Stored(WakeEntry(2))
    assert await database.page("thing", "", 10) == [(A, WakeEntry(1))]
    await nodes[0].commit(entries={A: None, B: None})
    assert [(await load(database, id)).entry for id in (A, B)] == [WakeEntry(1), None]


async def test_objects_are_paged_in_order_with_their_names(database, nodes):
    for key, id in enumerate((A, B, C, named_id("other", "a")), 10):
        await nodes[0].write(id, key, 1)
    ordered = sorted((A, B, C), key=lambda id: id.hex)
    pages = [await database.page("thing", after, 2) for after in ("", ordered[1].hex)]
    assert [[id.name for id, _ in page] for page in pages] == [[id.name for id in ordered[:2]], [ordered[2].name]]


async def test_a_load_gives_the_last_snapshot_and_the_commits_after_it(database, nodes):
    await nodes[0].write(A, 10, 1, 2, 3)
    await nodes[1].write(A, 10, 4)
    await nodes[1].commit(records=[Record(10, seq, b"snapshot %d" % seq, is_snapshot=True) for seq in (1, 2)])
    assert await contents(database, A) == [b"snapshot 2", b"commit 3", b"commit 4"]
    assert (await load(database, A)).stamp == (4, 2)
    assert [len(await contents(database, A, have=have)) for have in (ANY_STATE, (4, 2), (4, 1))] == [0, 0, 3]


async def test_a_long_log_comes_in_pages(database, nodes):
    await nodes[0].write(A, 10, *range(1, 2501))
    seqs = [record.seq for record in (await load(database, A)).records]
    assert len(seqs) < 2400
    while page := await database.records(10, seqs[-1], 2400):
        seqs += [record.seq for record in page]
    assert seqs == list(range(1, 2401))


async def test_a_load_at_a_past_time_gives_the_state_of_then(database, nodes):
    before = now()
    await nodes[0].write(A, 10, 1)
    between = now()
    await nodes[0].write(A, 10, 2)
    await nodes[0].commit(records=[Record(10, 2, b"snapshot", is_snapshot=True)])
    assert (await load(database, A, at=before)).stamp is None
    assert [await contents(database, A, at=at) for at in (between, now())] == [[b"commit 1"], [b"snapshot"]]


async def test_an_object_that_is_removed_and_made_again_has_its_past_only_for_the_retention(database, nodes):
    await nodes[0].write(A, 10, 1, 2)
    before = now()
    await nodes[0].commit(removed=[A], created=[(A, 11)], records=[Record(11, 1, b"new")])
    assert await contents(database, A) == [b"new"]
    await nodes[0].commit(removed=[A])
    assert not await database.trim()
    assert await contents(database, A, at=before) == [b"commit 1", b"commit 2"]
    assert await load(database, A) == Stored()
    await trim(database)
    assert await database.records(10, 0, 9) == await database.records(11, 0, 9) == []


async def test_trimming_removes_only_what_a_snapshot_past_the_retention_supersedes(database, nodes):
    for number in (0, 1, 1):
        await database.stage(1, 77, number, b"piece %d" % number)
    await nodes[0].commit(created=[(A, 10)], records=[Record(10, 1, b"2", blob=77)])
    await nodes[0].write(A, 10, 2, 3)
    await nodes[0].write(B, 11, 1, 2)
    await nodes[0].commit(records=[Record(10, 2, b"snapshot", is_snapshot=True)])
    assert not await database.trim()
    assert [await database.piece(77, number) for number in range(3)] == [b"piece 0", b"piece 1", None]
    await trim(database)
    assert [record.seq for record in await database.records(10, 0, 9)] == [2, 3]
    assert await database.piece(77, 0) is None
    assert [await contents(database, id) for id in (A, B)] == [[b"snapshot", b"commit 3"], [b"commit 1", b"commit 2"]]


async def test_classes_are_kept_with_whether_they_have_objects(database, nodes):
    await database.register({"thing": ["old"], "other": []})
    await database.register({"thing": ["add"]})
    await nodes[0].write(A, 10, 1)
    assert await database.classes() == {"thing": (["add"], True), "other": ([], False)}


async def test_postgres_calls_a_group_that_breaks_a_constraint_invalid_and_stores_none_of_it(real_database, caplog):
    database = real_database.emptied()
    await database.join((node := Node(database, 1)).member)
    await node.write(A, 10, 1)
    assert await node.write(A, 10, 2, 2) is Outcome.INVALID
    assert await contents(database, A) == [b"commit 1"]
    assert "duplicate key" in caplog.text
