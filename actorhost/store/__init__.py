"""Where objects are durable. `api` says what a host needs, and the packages beside it provide that."""
