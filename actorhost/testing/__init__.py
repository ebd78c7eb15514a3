"""Test objects on virtual time, and kill them at chosen points."""

from actorhost.testing.errors import SimulationError
from actorhost.testing.faults import Fault
from actorhost.testing.sim import Sim
from actorhost.testing.simulate import Simulation, simulate

__all__ = ["Fault", "Sim", "Simulation", "SimulationError", "simulate"]
