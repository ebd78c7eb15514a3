"""What an object's file says of when it is to wake. Each client has a fact for its wake, and one if it holds work."""

from actorhost.storage.object_file import Facts

WAKE, HELD = "wake:", "held:"


def client_names(facts: Facts) -> set[str]:
    return {key.partition(":")[2] for key in facts if key.startswith((WAKE, HELD))}


def wake_of(facts: Facts, client: str, epoch: int | None) -> int | None:
    """A client's stored wake. Work that an earlier host held is due at once."""
    return own_wake(facts, client) if facts.get(HELD + client, epoch) == epoch else 0


def stored_wake(facts: Facts, epoch: int | None) -> int | None:
    wakes = (wake_of(facts, client, epoch) for client in client_names(facts))
    return min((wake for wake in wakes if wake is not None), default=None)


def own_wake(facts: Facts, client: str) -> int | None:
    """A client's stored wake, leaving aside any work that it holds."""
    wake: int | None = facts.get(WAKE + client)
    return wake


def next_stored_wake(facts: Facts) -> int | None:
    return min((wake for key, wake in facts.items() if key.startswith(WAKE)), default=None)


def holds_work(facts: Facts) -> bool:
    return any(key.startswith(HELD) for key in facts)
