import pytest

from tests.messages.world import World


@pytest.fixture
def world(sim):
    """A test that takes this must take `sim` too, or pytest-trio does not use its clock."""
    return World(sim)
