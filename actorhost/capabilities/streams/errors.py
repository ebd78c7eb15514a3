"""The errors of streams."""

from actorhost.core.errors import ActorHostError, SerializationError


class StreamNotFoundError(ActorHostError, LookupError):
    """The object has no stream with that id."""


class StreamClosedError(ActorHostError):
    """The stream has ended, or has been deleted, and takes no more chunks."""


class StreamSerializationError(SerializationError):
    """A chunk or metadata cannot be stored, or does not fit the type asked for."""
