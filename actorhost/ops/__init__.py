"""Looks into, checks and copies a data directory, without its program's code and whether or not a host runs."""
