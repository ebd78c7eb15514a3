"""The capabilities that ship with actorhost."""
