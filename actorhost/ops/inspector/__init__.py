"""A read-only page on a data directory or a cluster, served on loopback."""

from actorhost.ops.inspector.server import Inspector

__all__ = ["Inspector"]
