import functools

import pytest

from actorhost.host.handle import HostRunner
from tests.host.bytes_router import BytesRouter
from tests.host.stage import Actor, Stage


@pytest.fixture(autouse=True, params=["direct", "bytes"])
def router(request, monkeypatch):
    """Each test runs twice, so that nothing comes to rely on a caller and an object sharing their memory."""
    if request.param == "bytes":
        for root in ("actorhost.opening", "actorhost.testing.machine"):
            monkeypatch.setattr(f"{root}.HostRunner", functools.partial(HostRunner, route=BytesRouter))
    return request.param


@pytest.fixture
def stage(sim):
    return Stage(sim)


@pytest.fixture
async def host(stage):
    async with stage.open() as opened:
        yield opened


@pytest.fixture
def actor(host):
    return host.get(Actor, "a")
