"""A router that stands for a link between two processes: nothing crosses it but bytes."""

import pickle


def across(value):
    return pickle.loads(pickle.dumps(value))


class BytesRouter:
    def __init__(self, node):
        self._node = node

    def send(self, message, answer):
        pending = self._node.send(across(message), _Answer(answer))
        return pending and _Pending(pending)

    async def exists(self, id):
        return across(await self._node.exists(across(id)))

    def ids(self, namespace):
        return _Ids(self._node.ids(across(namespace)))


class _Answer:
    def __init__(self, answer):
        self.item = lambda value: answer.item(across(value))
        self.finish = lambda value, error: answer.finish(*across((value, error)))


class _Pending:
    def __init__(self, pending):
        self.ask_next, self.cancel = pending.ask_next, pending.cancel


class _Ids:
    def __init__(self, ids):
        self._ids, self.aclose = ids, ids.aclose

    async def __anext__(self):
        return across(await anext(self._ids))
