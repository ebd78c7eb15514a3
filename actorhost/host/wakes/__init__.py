"""When objects wake: for one that is in memory by its timer, and for the others by the wake index."""
