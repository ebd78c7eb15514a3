"""How far the long searches go. `THOROUGH=1 pytest` runs them whole, and otherwise a fixed part of each is run."""

import os

THOROUGH = os.environ.get("THOROUGH", "") not in ("", "0")


def effort(usual, *, thorough):
    return thorough if THOROUGH else usual
