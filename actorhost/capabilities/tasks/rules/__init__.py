"""What becomes of runs and steps, as pure functions of what is stored and of the time."""
