"""Durable runs made of replayable steps."""
