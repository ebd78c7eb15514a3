import signal

import pytest


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_is_heard():
    """A background job starts with SIGINT ignored, and so would the processes that it starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
