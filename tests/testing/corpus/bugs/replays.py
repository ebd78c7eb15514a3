"""A handler that does something else when it is replayed."""

import random
import secrets
import time
from datetime import UTC, datetime

import trio

from actorhost import Agent, task
from tests.testing.corpus.planting import World, planted

# A branch between steps


class Courier(Agent):
    async def send(self):
        self.tasks.run("deliver", time.time() + 1, run_id="parcel")

    @task("deliver")
    async def deliver(self, cutoff, step):
        self.cutoff = cutoff
        how = "express" if await self._choose(step) else "standard"
        await step.do(how, self.env.do, how, step.idempotency_key(how))

    async def _choose(self, step):
        return self.is_express()


class ChoosesByTheTime(Courier):
    def is_express(self):
        return datetime.now(UTC).timestamp() < self.cutoff


class ChoosesAtRandom(Courier):
    def is_express(self):
        return random.random() < 0.5


class ChoosesByASecret(Courier):
    def is_express(self):
        return secrets.randbelow(2) == 0


class InAStep:
    async def _choose(self, step):
        return await step.do("choose", self.is_express)


class ChoosesByTheTimeInAStep(InAStep, ChoosesByTheTime):
    pass


class ChoosesAtRandomInAStep(InAStep, ChoosesAtRandom):
    pass


class ChoosesByASecretInAStep(InAStep, ChoosesByASecret):
    pass


@planted("a branch on a secret", ChoosesByASecret, ChoosesByASecretInAStep, slow=True)
@planted("a branch on the time", ChoosesByTheTime, ChoosesByTheTimeInAStep, slow=True)
@planted("a branch on randomness", ChoosesAtRandom, ChoosesAtRandomInAStep, slow=True)
async def one_parcel_is_sent(sim, cls):
    async with sim.open_host([cls], env=(world := World())) as host:
        await sim.retry(host.get(cls, "courier").send)
        await sim.settle()
    assert len(world.done) == 1


# What a step finds out, kept anywhere but in its result


class Picker(Agent):
    async def pick(self):
        self.tasks.run("pick", run_id="order")

    @task("pick")
    async def collect(self, _, step):
        shelf = await step.do("find", lambda: "A7")
        await step.sleep("walk", "2 seconds")
        await step.do("take", self.env.add, shelf)


class KeepsItOnSelf(Picker):
    shelf = None

    async def collect(self, _, step):
        await step.do("find", setattr, self, "shelf", "A7")
        await step.sleep("walk", "2 seconds")
        await step.do("take", self.env.add, self.shelf)


class KeepsItInALocal(Picker):
    async def collect(self, _, step):
        found = {}
        await step.do("find", lambda: found.update(shelf="A7"))
        await step.do("take", self.env.add, found.get("shelf"))


@planted("state on self across a durable sleep", KeepsItOnSelf, Picker, slow=True)
@planted("a step that sets a local variable", KeepsItInALocal, Picker, slow=True)
async def the_right_shelf_is_picked(sim, cls):
    async with sim.open_host([cls], env=(taken := set())) as host:
        await sim.retry(host.get(cls, "picker").pick)
        await sim.settle()
    assert taken == {"A7"}


# A loop over a list that its own steps shorten


class Mailshot(Agent):
    async def send(self, names):
        if self.tasks.run("send", run_id="mailshot").accepted:
            self.ctx.storage.kv.put("unsent", names)

    @task("send")
    async def deliver(self, _, step):
        for index, name in enumerate(await self._list(step)):
            await step.transaction(f"send:{index}", self._mark_sent, name)

    async def _list(self, step):
        return await self.unsent()

    async def unsent(self):
        return self.ctx.storage.kv.get("unsent")

    def _mark_sent(self, name):
        kv = self.ctx.storage.kv
        kv.put("unsent", [other for other in kv.get("unsent") if other != name])


class MailshotThatListsInAStep(Mailshot):
    async def _list(self, step):
        return await step.do("list", self.unsent)


@planted("a loop over a list that is read outside a step", Mailshot, MailshotThatListsInAStep, slow=True)
async def nobody_is_left_out(sim, cls):
    async with sim.open_host([cls]) as host:
        mailshot = host.get(cls, "spring")
        await sim.retry(mailshot.send, ["alice", "bob"])
        await sim.settle()
        assert await sim.retry(mailshot.unsent) == []


# A write of the object's own


class Loyalty(Agent):
    async def visit(self):
        self.tasks.run("award", run_id="visit-1")

    async def points(self):
        return self.ctx.storage.kv.get("points", 0)

    @task("award")
    async def award(self, _, step):
        await step.transaction("award", self._add)

    def _add(self):
        self.ctx.storage.kv.put("points", self.ctx.storage.kv.get("points", 0) + 10)


class AddsInAPlainStep(Loyalty):
    async def award(self, _, step):
        await step.do("award", self._add)


class AddsBetweenSteps(Loyalty):
    async def award(self, _, step):
        self._add()
        await step.do("thank", trio.sleep, 1)


@planted("an increment in step.do", AddsInAPlainStep, Loyalty, slow=True)
@planted("an increment between steps", AddsBetweenSteps, Loyalty, slow=True)
async def a_visit_counts_once(sim, cls):
    async with sim.open_host([cls]) as host:
        card = host.get(cls, "alice")
        await sim.retry(card.visit)
        await sim.settle()
        assert await sim.retry(card.points) == 10


# A stream that is written from its start again


class Poet(Agent):
    async def recite(self, words):
        self.tasks.run("recite", words, run_id="recital")

    async def heard(self):
        return [chunk.chunk async for chunk in self.streams.read("words")]

    @task("recite")
    async def produce(self, words, step):
        await step.do("speak", self._speak, words)
        await step.transaction("end", lambda: self.streams.open("words").close())

    async def _speak(self, words):
        writer = self.streams.open("words")
        for word in words:
            await trio.sleep(1)
            writer.append(word)


class PoetWhoResumes(Poet):
    async def _speak(self, words):
        await super()._speak(words[self.streams.open("words").cursor :])


@planted("a stream that ignores its cursor", Poet, PoetWhoResumes, slow=True)
async def each_word_is_heard_once(sim, cls):
    async with sim.open_host([cls]) as host:
        poet = host.get(cls, "blake")
        await sim.retry(poet.recite, ["tyger", "burning"])
        await sim.settle()
        assert await sim.retry(poet.heard) == ["tyger", "burning"]
