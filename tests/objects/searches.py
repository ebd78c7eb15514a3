"""The longer searches of the objects' tests."""

from actorhost.testing import chaos
from actorhost.testing.faults import CLUSTER_FAULTS, DEFAULT_FAULTS
from tests.effort import effort

any_two_kills = chaos(kills=2, faults=["kill"], max_runs=effort(25, thorough=None))
"""A kill at each point, and then pairs of them. What does not fit in `max_runs` is left out by a seeded shuffle."""

any_fault = chaos(
    faults=effort(["kill", "power_loss", "evict", *sorted(CLUSTER_FAULTS)], thorough=DEFAULT_FAULTS),
    max_runs=effort(25, thorough=None),
)

one_fault = chaos(max_runs=effort(5, thorough=None))
"""For scenarios that span objects or months, each run of which is slow."""
