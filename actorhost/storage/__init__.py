"""One object's file: its turns, keys, SQL and schema."""
