"""Stored values: JSON text that comes back as what went in."""

from actorhost.core.values.codec import MIB, Codec, canonical

__all__ = ["MIB", "Codec", "canonical"]
