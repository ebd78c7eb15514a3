"""The shared database of a cluster, on PostgreSQL."""
