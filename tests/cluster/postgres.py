"""Real PostgreSQL servers of the tests' own, on loopback."""

import contextlib
import itertools
import time

from examples import throwaway_postgres
from examples.throwaway_postgres import free_port, programs

__all__ = ["PASSWORD", "Server", "free_port", "programs", "running", "standby_of", "synchronous_standby_of", "url_at"]

PASSWORD = "hunter2-not-for-logs"
"""That of the user `app`, who owns the database `app` and is no superuser."""


class Server(throwaway_postgres.Server):
    _schemas = itertools.count()

    def new_url(self):
        """That of a cluster which has no tables yet."""
        return self.url(f"cluster_{next(self._schemas)}")


def url_at(*ports):
    return f"postgresql://app:{PASSWORD}@{','.join(f'127.0.0.1:{port}' for port in ports)}/app"


def running(**settings):
    return Server.running(PASSWORD, **settings)


@contextlib.contextmanager
def standby_of(primary, **settings):
    """A server that follows `primary`, under the name `standby`."""
    with Server.unmade(PASSWORD, cluster_name="standby", wal_retrieve_retry_interval="100ms", **settings) as server:
        source = "-h", primary.folder, "-p", primary.port, "-U", "admin"
        server.run("pg_basebackup", *source, "-D", "data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        server.start()
        yield server


@contextlib.contextmanager
def synchronous_standby_of(primary, **settings):
    """One for which every commit waits."""
    with standby_of(primary, **settings) as standby:
        primary.sql("ALTER SYSTEM SET synchronous_standby_names = standby")
        primary.sql("SELECT pg_reload_conf()")
        while primary.sql("SELECT sync_state FROM pg_stat_replication") != [("sync",)]:
            time.sleep(0.02)
        yield standby
