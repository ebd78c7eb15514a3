"""The store of a cluster: a shared database has each object as a log of its commits, and files are only a cache."""
