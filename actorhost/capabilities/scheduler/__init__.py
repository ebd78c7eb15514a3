"""Named callbacks at a time, on a cron line or at an interval."""
