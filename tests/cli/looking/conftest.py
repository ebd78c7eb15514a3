import shutil

import pytest

from actorhost.blocking import open_host
from tests.cli.looking.shop import CLASSES, fill


@pytest.fixture(scope="package")
def stopped(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stopped")
    with open_host(directory, CLASSES, drain=0) as host:
        fill(host)
    return directory


@pytest.fixture(scope="module")
def host_and_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("live")
    with open_host(directory, CLASSES, hibernate_after=600, drain=0) as host:
        fill(host)
        yield host, directory


@pytest.fixture
def live(host_and_directory):
    return host_and_directory[1]


@pytest.fixture
def copy(stopped, tmp_path):
    """A stopped directory that the test may damage."""
    return shutil.copytree(stopped, tmp_path / "data")


@pytest.fixture(scope="package")
def cluster(postgres):
    """A cluster whose node is running. Some objects are awake, and some asleep."""
    with open_host(url := postgres.new_url(), CLASSES, hibernate_after=600, drain=0) as host:
        fill(host)
        yield url


@pytest.fixture
def unindexed(copy):
    (copy / "index.sqlite").unlink()
    return copy


@pytest.fixture(params=["live", "stopped", "unindexed"])
def directory(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["live", "stopped", "unindexed", "cluster"])
def location(request):
    return request.getfixturevalue(request.param)
