"""One execution of a handler: how it is supervised, replayed, parked and stopped."""
