"""The commands' side of a data directory."""
