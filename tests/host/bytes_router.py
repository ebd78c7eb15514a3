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


class _Answer:
    def __init__(self, answer):
        self.inline = answer.inline
        self.item = lambda value: answer.item(across(value))
        self.finish = lambda value, error: answer.finish(*across((value, error)))
        self.refused = lambda error: answer.refused(across(error))


class _Pending:
    def __init__(self, pending):
        self.ask_next, self.cancel = pending.ask_next, pending.cancel
