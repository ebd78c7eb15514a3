"""How far the long searches go. `THOROUGH=1 pytest` runs them whole, and otherwise a fixed part of each is run."""

import os

import pytest

THOROUGH = os.environ.get("THOROUGH", "") not in ("", "0")
only_if_thorough = pytest.mark.skipif(not THOROUGH, reason="it is long, and runs with THOROUGH=1")


def effort(usual, *, thorough):
    return thorough if THOROUGH else usual
