"""The tables of Tasks."""

MIGRATIONS = [
    [
        """CREATE TABLE _ah_runs (
            number INTEGER PRIMARY KEY, run_id TEXT NOT NULL, key TEXT, token TEXT NOT NULL, definition TEXT NOT NULL,
            retain INTEGER NOT NULL, created_at INTEGER NOT NULL, state TEXT NOT NULL, attempt INTEGER NOT NULL,
            started_at INTEGER, wait_reason TEXT, wake_at INTEGER, awaited TEXT, queued INTEGER NOT NULL, status TEXT,
            deadline INTEGER, interruption_policy TEXT, interruptions INTEGER NOT NULL, spared INTEGER NOT NULL,
            memory_errors INTEGER NOT NULL, settled_at INTEGER, resumption TEXT, outcome TEXT
        )""",
        "CREATE UNIQUE INDEX _ah_runs_by_id ON _ah_runs (run_id)",
        "CREATE UNIQUE INDEX _ah_runs_by_key ON _ah_runs (key) WHERE key IS NOT NULL",
        "CREATE INDEX _ah_runs_by_age ON _ah_runs (created_at, run_id)",
        "CREATE INDEX _ah_runs_by_end ON _ah_runs (settled_at)",
        "CREATE INDEX _ah_runs_in_line ON _ah_runs (number) WHERE queued",
        # Apart, so that a large input is not written again each time its run changes.
        "CREATE TABLE _ah_run_inputs (run INTEGER PRIMARY KEY, metadata TEXT NOT NULL, input TEXT NOT NULL)",
        # The id is (run << 32) + position. An index would cost each commit a page, and WITHOUT ROWID reads whole
        # results to compare keys.
        """CREATE TABLE _ah_steps (
            id INTEGER PRIMARY KEY, name TEXT NOT NULL, kind TEXT NOT NULL, position INTEGER NOT NULL,
            started_at INTEGER NOT NULL, state TEXT NOT NULL, moment INTEGER NOT NULL,
            attempts INTEGER NOT NULL, failures INTEGER NOT NULL, until INTEGER, finished_at INTEGER, expired INTEGER,
            at_most_once INTEGER NOT NULL, error TEXT, result TEXT
        )""",
        """CREATE TABLE _ah_run_events (
            number INTEGER PRIMARY KEY, run INTEGER NOT NULL, consumed INTEGER NOT NULL, type TEXT NOT NULL, id TEXT,
            sent_at INTEGER NOT NULL, payload TEXT
        )""",
        "CREATE INDEX _ah_run_events_by_type ON _ah_run_events (run, consumed, type)",
        "CREATE UNIQUE INDEX _ah_run_events_by_id ON _ah_run_events (run, id) WHERE id IS NOT NULL",
    ]
]
