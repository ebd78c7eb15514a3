"""A simulated cluster: real nodes and a real client, with the database and the network between them faked."""
