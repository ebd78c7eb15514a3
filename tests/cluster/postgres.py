"""A real PostgreSQL server of the tests' own, on loopback, from whichever `initdb` can be found."""

import contextlib
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

PASSWORD = "hunter2-not-for-logs"
"""That of the user `app`, who owns the database `app` and is no superuser."""

# The server refuses to run as root.
_AS_USER = {"user": (_nobody := pwd.getpwnam("nobody")).pw_uid, "group": _nobody.pw_gid} if os.geteuid() == 0 else {}


def programs():
    """The folder of PostgreSQL's programs, or None. Debian keeps them off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = shutil.which("initdb") or (debian and debian[-1])
    return Path(initdb).resolve().parent if initdb else None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]


class Server:
    def __init__(self, folder, settings):
        self.folder, self.port, self.settings = folder, free_port(), settings
        self.process = None
        self._schemas = itertools.count()

    def url(self, schema=None):
        return f"postgresql://app:{PASSWORD}@127.0.0.1:{self.port}/app" + (f"?schema={schema}" if schema else "")

    def new_url(self):
        """That of a cluster which has no tables yet."""
        return self.url(f"cluster_{next(self._schemas)}")

    def sql(self, statement, *parameters, database="app"):
        """Run a statement as the superuser."""
        with psycopg.connect(
            host=str(self.folder), port=self.port, user="admin", dbname=database, autocommit=True
        ) as c:
            cursor = c.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def run(self, program, *arguments):
        command = [programs() / program, *map(str, arguments)]
        subprocess.run(command, check=True, cwd=self.folder, stdout=subprocess.DEVNULL, **_AS_USER)

    def start(self):
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": self.folder}
        options = [f"--{name}={value}" for name, value in (settings | self.settings).items()]
        with open(self.folder / "log", "a") as log:
            command = [programs() / "postgres", "-D", "data", *options]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **_AS_USER)
        while self.process.poll() is None:
            with contextlib.suppress(psycopg.OperationalError):
                return self.sql("SELECT", database="postgres")
            time.sleep(0.02)
        raise RuntimeError(f"PostgreSQL did not start:\n{(self.folder / 'log').read_text()}")

    def stop(self, *, cleanly=False):
        """Unless `cleanly`, as in a crash: the next start recovers from the WAL."""
        if self.process is not None:
            self.process.send_signal(signal.SIGINT if cleanly else signal.SIGQUIT)
            self.process.wait()


@contextlib.contextmanager
def _server(settings):
    with tempfile.TemporaryDirectory(prefix="actorhost-postgres-") as folder:
        if _AS_USER:
            shutil.chown(folder, **_AS_USER)
        server = Server(Path(folder), settings)
        try:
            yield server
        finally:
            server.stop()


@contextlib.contextmanager
def running(**settings):
    with _server(settings) as server:
        authentication = "--auth-local=trust", "--auth-host=scram-sha-256"
        server.run("initdb", "data", "--username=admin", "--no-sync", "--no-locale", "--encoding=UTF8", *authentication)
        server.start()
        server.sql(f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'", database="postgres")
        server.sql("CREATE DATABASE app OWNER app", database="postgres")
        yield server


@contextlib.contextmanager
def standby_of(primary, **settings):
    """A server that follows `primary`, under the name `standby`."""
    with _server({"cluster_name": "standby", **settings}) as server:
        source = "-h", primary.folder, "-p", primary.port, "-U", "admin"
        server.run("pg_basebackup", *source, "-D", "data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        server.start()
        yield server
