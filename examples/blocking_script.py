"""A script with no event loop: four threads share a tally. Give it a directory, and the count outlives the run."""

import sys
import tempfile
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

from actorhost import DurableObject
from actorhost.blocking import open_host


class Tally(DurableObject):
    async def add(self, word: str) -> int:
        count = self.ctx.storage.kv.get(word, 0, type=int) + 1
        self.ctx.storage.kv.put(word, count)
        return count

    async def counts(self) -> AsyncIterator[tuple[str, int]]:
        for word, count in self.ctx.storage.kv.list():
            yield word, count


def main(directory: str) -> None:
    with open_host(directory, [Tally]) as host:
        tally = host.get(Tally, "words")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda word: host.call(tally.add, word), ["to", "be", "or", "not", "to", "be"]))
        for word, count in host.iterate(tally.counts()):
            print(word, count)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if len(sys.argv) > 1 else scratch)
