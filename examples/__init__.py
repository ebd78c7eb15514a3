"""Short programs. Run one from a checkout with `python -m examples.<name>`."""
