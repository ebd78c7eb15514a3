"""Test objects on virtual time, and kill them at every point where they can die."""

from actorhost.testing.chaos import chaos
from actorhost.testing.child import run_until_killed
from actorhost.testing.errors import SimulationError
from actorhost.testing.explore import Report, explore
from actorhost.testing.failure import ChaosFailure, NondeterminismError
from actorhost.testing.faults import FAULTS, Fault
from actorhost.testing.sim import Sim
from actorhost.testing.simulate import Simulation, simulate

__all__ = [
    "FAULTS",
    "ChaosFailure",
    "Fault",
    "NondeterminismError",
    "Report",
    "Sim",
    "Simulation",
    "SimulationError",
    "chaos",
    "explore",
    "run_until_killed",
    "simulate",
]
