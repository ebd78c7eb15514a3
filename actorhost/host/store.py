"""The data directory: where files are, and the one place that opens, closes and removes them."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from actorhost.core.crossing import run_in_trio
from actorhost.core.errors import (
    ActorHostError,
    CorruptFileError,
    HostLockedError,
    InvalidInputError,
    StorageFaultError,
)
from actorhost.host.commit import Committer
from actorhost.host.creation import Creator
from actorhost.host.entry import Entry
from actorhost.host.ids import ObjectId, name_from_column, name_to_column
from actorhost.host.index import Listing, WakeIndex
from actorhost.host.stored_wakes import stored_wake
from actorhost.host.world import World
from actorhost.storage.disk import Disk, exists
from actorhost.storage.file import Owner
from actorhost.storage.format import as_file_error, blaming
from actorhost.storage.object_file import OBJECT_FORMAT, ObjectFile, new_image, peek, read_facts
from actorhost.storage.reading import has_wal

ONE_PROCESS = (
    "A directory has one host. Stop the other, or use another directory. Under a web server, run one worker process "
    "(--workers 1, without --preload), and use threads or async for concurrency."
)
PAGE_IDS = 500
LOOK_SECONDS = 0.001
OBJECTS_FOLDER = "objects"
INDEX_FILE = "index.sqlite"


def object_path(directory: Path, id: ObjectId) -> Path:
    return directory.joinpath(OBJECTS_FOLDER, id.namespace, f"{id.hex}.sqlite")


def file_ids(directory: Path) -> list[ObjectId]:
    """The objects that have files. Their names are inside those."""
    ids = []
    for folder in _children(directory / OBJECTS_FOLDER):
        for path in _children(folder):
            if path.suffix == ".sqlite":
                with contextlib.suppress(InvalidInputError):
                    ids.append(ObjectId.from_string(folder.name, path.stem))
    return ids


def _children(folder: Path) -> list[Path]:
    """`glob` would pass over a folder that cannot be read, and a backup or an index would lack its objects."""
    with blaming(folder), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return sorted(path for path in folder.iterdir() if path.name != "lost+found")
    return []


def survey(directory: Path) -> Iterator[Listing]:
    """What the index should say, going by the files. Where that is in doubt, the object is to be looked at."""
    for id in file_ids(directory):
        path, entry = object_path(directory, id), Entry(wake=0)
        with contextlib.suppress(ActorHostError), peek(path) as (_, facts):
            id = ObjectId(id.namespace, id.hex, name_from_column(facts.get("name")))
            entry = entry if has_wal(path) else Entry(wake=stored_wake(facts, epoch=None))
        yield id, entry


@contextlib.contextmanager
def locked(directory: Path, disk: Disk) -> Iterator[None]:
    """Create a data directory if need be, and keep other hosts out of it. The lock dies with the process."""
    with contextlib.ExitStack() as stack:
        try:
            disk.make_directory(directory.resolve())
            stack.enter_context(disk.locking(directory))
        except BlockingIOError:
            raise HostLockedError(f"another host has {directory.resolve()} open. {ONE_PROCESS}") from None
        except OSError as error:
            raise InvalidInputError(f"{directory} cannot be a data directory: {error}") from error
        yield


class Store:
    def __init__(self, directory: Path, world: World) -> None:
        self._directory = directory
        self._disk = world.disk
        self._faulted: set[ObjectId] = set()
        self._next_look = 0.0
        self._creators: dict[str, Creator] = {}
        self.committer = Committer(world.disk)
        self.index_path = directory / INDEX_FILE
        self.index = WakeIndex(world, self.index_path, self.committer.ask, lambda: survey(directory))

    def path(self, id: ObjectId) -> Path:
        return object_path(self._directory, id)

    def fault(self) -> ActorHostError | None:
        """Why nothing that is open can be trusted, if the directory is not the one that was locked.

        Every commit looks for itself. A read takes less time than looking does, so reads share one look a millisecond.
        """
        if time.monotonic() >= self._next_look:
            try:
                self._disk.check_lock()
            except OSError as error:
                return as_file_error(error, self._directory)
            self._next_look = time.monotonic() + LOOK_SECONDS
        return None

    def has_faulted(self, id: ObjectId) -> bool:
        """Whether the object's last activation was ended by the disk."""
        return id in self._faulted

    async def ids(self, namespace: str) -> AsyncIterator[ObjectId]:
        after: str | None = ""
        while after is not None:
            ids, after = await run_in_trio(self._page, namespace, after)
            for id in ids:
                yield id

    async def _page(self, namespace: str, after: str) -> tuple[list[ObjectId], str | None]:
        await self.index.ready()
        page = self.index.page(namespace, after, PAGE_IDS)
        ids = await self._disk.run(functools.partial(self._with_files, page))
        return ids, page[-1].hex if len(page) == PAGE_IDS else None

    def _with_files(self, ids: list[ObjectId]) -> list[ObjectId]:
        return [id for id in ids if self.path(id).exists()]

    async def entry(self, id: ObjectId) -> Entry:
        """An object's durable entry, made if need be: the index may list one that has no file, never the reverse."""
        entry = await self.index.durable_entry(id)
        if entry is None:
            self.index.put(id, entry := Entry())
            await self.index.sync()
        return entry

    async def open(self, id: ObjectId, owner: Owner, *, create: bool) -> ObjectFile | None:
        """Open the file of an object that has an entry. None if it has no file and is not to get one."""
        disk, path = self._disk, self.path(id)
        with blaming(path):
            disk.check_lock()
            if new := not exists(path):
                if not create:
                    return None
                await self._create(id, path)
            unclean = not new and has_wal(path)
            frozen = None
            # An object that is new, or that is woken for due work, is about to write. One that is called may not.
            if create and not (new or unclean):
                frozen = await disk.run_reading(lambda: OBJECT_FORMAT.open_frozen(disk, path, read_facts))
            run = disk.run_reading if create and not unclean else disk.run
            connection, facts = frozen or await run(
                lambda: OBJECT_FORMAT.open(disk, path, read_facts, id in self._faulted)
            )
            try:
                return ObjectFile(disk, path, connection, facts, owner, self.committer.ask, frozen=bool(frozen))
            except BaseException:
                connection.close()
                raise

    async def _create(self, id: ObjectId, path: Path) -> None:
        if id.namespace not in self._creators:
            self._creators[id.namespace] = Creator(self._disk, path.parent)
        image = new_image({"namespace": id.namespace, "id": id.hex, "name": name_to_column(id.name)})
        await self._creators[id.namespace].create(path, image)

    async def close(self, id: ObjectId, file: ObjectFile, *, shrink_within: float) -> None:
        await file.close(shrink_within=shrink_within)
        if isinstance(file.failure, StorageFaultError):
            self._faulted.add(id)
        else:
            self._faulted.discard(id)

    async def remove(self, id: ObjectId) -> None:
        """Remove a closed object's file, and then its entry."""
        path = self.path(id)
        with blaming(path):
            await self._disk.run(lambda: self._disk.remove(path))
        self._faulted.discard(id)
        self.index.put(id, None)

    async def adopt(self, id: ObjectId, file: Path) -> None:
        """Make `file` that of a closed object. Whatever fails, the object has its old state or the new one.

        The index comes first, and says to look at the object at once, which is right for either.
        """
        await self.index.ready()
        self.index.put(id, Entry(wake=0))
        await self.index.sync()
        path = self.path(id)
        with blaming(path):
            await self._disk.run(lambda: self._replace(path, file))
        self._faulted.discard(id)

    def _replace(self, path: Path, file: Path) -> None:
        # The old WAL has to go before the new file comes, so its commits must first be in the old file.
        if exists(path) and has_wal(path):
            with (
                contextlib.suppress(CorruptFileError),  # Then there is no state to keep.
                blaming(path),
                contextlib.closing(self._disk.connect(path)) as connection,
            ):
                if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    raise StorageFaultError(f"{path} cannot be replaced while another process is reading it")
        self._disk.install(file, path)
