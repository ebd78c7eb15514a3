import signal

import pytest

from tests.remote.afar import reach_simulated_hosts_through_links


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_is_heard():
    """A background job starts with SIGINT ignored, and so would the processes that it starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_generate_tests(metafunc):
    if {"either_process", "sim"} <= set(metafunc.fixturenames):
        metafunc.parametrize("either_process", ["local", "linked"], indirect=True)


@pytest.fixture
def either_process(request, monkeypatch):
    """A simulated test with this runs twice: with its host, and with a client that is connected to that."""
    if (where := getattr(request, "param", "local")) == "linked":
        reach_simulated_hosts_through_links(monkeypatch)
    return where
