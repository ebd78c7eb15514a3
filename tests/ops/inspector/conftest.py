import pytest

from actorhost.blocking import open_host
from actorhost.ops.inspector import scan
from tests.cli.across.conftest import scene  # noqa: F401
from tests.ops.inspector.scene import MARKUP, Shop, inspecting
from tests.web.browser.conftest import browser, context  # noqa: F401


@pytest.fixture(scope="module", autouse=True)
def short_pauses():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scan, "PAUSE_SECONDS", 0.01)
        yield


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A directory whose host has stopped."""
    path = tmp_path_factory.mktemp("inspected")
    with open_host(path, [Shop]) as host:
        alice, marked = host.get(Shop, "alice"), host.get(Shop, MARKUP)
        host.call(alice.begin, "patient", "order-2")
        host.call(alice.finish, "doomed", "order-1", "sold out")
        host.call(alice.finish, "long", "import", 5)
        host.call(marked.finish, "doomed", MARKUP, MARKUP)
        host.call(marked.put, MARKUP, [MARKUP, 2**63 - 1, "\u202e"])
        for number in range(5):
            host.call(host.get(Shop, f"customer-{number}").put, "number", number)
    return path


@pytest.fixture(scope="module")
def stopped(data, short_pauses):
    with inspecting(data) as inspector:
        yield inspector
