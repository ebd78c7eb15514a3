"""What the cluster's soak makes of its log, and of what the database holds at the end."""

import contextlib
import functools
import shutil

import attrs
import trio

from actorhost.store.files.workers import Workers
from actorhost.store.log.shipper import RealPace
from actorhost.store.log.transfer import Transfer
from actorhost.store.postgres.database import Postgres
from tests.chaos.soak import STUCK_SECONDS, Soak, has_ended
from tests.chaos.soak_load import Log
from tests.cluster.postgres import PASSWORD
from tests.cluster.soak_load import BUSY, CLASSES, REGISTERS


@attrs.define
class Call:
    caller: int
    register: str | None
    least: int
    """How many writes its register was known to have had when it was sent."""
    met_a_fault: bool


class Checks(Soak):
    """The log puts every event of every process in one order, and the faults go in it too."""

    classes = CLASSES

    def __init__(self, directory, log, seed):
        super().__init__(directory, log, seed, only=None)
        self._tell = Log(log.name)
        self._joined = set()
        self._in_flight = {}
        self._begun, self._unavailable = set(), set()
        self._known = dict.fromkeys(REGISTERS, 0)
        self._disturbed = False
        self._unwritten = set()
        """The registers that have not taken a write that was sent since the last fault ended."""
        self._sent_since = set()
        self._orphans, self._killed_at, self._failovers = set(), None, []

    def _expect(self, condition, problem, seconds=STUCK_SECONDS):
        if not self._wait_until(condition, seconds, at_most=seconds):
            self.problems.append(problem)

    def _note(self, entry):
        match entry:
            case ["joined", pid]:
                self._joined.add(pid)
            case ["fault", *_]:
                self._disturbed = True
                for call in self._in_flight.values():
                    call.met_a_fault = True
            case ["killed", pid, at, orphans]:
                self._in_flight = {id: call for id, call in self._in_flight.items() if call.caller != pid}
                self._orphans, self._killed_at = set(orphans), at
            case ["healed"]:
                self._unwritten, self._sent_since = set(BUSY), set()
            case ["recovered"]:
                self._disturbed = False
            case ["sent", id, caller, register]:
                self._in_flight[id] = Call(caller, register, self._known.get(register), self._disturbed)
                self._sent_since.add(id)
            case ["began", id, _]:
                if id in self._begun:
                    self.problems.append(f"call doubled: {id}")
                self._begun.add(id)
            case ["answered", id, method, answer, at]:
                self._answered(id, self._in_flight.pop(id), method, answer, at)
            case ["failed", id, error, text]:
                self.totals[f"calls failed: {error}"] += 1
                if error == "HostUnavailableError":
                    self._unavailable.add(id)
                if not self._in_flight.pop(id).met_a_fault:
                    self.problems.append(f"{id} failed for no good reason, with {error}: {text}")
            case ["could not join", _]:
                self.totals["tries to join that failed"] += 1
            case ["logged", _, _, text]:
                self.totals["evictions of live nodes"] += "It joins again" in text
                if "lost writes" in text or PASSWORD in text:
                    self.problems.append(f"logged: {text}")
            case _:
                super()._note(entry)

    def _answered(self, id, call, method, answer, at):
        if call.register is None:
            return super()._note(["acknowledged", method, id, answer])
        if answer < call.least + (method == "bump"):
            finding = "acknowledged write lost" if method == "bump" else "stale read"
            self.problems.append(f"{finding}: {id} got {answer} from {call.register}, which had reached {call.least}")
        self._known[call.register] = max(self._known[call.register], answer)
        if method == "look":
            return self.totals.update(["reads answered"])
        if id in self._sent_since:
            self._unwritten.discard(call.register)
            if call.register in self._orphans:
                self._failovers.append(at - self._killed_at)
                self._orphans = set()
        self._acknowledged.add(id)
        return super()._note(["acknowledged", method, id, f"{call.register} {answer}"])

    def _stored_work(self, url):
        """Rebuilds every object from the database alone, which wakes none, and checks it as a file."""
        shutil.rmtree(self._data)
        self._data.mkdir()
        with self._process("the reader", functools.partial(self._rebuild, url), ends_by_itself=True) as pid:
            self._expect(lambda: has_ended(pid), "the objects could not be read", 300)
        return self._read_files(self._data)

    def _rebuild(self, url, _):
        async def rebuild():
            with contextlib.closing(Postgres(url)) as database:
                transfer = Transfer(database, RealPace(), Workers(1))
                for cls in self.classes:
                    (folder := self._data / cls.__name__).mkdir()
                    for id, _ in await database.page(cls.__name__, "", 10**9):
                        [stored] = await database.load([(id, None)])
                        await transfer.download(stored, folder / f"{id.hex}.sqlite", in_memory=0)

        try:
            trio.run(rebuild)
        except Exception as error:
            self._tell("problem", f"an object cannot be rebuilt: {error!r}")

    def _check_stored(self, work):
        self.problems += [f"{id} was unavailable, but ran" for id in sorted(self._unavailable & self._begun)]
        self.problems += [f"{id} was unavailable, but wrote" for id in sorted(self._unavailable & work.keys())]
        self._check_work(work)
        sizes = [path.stat().st_size for path in self._data.glob("*/*.sqlite")]
        self.totals["objects"], self.totals["objects over 256 KiB"] = len(sizes), sum(n > 256 << 10 for n in sizes)
