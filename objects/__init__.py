"""Complete objects to read, copy and test against. They are not part of the installed package."""
