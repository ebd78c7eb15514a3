"""Durable messages between objects: each is stored by its sender, and takes effect once at its receiver."""
