"""What the command line and the inspector show, as values that JSON can hold."""
