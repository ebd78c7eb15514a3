"""A queue of jobs on the one alarm, and the capabilities that share it."""
