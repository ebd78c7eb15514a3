"""The tables of Tasks."""

MIGRATIONS = [
    [
        """CREATE TABLE _ah_runs (
            number INTEGER PRIMARY KEY, run_id TEXT NOT NULL, key TEXT, token TEXT NOT NULL, definition TEXT NOT NULL,
            retain INTEGER NOT NULL, created_at INTEGER NOT NULL, state TEXT NOT NULL, attempt INTEGER NOT NULL,
            started_at INTEGER, wait_reason TEXT, wake_at INTEGER, status TEXT, settled_at INTEGER, outcome TEXT
        )""",
        "CREATE UNIQUE INDEX _ah_runs_by_id ON _ah_runs (run_id)",
        "CREATE UNIQUE INDEX _ah_runs_by_key ON _ah_runs (key) WHERE key IS NOT NULL",
        "CREATE INDEX _ah_runs_by_age ON _ah_runs (created_at, run_id)",
        "CREATE INDEX _ah_runs_by_end ON _ah_runs (settled_at)",
        # Apart, so that a large input is not written again each time its run changes.
        "CREATE TABLE _ah_run_inputs (run INTEGER PRIMARY KEY, metadata TEXT NOT NULL, input TEXT NOT NULL)",
        """CREATE TABLE _ah_steps (
            run INTEGER NOT NULL, name TEXT NOT NULL, kind TEXT NOT NULL, position INTEGER NOT NULL,
            started_at INTEGER NOT NULL, state TEXT NOT NULL, moment INTEGER NOT NULL,
            attempts INTEGER NOT NULL, failures INTEGER NOT NULL, until INTEGER, finished_at INTEGER,
            error TEXT, result TEXT, expired INTEGER,
            PRIMARY KEY (run, name)
        ) WITHOUT ROWID""",
    ]
]
