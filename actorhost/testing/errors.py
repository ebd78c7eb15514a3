"""The testing kit's own failures."""

from actorhost.core.errors import ActorHostError


class SimulationError(ActorHostError, AssertionError):
    """A scenario did not go as it said it would: a kill point was never reached, or its work never ends."""


class FailedRunError(SimulationError):
    """A run has failed only because of a fault. Its own error is the cause of this."""
