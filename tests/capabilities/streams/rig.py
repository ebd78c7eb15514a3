"""An object with nothing but Streams, which also runs whatever a test hands it."""

import attrs
import trio

from actorhost import Lifecycle, Streams
from tests.host.stage import Actor


@attrs.frozen
class Token:
    text: str


class Feed(Actor):
    options = {}  # noqa: RUF012

    def __init__(self, ctx, env):
        super().__init__(ctx, env)
        self.streams = Streams(**self.options)
        Lifecycle.install(self).use(self.streams)

    async def write(self, *chunks, id="s", close=False, **options):
        writer = self.streams.open(id, **options)
        seqs = [writer.append(chunk) for chunk in chunks]
        if close:
            writer.close()
        return seqs

    async def ask(self, method, *args, **kwargs):
        return getattr(self.streams, method)(*args, **kwargs)

    async def end(self, how, *args, **kwargs):
        getattr(self.streams.open("s"), how)(*args, **kwargs)

    async def status(self, id="s"):
        return self.streams.status(id)

    async def follow(self, start=0, id="s", **options):
        async for chunk in self.streams.read(id, start, **options):
            yield chunk

    async def batches(self, start=0, **options):
        note = lambda: self.env.log.append("up to date")  # noqa: E731
        async for batch in self.streams.read_batches("s", start, on_up_to_date=note, **options):
            yield [chunk.chunk for chunk in batch]


async def values(chunks):
    return [chunk.chunk async for chunk in chunks]


class Listener:
    """Reads in the background."""

    def __init__(self, nursery, chunks):
        self.heard, self.ended = [], False
        self.scope = trio.CancelScope()
        nursery.start_soon(self._listen, chunks)

    async def _listen(self, chunks):
        with self.scope:
            async for chunk in chunks:
                self.heard.append(chunk.chunk)
            self.ended = True
