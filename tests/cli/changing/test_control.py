import pytest

from actorhost import blocking
from actorhost.host.calling.message import Kind
from actorhost.ops.remote import ask, message
from actorhost.remote.peer import CommandFailedError
from tests.cli.changing.shop import Box, Till, World, beside, cli, cli_json, running, stock, tree, until, value_in

ON_A_RUN = [("cancel",), ("retry",), ("send-event", "verdict")]


@pytest.mark.parametrize("kind", ["trio", "aio", "blocking"])
def test_every_command_reaches_every_kind_of_host(data, kind):
    world = World()

    def scenario(call, get):
        a, b = get(Till, "a"), get(Till, "b")
        for till, definition in [(a, "approve"), (a, "ship"), (b, "approve")]:
            call(till.begin, definition)
        until(lambda: call(a.run_of, "ship").state == "failed")
        assert {each["id"]["name"] for each in cli_json("status", data)["residents"]} == {"a", "b"}

        world.broken = False
        assert cli("retry", data, "Till", "a", "ship") == "Resumed ship.\n"
        until(lambda: call(a.run_of, "ship").state == "completed")
        assert world.seen == [("packed", "a"), ("sent", "a")]

        assert cli_json("send-event", data, "Till", "a", "key-approve", "verdict", '{"ok": true}')["sent"] is True
        until(lambda: ("approved", {"ok": True}) in world.seen)

        assert cli_json("evict", data, "Till", "b")["evicted"] is True
        assert "was not in memory" in cli("evict", data, "Till", "b")
        assert cli_json("cancel", data, "Till", "b", "approve", "--reason", "fraud")["state"] == "cancelled"
        assert call(b.run_of, "approve").reason == "fraud"

        assert cli_json("delete", data, "Till", "b", "--yes")["deleted"] is True
        assert call(b.run_of, "approve") is None

    beside(kind, data, world, scenario)


@pytest.fixture
def host(data):
    with running(data) as host:
        host.call(host.get(Till, "a").begin, "approve")
        host.call(host.get(Box, "box").put, 1)
        yield host


def test_status_names_what_is_awake_with_its_name_made_harmless(data, host):
    host.call(host.get(Box, "\x1b[2J[red]").get)
    text = cli("status", data)
    assert "\\x1b[2J[red]" in text and "\x1b" not in text
    assert "idle" in text and "commits" in text


def test_an_event_sent_twice_under_one_id_counts_once(data, host):
    arguments = ("send-event", data, "Till", "a", "approve", "other", "1", "--id", "x")
    assert cli(*arguments) == "Sent other to approve.\n"
    assert "already" in cli(*arguments)


def test_a_command_that_does_not_fit_the_run_fails_with_the_reason(data, host):
    run = (data, "Till", "a", "approve")
    assert "not JSON" in cli("send-event", *run, "verdict", "yes", code=1)
    assert "failed" in cli("retry", *run, code=1)
    assert cli("cancel", *run) == "Cancelled approve.\n"
    assert "cancelled already" in cli_json("cancel", *run, code=1)["error"]
    assert "not delivered" in cli("send-event", *run, "verdict", code=1)
    assert "Missing argument" in cli("send-event", *run, code=2)


def test_commands_on_what_is_not_there_create_and_wake_nothing(data, host):
    before = tree(data), host.stats().wakes, host.stats().calls
    for command, *rest in ON_A_RUN:
        assert "no namespace" in cli(command, data, "Nope", "a", "approve", *rest, code=1)
        assert "no Till named" in cli(command, data, "Till", "z", "approve", *rest, code=1)
        assert "no run" in cli(command, data, "Till", "a", "nope", *rest, code=1)
        assert "no run" in cli(command, data, "Box", "box", "nope", *rest, code=1)
    for command, *rest in [("evict",), ("delete", "--yes")]:
        assert "no Till named" in cli_json(command, data, "Till", "z", *rest, code=1)["error"]
    assert (tree(data), host.stats().wakes, host.stats().calls) == before


def test_commands_that_need_a_host_say_so_when_it_is_stopped(data, host):
    host.close()
    before = tree(data)
    on_runs = [(command, data, "Till", "a", "approve", *rest) for command, *rest in ON_A_RUN]
    for arguments in [("status", data), ("evict", data, "Till", "a"), *on_runs]:
        assert "no host is running" in cli(*arguments, code=1)
        assert "no host is running" in cli_json(*arguments, code=1)["error"]
    assert tree(data) == before


def test_a_host_without_the_class_says_so(data, host):
    host.close()
    with blocking.open_host(data, [Box]):
        assert "no class" in cli("cancel", data, "Till", "a", "approve", code=1)


def test_a_directory_without_data_is_left_empty(tmp_path):
    for command, *rest in [("status",), ("delete", "Box", "a", "--yes"), ("backup", tmp_path / "copy")]:
        assert "no actorhost data" in cli(command, tmp_path, *rest, code=1)
    assert tree(tmp_path) == []


def test_delete_asks_first(data):
    stock(data, a=1)
    cli("delete", data, "Box", "a", input="n\n", code=1)
    assert value_in(data, "a") == 1
    assert "Deleted Box('a')" in cli("delete", data, "Box", "a", input="y\n")
    assert value_in(data, "a") is None


def test_delete_without_a_host_takes_the_wake_and_leaves_those_of_others(data):
    with running(data, World(stuck=True)) as host:
        for name in "ab":
            host.call(host.get(Box, name).put, 1, ring=True)
    cli("delete", data, "Box", "a", "--yes")
    with running(data, world := World()) as host:
        until(lambda: world.seen)
        assert [id.name for id in host.iterate(host.namespace(Box).list())] == ["b"]
    assert world.seen == [("alarm", "b")]


def test_an_action_that_the_host_does_not_know_leaves_the_run_alone(data, host):
    till = host.get(Till, "a")
    with pytest.raises(CommandFailedError, match="not 'pause'"):
        ask(data, message(Kind.COMMAND, host.id_of(till), "tasks", "pause", "approve"))
    assert host.call(till.run_of, "approve").state != "cancelled"


def test_an_action_in_other_letters_is_not_taken_for_a_cancel(data, host):
    till = host.get(Till, "a")
    assert ask(data, message(Kind.COMMAND, host.id_of(till), "tasks", "Send_Event", "approve", type="other")) is True
    assert host.call(till.run_of, "approve").state != "cancelled"
