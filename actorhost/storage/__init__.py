"""One open database: its turns, its output gate, and the users' API. How a turn becomes durable is up to a store."""
