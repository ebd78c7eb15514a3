"""New code that is right for new runs, and wrong for those that the old code began."""

from dataclasses import dataclass

from actorhost import Agent, Step, callback, task
from actorhost.testing.errors import FailedRunError
from tests.testing.corpus.planting import FEW_FAULTS, World, planted


class Orders(Agent):
    async def place(self):
        self.tasks.run(self.fulfil, run_id="order")

    async def _do(self, step, name, what):
        await step.do(name, self.env.do, what, step.idempotency_key(name))


class Shop(Orders):
    @task("fulfil@v1")
    async def fulfil(self, _, step):
        await self._do(step, "charge", "charge")
        await step.sleep("pack", "1 day")
        await self._do(step, "ship", "ship")


class RenamesAStep(Shop, namespace="Shop"):
    async def fulfil(self, _, step):
        await self._do(step, "charge-card", "charge")
        await step.sleep("pack", "1 day")
        await self._do(step, "ship", "ship")


class RenamesItInANewVersion(Shop, namespace="Shop"):
    async def place(self):
        self.tasks.run(self.fulfil_v2, run_id="order")

    @task("fulfil@v2")
    async def fulfil_v2(self, _, step):
        await RenamesAStep.fulfil(self, _, step)


class AddsAStep(Shop, namespace="Shop"):
    async def fulfil(self, _, step):
        await self._do(step, "screen", "screen")
        await super().fulfil(_, step)


class AddsItUnderAPatch(Shop, namespace="Shop"):
    async def fulfil(self, _, step):
        if await step.patched("screening"):
            await self._do(step, "screen", "screen")
        await super().fulfil(_, step)


class DropsTheOldVersion(Orders, namespace="Shop"):
    @task("fulfil@v2")
    async def fulfil(self, _, step):
        await RenamesAStep.fulfil(self, _, step)


@planted("a deploy that renames a step", RenamesAStep, RenamesItInANewVersion, **FEW_FAULTS)
@planted("a deploy that adds a step", AddsAStep, AddsItUnderAPatch, **FEW_FAULTS)
@planted("a deploy that drops the old handler", DropsTheOldVersion, RenamesItInANewVersion, slow=True)
async def an_order_outlives_a_deploy(sim, cls):
    async with sim.open_host([Shop], env=(world := World())) as host:
        await sim.retry(host.get(Shop, "shop").place)
        sim.at_any_point(sim.deploy, [cls])
        await sim.settle()
    assert world.done in (["charge", "ship"], ["screen", "charge", "ship"])


# An input that gains a field


@dataclass
class Invitation:
    name: str


@dataclass
class WithALanguage(Invitation):
    language: str


@dataclass
class WithADefaultLanguage(Invitation):
    language: str = "en"


class Inviter(Agent):
    async def invite(self, name):
        self.tasks.run(self.send, Invitation(name), run_id=name)

    @task("invite@v1")
    async def send(self, invitation: Invitation, step: Step):
        await step.sleep("wait", "1 day")
        await step.do("email", self.env.add, invitation.name)


class NeedsALanguage(Inviter, namespace="Inviter"):
    async def send(self, invitation: WithALanguage, step: Step):
        await super().send(invitation, step)


class DefaultsTheLanguage(Inviter, namespace="Inviter"):
    async def send(self, invitation: WithADefaultLanguage, step: Step):
        await super().send(invitation, step)


@planted("a deploy that adds a required field", NeedsALanguage, DefaultsTheLanguage, cause=FailedRunError, slow=True)
async def nobody_else_is_invited(sim, cls):
    async with sim.open_host([Inviter], env=(invited := set())) as host:
        await sim.retry(host.get(Inviter, "club").invite, "alice")
        sim.at_any_point(sim.deploy, [cls])
        await sim.settle()
    assert invited <= {"alice"}


# A callback that changes its name


class Trial(Agent):
    async def begin(self):
        self.scheduler.set("14 days", self.end, id="trial")

    @callback("end")
    async def end(self, _, schedule):
        self.env.add("ended")


class RenamesItsCallback(Agent, namespace="Trial"):
    @callback("expire")
    async def expire(self, _, schedule):
        self.env.add("ended")


class RenamesOnlyItsMethod(Agent, namespace="Trial"):
    @callback("end")
    async def expire(self, _, schedule):
        self.env.add("ended")


@planted("a deploy that renames a callback", RenamesItsCallback, RenamesOnlyItsMethod, slow=True)
async def the_trial_ends(sim, cls):
    async with sim.open_host([Trial], env=(facts := set())) as host:
        await sim.retry(host.get(Trial, "alice").begin)
        sim.at_any_point(sim.deploy, [cls])
        await sim.settle()
    assert facts == {"ended"}
