import pytest

from tests.cli.changing.conftest import no_syncs  # noqa: F401


@pytest.fixture
def location(request, tmp_path):
    """Gives a new location of either kind."""
    folders = (tmp_path / f"data-{number}" for number in range(100))
    return lambda kind: request.getfixturevalue("postgres").new_url() if kind == "url" else next(folders)
