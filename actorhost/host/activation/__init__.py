"""One stay of an object in memory."""
