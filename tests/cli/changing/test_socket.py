import os
import shutil
import time

import pytest

from actorhost.remote import addresses, unix
from tests.cli.changing.shop import Box, cli, cli_json, die_after_writing, running, stock, value_in


def address(directory):
    return addresses.find_sockets(directory, os.geteuid())[0]


@pytest.fixture
def folder(tmp_path_factory, monkeypatch):
    """Sockets go in a folder that a test is free to spoil."""
    monkeypatch.setattr(addresses, "SOCKETS_ROOT", root := tmp_path_factory.mktemp("s"))
    return root / f"actorhost-{os.geteuid()}"


def test_the_socket_is_in_a_private_folder_until_the_host_closes(data):
    with running(data):
        assert address(data).is_socket()
        status = address(data).parent.stat()
        assert (status.st_uid, status.st_mode & 0o777) == (os.geteuid(), 0o700)
    assert addresses.find_sockets(data, os.geteuid()) == []


def test_a_folder_that_others_can_enter_is_passed_over_for_a_private_one(data, folder):
    folder.mkdir()
    folder.chmod(0o777)
    for _ in range(2):
        with running(data):
            assert cli_json("status", data)["calls"] == 0
            assert address(data).parent.stat().st_mode & 0o777 == 0o700
            assert list(folder.iterdir()) == []
    assert len(list(folder.parent.iterdir())) == 2


def test_a_socket_that_is_cleaned_away_is_made_again(data, folder, monkeypatch):
    monkeypatch.setattr(unix, "LOOK_SECONDS", 0.01)
    with running(data):
        for _ in range(2):
            folder.rename(folder.with_name(f"gone {time.time_ns()}"))
            deadline = time.monotonic() + 20
            while not addresses.find_sockets(data, os.geteuid()) and time.monotonic() < deadline:
                time.sleep(0.01)
            assert cli_json("status", data)["calls"] == 0


def test_a_host_that_cannot_be_reached_keeps_its_objects(data, folder, monkeypatch):
    monkeypatch.setattr(unix, "LOOK_SECONDS", 3600)
    with running(stock(data, a=1)):
        address(data).unlink()
        assert "cannot be reached" in cli("delete", data, "Box", "a", "--yes", code=1)
    assert value_in(data, "a") == 1


def test_the_socket_of_a_killed_host_is_no_host_and_is_replaced(data):
    die_after_writing(data, "a", "x")
    assert address(data).is_socket()
    assert "no host is running" in cli("status", data, code=1)
    assert "No host is running" in cli("runs", data)
    with running(data):
        assert cli_json("status", data)["calls"] == 0


def test_a_directory_is_reached_by_a_long_path_and_by_a_link(tmp_path):
    deep = tmp_path.joinpath("d" * 150, "e" * 150)
    with running(deep):
        (tmp_path / "link").symlink_to(deep)
        assert cli_json("status", deep) == cli_json("status", tmp_path / "link")


def test_a_command_on_a_copy_never_reaches_the_host_of_the_original(data, tmp_path):
    with running(stock(data, a=1)) as host:
        copy = shutil.copytree(data, tmp_path / "copy")
        assert "no host is running" in cli("status", copy, code=1)
        cli("delete", copy, "Box", "a", "--yes")
        assert host.call(host.get(Box, "a").get) == 1
