"""The commands' side of a cluster. This package needs the extra `postgres`."""
