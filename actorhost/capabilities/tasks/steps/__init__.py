"""The kinds of step, one to a module, and the `Step` through which a handler reaches them."""
