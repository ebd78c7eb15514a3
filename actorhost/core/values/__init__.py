"""Stored values: JSON text that comes back as what went in."""

from actorhost.core.values.codec import MIB, Codec, canonical
from actorhost.core.values.plain import plain_json

__all__ = ["MIB", "Codec", "canonical", "plain_json"]
