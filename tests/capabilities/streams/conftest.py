import pytest

from tests.capabilities.streams.rig import Feed
from tests.host.stage import Stage


@pytest.fixture
def stage(sim):
    return Stage(sim)


@pytest.fixture
async def host(stage):
    async with stage.open([Feed]) as opened:
        yield opened


@pytest.fixture
def feed(host):
    return host.get(Feed, "f")
