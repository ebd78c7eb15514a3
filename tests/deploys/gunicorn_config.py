import os

from tests.deploys.ledger import open_log


def post_worker_init(worker):
    open_log()("worker", os.getppid(), os.getpid())
