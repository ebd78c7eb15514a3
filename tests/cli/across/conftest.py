import shutil

import pytest

from tests.cli.across.scene import fill
from tests.cli.changing.conftest import no_syncs  # noqa: F401


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    return fill(tmp_path_factory.mktemp("across"))


@pytest.fixture(scope="session")
def scene_on_url(postgres):
    return fill(postgres.new_url())


@pytest.fixture(params=["scene", "scene_on_url"])
def location(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def copy(scene, tmp_path):
    return shutil.copytree(scene, tmp_path / "data")
