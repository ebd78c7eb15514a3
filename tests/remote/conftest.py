import pytest

from tests.remote.subjects import running


@pytest.fixture
async def hosts(tmp_path, autojump_clock):
    async with running(tmp_path / "data") as hosts:
        yield hosts
