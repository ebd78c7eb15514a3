"""What an object's code, and the extensions in it, see of the host."""
