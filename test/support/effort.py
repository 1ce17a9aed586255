"""How hard the generated tests try, and how long any test waits."""

import os
import time

SEED = int(os.environ.get("FURROW_SEED", "1"))

# ./dev soak sets this.
SOAKING = os.environ.get("FURROW_SOAK") == "1"


def scaled(quick, soak):
    """A number of rounds: the first for ./dev test, the second for ./dev soak."""
    return soak if SOAKING else quick


def wait_until(condition):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited a minute in vain"
        time.sleep(0.005)
    return result
