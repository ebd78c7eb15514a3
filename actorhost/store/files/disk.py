"""Every operation on files that durability rests on."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import resource
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import attrs
import trio

from actorhost.core.errors import StorageFaultError
from actorhost.store.files.identity import exists
from actorhost.store.files.lock import DirectoryLock
from actorhost.store.files.sharing import keeping_others_out
from actorhost.store.files.workers import Work, Workers

T = TypeVar("T")

THREADS = 16
SYNCS_AT_ONCE = 64
FEW_DESCRIPTORS = 2048
QUICK_SYNC_SECONDS = 0.0005
SLOW_SYNC_SECONDS = 0.002
SLOW_READ_SECONDS = 0.002
BUSY_SECONDS = 0.25
"""An outside reader holds a lock that stops us only for an instant, as it opens or closes the file."""
KEPT_WAL_BYTES = 2 << 20

PRAGMAS = (
    "PRAGMA wal_autocheckpoint=0; PRAGMA foreign_keys=ON;"
    # The data directory may be the only place where we can write.
    "PRAGMA temp_store=MEMORY;"
    # Some builds overwrite every page that is freed, so that deleting costs as much as writing did.
    "PRAGMA secure_delete=FAST;"
)
# SQLite gives a new cache twenty pages at once. Beginning it again while it is tiny halves a small object's memory.
_SMALL_CACHE = "PRAGMA cache_size=2; PRAGMA shrink_memory; PRAGMA user_version; PRAGMA cache_size=-2000;"

JOURNAL_MODE = slice(18, 20)
"""The bytes of a database's header that say whether it is in WAL mode, which one in memory cannot be."""

if sys.platform == "darwin":

    def _flush(descriptor: int) -> None:
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)

else:

    def _flush(descriptor: int) -> None:
        os.fdatasync(descriptor)


def _seconds_waited() -> float:
    """A clock that stands still while this thread computes, so that collecting garbage is not taken for a slow disk."""
    return time.perf_counter() - time.thread_time()


