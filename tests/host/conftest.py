import pytest

from tests.host.stage import Actor, Stage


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
