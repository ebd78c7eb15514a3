"""SQLite files on a disk, for any store that keeps some."""
