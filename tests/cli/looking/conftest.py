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


@pytest.fixture(params=["live", "stopped", "without an index"])
def directory(request):
    if request.param != "without an index":
        return request.getfixturevalue(request.param)
    copy = request.getfixturevalue("copy")
    (copy / "index.sqlite").unlink()
    return copy
