"""The child of the transfers' soak: a host of accounts, whose clients tell the log what they have been told."""

import logging
import signal
import traceback
from random import Random

import attrs
import trio

from actorhost import HostUnavailableError, ObjectResetError, open_host
from objects.bank import Account
from tests.chaos.soak_load import Log

CLIENTS = 32
OPENING_CENTS, MOST_CENTS = 10_000, 2_000
CANCELLED = 0.05
"""The share of the transfers that their clients try to cancel."""
CLOSED_EVERY = 50
REFUSALS = (" is closed", " has only ")


@attrs.frozen
class Job:
    """An account's opening deposit if it has no `payer`, and otherwise a transfer."""

    id: str
    payer: str | None
    payee: str
    cents: int
    cancel_after: float | None = None


def plan(accounts, transfers, seed):
    random, jobs = Random(seed), [Job(f"opening-{n}", None, str(n), OPENING_CENTS) for n in range(accounts)]
    for number in range(transfers):
        payer, payee = map(str, random.sample(range(accounts), 2))
        cancel_after = random.expovariate(30) if random.random() < CANCELLED else None
        jobs.append(Job(f"transfer-{number}", payer, payee, random.randint(1, MOST_CENTS), cancel_after))
    return jobs


async def _until_answered(log, method, *args):
    while True:
        try:
            return await method(*args)
        except (HostUnavailableError, ObjectResetError):
            log("calls repeated")
            await trio.sleep(0.05)


async def _client(host, log, jobs):
    for job in jobs:
        account = host.get(Account, job.payer or job.payee)
        if job.payer:
            await _until_answered(log, account.transfer, job.id, job.payee, job.cents)
        else:
            await _until_answered(log, account.deposit, job.id, job.cents)
            if int(job.payee) % CLOSED_EVERY == 0:
                await _until_answered(log, account.close)
        log("accepted", job.id)
        if job.cancel_after is not None:
            await trio.sleep(job.cancel_after)
            if await _until_answered(log, account.cancel, job.id):
                log("seen", job.id, "cancelled")
        log("seen", job.id, (await _until_answered(log, account.finished, job.id)).state)


async def _serve(location, options, log, jobs):
    def notice(event):
        is_refusal = event.type == "task:failed" and any(words in str(event.error) for words in REFUSALS)
        is_outage = isinstance(event.error, ObjectResetError | HostUnavailableError)
        if event.type == "object:backed_off" or not (is_refusal or is_outage):
            log.notice(event)

    options = {"hibernate_after": "30 s", **options}
    with trio.open_signal_receiver(signal.SIGTERM) as signals:
        async with open_host(location, [Account], on_event=notice, **options) as host, trio.open_nursery() as nursery:
            log("started")
            for _ in range(CLIENTS):
                nursery.start_soon(_client, host, log, jobs)
            await anext(signals)
            nursery.cancel_scope.cancel()


def serve(location, options, log_path, jobs, _):
    """Run a host until it is told to stop."""
    log = Log(log_path)
    logging.disable()  # The same errors come as events.
    try:
        trio.run(_serve, location, options, log, iter(jobs))
    except BaseException:
        log("problem", traceback.format_exc())
