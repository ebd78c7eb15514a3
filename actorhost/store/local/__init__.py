"""The store whose truth is a directory of SQLite files."""
