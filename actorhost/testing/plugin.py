"""The pytest plugin."""

from collections.abc import Iterator

import pytest

from actorhost.testing.sim import Sim


@pytest.fixture
def sim() -> Iterator[Sim]:
    """A simulated machine for a pytest-trio test. The test runs on its virtual time."""
    with Sim.fresh() as machine:
        yield machine
        machine.check_all_points_were_reached()
