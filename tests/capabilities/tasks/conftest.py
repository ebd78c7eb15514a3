import pytest

from tests.capabilities.tasks.bench import Bench


@pytest.fixture
def bench(sim):
    """A test that takes this must take `sim` too, or pytest-trio does not use its clock."""
    return Bench(sim)
