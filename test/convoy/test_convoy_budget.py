"""How long a scan may wait for others. On a server, the scheduler would have its say."""

import pytest
from modules import simulator

MS = 1_000_000
WORK_NS = 40_000


@pytest.fixture(scope="module")
def scan(server, tmp_path_factory):
    """Returns the time that a scan takes in a convoy, and alone."""
    folder = tmp_path_factory.mktemp("budget")
    program = simulator(server, folder, "test/convoy/budget.c", "src/convoy/pace.c")

    def simulate(fraction, device_ns=0, overrun_ns=0):
        return map(int, program(fraction, WORK_NS, device_ns, overrun_ns).split())

    return simulate


@pytest.mark.parametrize("fraction", [0.05, 0.2, 0.4, 0.9])
@pytest.mark.parametrize("overrun_ns", [0, 50 * MS])
def test_waiting_takes_its_fraction_and_no_more(scan, fraction, overrun_ns):
    """A sleep that overruns is paid back. Less than a millisecond is not slept."""
    together, alone = scan(fraction, overrun_ns=overrun_ns)
    allowed = alone / (1 - fraction)
    assert allowed - MS <= together <= allowed + overrun_ns


@pytest.mark.parametrize("fraction", [0.05, 0.2, 0.9])
def test_time_that_the_device_would_have_taken_is_free(scan, fraction):
    together, alone = scan(fraction, device_ns=10 * WORK_NS)
    without_device, _ = scan(fraction)
    assert 2 * without_device < together <= alone / (1 - fraction)
