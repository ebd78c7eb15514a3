"""Durable, append-only logs that can be replayed and then followed."""
