"""A PostgreSQL server on loopback that lasts for one block, from whichever `initdb` can be found."""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import psycopg

AS_USER: dict[str, Any] = {}
"""The server refuses to run as root."""
if os.geteuid() == 0:
    AS_USER = {"user": pwd.getpwnam("nobody").pw_uid, "group": pwd.getpwnam("nobody").pw_gid}


def programs() -> Path | None:
    """The folder of PostgreSQL's programs. Debian keeps them off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = shutil.which("initdb") or (debian[-1] if debian else None)
    return Path(initdb).resolve().parent if initdb else None


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return int(listening.getsockname()[1])


class Server:
    def __init__(self, folder: Path, settings: dict[str, object], password: str) -> None:
        self.folder, self.port, self.settings, self.password = folder, free_port(), settings, password
        self.process: subprocess.Popen[bytes] | None = None

    @classmethod
    @contextlib.contextmanager
    def unmade(cls, password: str, **settings: object) -> Iterator[Self]:
        """One that has a folder, and no data in it yet."""
        with tempfile.TemporaryDirectory(prefix="actorhost-postgres-") as folder:
            if AS_USER:
                shutil.chown(folder, **AS_USER)
            server = cls(Path(folder), settings, password)
            try:
                yield server
            finally:
                server.stop()

    @classmethod
    @contextlib.contextmanager
    def running(cls, password: str, **settings: object) -> Iterator[Self]:
        """One with a user `app`, who has this password, owns the database `app`, and is no superuser."""
        with cls.unmade(password, **settings) as server:
            options = "--no-sync", "--no-locale", "--encoding=UTF8", "--auth-local=trust", "--auth-host=scram-sha-256"
            server.run("initdb", "data", "--username=admin", *options)
            server.start()
            server.sql(f"CREATE ROLE app LOGIN PASSWORD '{password}'", database="postgres")
            server.sql("CREATE DATABASE app OWNER app", database="postgres")
            yield server

    def url(self, schema: str | None = None) -> str:
        return f"postgresql://app:{self.password}@127.0.0.1:{self.port}/app" + (f"?schema={schema}" if schema else "")

    def sql(self, statement: str, *parameters: object, database: str = "app") -> list[Any] | None:
        """Run a statement as the superuser."""
        with psycopg.connect(
            host=str(self.folder), port=self.port, user="admin", dbname=database, autocommit=True
        ) as c:
            cursor = c.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def run(self, program: str, *arguments: object) -> None:
        command = [_path_of(program), *map(str, arguments)]
        subprocess.run(command, check=True, cwd=self.folder, stdout=subprocess.DEVNULL, **AS_USER)

    def start(self) -> None:
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": self.folder}
        options = [f"--{name}={value}" for name, value in (settings | self.settings).items()]
        with open(self.folder / "log", "a") as log:
            command = [_path_of("postgres"), "-D", "data", *options]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **AS_USER)
        while self.process.poll() is None:
            with contextlib.suppress(psycopg.OperationalError):
                self.sql("SELECT", database="postgres")
                return
            time.sleep(0.02)
        raise RuntimeError(f"PostgreSQL did not start:\n{(self.folder / 'log').read_text()}")

    def stop(self, *, cleanly: bool = False) -> None:
        """Unless `cleanly`, as in a crash: the next start recovers from the WAL."""
        if self.process is not None:
            self.process.send_signal(signal.SIGINT if cleanly else signal.SIGQUIT)
            self.process.wait()


def _path_of(program: str) -> str:
    if (folder := programs()) is None:
        raise FileNotFoundError("PostgreSQL's initdb is not installed")
    return str(folder / program)