def syncs_at_once() -> int:
    """How many files may be syncing at one time. A new one takes a descriptor, so a low limit allows fewer."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return SYNCS_AT_ONCE // 2 if 0 <= limit < FEW_DESCRIPTORS else SYNCS_AT_ONCE


@attrs.define
class Wal:
    """The open WAL of the database at `path`."""

    path: Path
    descriptor: int

    def close(self) -> None:
        with contextlib.suppress(OSError):  # Its syncs have told all that there is to tell.
            os.close(self.descriptor)


class Disk:
    """Blocking file operations, and the threads to run them in."""

    # NORMAL has SQLite sync around checkpoints but not at a commit: we sync commits ourselves, many files at once.
    pragmas = f"PRAGMA synchronous=NORMAL; PRAGMA fullfsync=ON; PRAGMA journal_size_limit={KEPT_WAL_BYTES};"
    threaded = True
    pads_wal = True
    """Whether a store may extend a WAL with zeros, after which its length does not tell what is in it."""

    def __init__(self) -> None:
        self._workers = Workers(THREADS)
        self._syncers = Workers(THREADS)  # Apart, so that no reply waits while many files are opened or closed.
        self.syncs_at_once = syncs_at_once()
        self._sync_seconds = QUICK_SYNC_SECONDS
        self._loop_idle_until = 0.0
        self._reads_left_to_threads = 0
        self._durable_directories: set[Path] = set()
        self._lock: DirectoryLock | None = None
        self.lock_trusted_until = 0.0
        """For those who check the lock only now and then, by `time.monotonic`."""

    @contextlib.contextmanager
    def locking(self, directory: Path) -> Iterator[None]:
        """Own a directory. Within the block, nothing is opened, made or removed once that has been moved away."""
        with DirectoryLock.take(directory) as self._lock:
            try:
                yield
            finally:
                self._lock = None

    def check_lock(self) -> None:
        if self._lock is not None:
            self._lock.check()

    def check_links(self) -> None:
        """The part of `check_lock` that finding one of the directory's files in its place does not cover."""
        if self._lock is not None and self._lock.through_links:
            self._lock.check()

    async def run(self, work: Callable[[], T]) -> T:
        """Do blocking work off the event loop."""
        return await self._workers.run(work)

    async def run_reading(self, work: Callable[[], T]) -> T:
        """Do work that syncs nothing. While the disk answers from memory, a thread would only triple its cost."""
        if self._reads_left_to_threads or not self.threaded:
            self._reads_left_to_threads = max(self._reads_left_to_threads - 1, 0)
            return await self.run(work)
        before = _seconds_waited()
        result = work()
        if _seconds_waited() - before > SLOW_READ_SECONDS:
            self._reads_left_to_threads = THREADS
        return result

    def start_syncs(self, works: Sequence[Work], then: Work) -> None:
        """Have `works` done side by side off the event loop, and `then` called on it. None raises anything."""
        self._syncers.most = THREADS if self._sync_seconds < SLOW_SYNC_SECONDS else self.syncs_at_once
        self._syncers.start(works, then)

    def abandon(self, then: Work) -> None:
        """Stop waiting for the threads. `then` is called, in any thread, once they have finished after all."""

        def join() -> None:
            self._syncers.join()
            self._workers.join()
            then()

        self._syncers.abandon()
        self._workers.abandon()
        with contextlib.suppress(RuntimeError):  # The process is exiting, and no thread can be started.
            trio.lowlevel.start_thread_soon(join, lambda _: None)

    def may_block(self) -> bool:
        """Whether one sync is better done on the event loop: it is about as quick as a thread, and nobody waits."""
        if self._sync_seconds >= QUICK_SYNC_SECONDS:
            return False
        if time.monotonic() >= self._loop_idle_until and not trio.lowlevel.current_statistics().tasks_runnable:
            self._loop_idle_until = time.monotonic() + SLOW_SYNC_SECONDS  # Asking is too slow to do for each commit.
        return time.monotonic() < self._loop_idle_until

    def connect(self, path: Path, *, read_only: bool = False) -> sqlite3.Connection:
        """Open a database that exists. One that is opened `read_only` has no WAL, and nobody writes it meanwhile."""
        self.check_lock()
        uri = f"{path.as_uri()}?{'immutable=1&mode=ro' if read_only else 'mode=rw'}"
        connection = sqlite3.connect(uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            connection.executescript(_SMALL_CACHE if read_only else self.pragmas + PRAGMAS + _SMALL_CACHE)
        except BaseException:
            connection.close()
            raise
        return connection

    def connect_in_memory(self, path: Path, fill: Callable[[sqlite3.Connection], object]) -> sqlite3.Connection:
        """Open a database that takes no descriptor, and that `save` may later make the one at `path`."""
        connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        try:
            fill(connection)
            connection.executescript(PRAGMAS)
        except BaseException:
            connection.close()
            raise
        return connection

    def save(self, path: Path, image: bytes) -> None:
        """Make a serialized database the one at `path`, whole or not at all. It lasts once its folder is synced.

        A file that a reader has open is not replaced. That reader would go on with the old file, and the new one's WAL.
        """
        if exists(f"{path}-wal"):
            if exists(path):
                return self._overwrite(path, image)
            self._remove_sidecars(path)
        content = bytearray(image)
        content[JOURNAL_MODE] = b"\2\2"
        with self._drafted(path, content) as draft, keeping_others_out(path) as is_only_ours:
            if is_only_ours:
                return os.replace(draft, path)
            draft.unlink()
        return self._overwrite(path, image)

    def _overwrite(self, path: Path, image: bytes) -> None:
        """Give a database other content through its WAL, in one durable commit."""
        with contextlib.closing(sqlite3.connect(":memory:")) as source, contextlib.closing(self.connect(path)) as file:
            load_bytes(image, source)
            source.backup(file, progress=_refuse_to_wait)
            self.sync(path)
            file.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def commit(self, path: Path, connection: sqlite3.Connection) -> None:
        connection.execute("COMMIT")

    def sync(self, path: Path) -> None:
        """Make a database's commits durable."""
        with contextlib.closing(self.open_wal(path)) as wal:
            self.sync_wal(wal)

    def open_wal(self, path: Path) -> Wal:
        # Never the main file: closing any descriptor on that would drop SQLite's locks.
        return Wal(path, os.open(f"{path}-wal", os.O_RDWR | os.O_APPEND))

    def sync_wal(self, wal: Wal) -> None:
        started = time.perf_counter()
        self.flush(wal.descriptor)
        self._sync_seconds += (time.perf_counter() - started - self._sync_seconds) / 8

    def flush(self, descriptor: int) -> None:
        _flush(descriptor)

    def recover(self, path: Path, connection: sqlite3.Connection, *, after_failed_sync: bool) -> None:
        """SQLite serves commits that the last owner never synced. Make them durable before anyone sees them."""
        self.sync(path)
        self.remove_draft(path)
        blocked = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        # Once a sync has failed, a second one proves nothing: the pages have to be written again, by a checkpoint.
        if blocked and after_failed_sync:
            raise StorageFaultError(f"{path} cannot recover from a failed sync while another process is reading it")

    def recover_folder(self, path: Path) -> None:
        """Likewise for the files that the last owner made in a folder, and had yet to make durable there."""
        with contextlib.suppress(PermissionError, FileNotFoundError):  # Then none of them can be read.
            self.sync_directory(path)

    def replace(self, path: Path, content: bytes | bytearray) -> None:
        """Give a file all of `content`, or leave it as it was."""
        with self._drafted(path, content) as draft:
            os.replace(draft, path)

    @contextlib.contextmanager
    def _drafted(self, path: Path, content: bytes | bytearray) -> Iterator[Path]:
        """A durable file beside `path`, which is removed if the disk fails before the end of the block."""
        draft = draft_of(path)
        try:
            descriptor, unwritten = open_private(str(draft), os.O_WRONLY | os.O_CREAT | os.O_TRUNC), memoryview(content)
            try:
                while unwritten:
                    unwritten = unwritten[os.write(descriptor, unwritten) :]
                self.flush(descriptor)
            finally:
                os.close(descriptor)
            self.check_lock()  # A copy of the directory may have only part of the draft.
            yield draft
        except OSError:
            with contextlib.suppress(OSError):  # It may be what has filled the disk.
                draft.unlink()
            raise

    def shrink(self, path: Path, connection: sqlite3.Connection) -> None:
        """Rewrite a database without its free pages, in one durable commit. If no copy can be made, it stays as it is.

        A plain VACUUM would renumber the rows of a table that has no key.
        """
        self.check_lock()
        draft = draft_of(path)
        try:
            self.remove_draft(path)
            draft.touch(0o600)
            # Otherwise a page size that the object's SQL has asked for would apply to the copy.
            connection.execute(f"PRAGMA page_size={connection.execute('PRAGMA page_size').fetchall()[0][0]}")
            connection.execute("VACUUM INTO ?", (str(draft),))
            with contextlib.closing(sqlite3.connect(draft)) as copy:
                connection.execute("PRAGMA cache_spill=ON")  # There is no savepoint, and it need not fit in memory.
                copy.backup(connection, progress=_refuse_to_wait)
        except (OSError, sqlite3.OperationalError):
            pass  # The disk is full, say, or an index needs a function that has not been registered.
        finally:
            connection.execute("PRAGMA cache_spill=OFF")
            self.remove_draft(path)
        self.sync(path)
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def remove_draft(self, path: Path) -> None:
        for suffix in ("", "-journal"):
            Path(f"{draft_of(path)}{suffix}").unlink(missing_ok=True)

    def install(self, draft: Path, path: Path) -> None:
        """Put a durable file in a database's place, for good."""
        self.make_directory(path.parent)
        self._remove_sidecars(path)
        draft.replace(path)
        self.sync_directory(path.parent)

    def remove(self, path: Path) -> None:
        self.check_lock()
        self.remove_draft(path)
        # The main file goes first, and for good: without its WAL it would be an older state of the object.
        with contextlib.suppress(FileNotFoundError):
            path.unlink()
            self.sync_directory(path.parent)
        self._remove_sidecars(path)

    def make_directory(self, path: Path) -> None:
        """Make a folder, and any that lead to it, durable. Those that are new are private to their user."""
        # One that is there may have been made by a thread or a process that has not synced it.
        if path not in self._durable_directories or not path.is_dir():
            self.check_lock()
            if not path.parent.is_dir():
                self.make_directory(path.parent)
            path.mkdir(0o700, exist_ok=True)
            with contextlib.suppress(PermissionError):  # Then it is not ours, and we did not make it.
                self.sync_directory(path.parent)
            self._durable_directories.add(path)

    def _remove_sidecars(self, path: Path) -> None:
        self.check_lock()
        for suffix in ("-wal", "-shm"):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{path}{suffix}")
                self.sync_directory(path.parent)

    def sync_directory(self, path: Path) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            self.flush(descriptor)
        finally:
            os.close(descriptor)


class InlineDisk(Disk):
    """Uses no threads, because a clock that jumps whenever trio is idle would fire every timeout during one."""

    threaded = False

    async def run(self, work: Callable[[], T]) -> T:
        await self._let_others_run()
        return work()

    def start_syncs(self, works: Sequence[Work], then: Work) -> None:
        async def sync() -> None:
            await self._let_others_run()
            for work in works:
                work()
            then()

        trio.lowlevel.spawn_system_task(sync)

    def abandon(self, then: Work) -> None:
        then()

    async def _let_others_run(self) -> None:
        await trio.lowlevel.checkpoint()


def load(path: Path, connection: sqlite3.Connection) -> None:
    """Copy into memory a database that has no WAL, and that this process does not have open."""
    load_bytes(path.read_bytes(), connection)


def load_bytes(content: bytes, connection: sqlite3.Connection) -> None:
    connection.deserialize(for_memory(content))


def for_memory(content: bytes) -> bytearray:
    """Its header is changed, since a database in memory can have no WAL."""
    image = bytearray(content)
    image[JOURNAL_MODE] = b"\1\1"
    return image


def draft_of(path: Path) -> Path:
    return path.with_suffix(".new")


def _refuse_to_wait(status: int, remaining: int, total: int) -> None:
    """Left to itself, `backup` waits for a lock for ever."""
    if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        raise OSError(errno.EBUSY, "another connection is writing to it")


def open_private(path: str, flags: int) -> int:
    """An `opener` that creates a file for its user alone. SQLite gives a WAL the permissions of its database."""
    return os.open(path, flags, 0o600)
