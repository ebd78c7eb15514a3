"""The migrations of Tasks: for each schema version, the statements that lead to it."""

from actorhost.capabilities.tasks.tables import events, runs, steps

MIGRATIONS = [[*runs.DDL[1], *steps.DDL[1], *events.DDL[1]]]
