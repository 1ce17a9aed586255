"""Makes the time limit of pyproject.toml hold while a test is cleared away, too.

pytest-timeout interrupts a test once, and stops its timer at the first failure. But the way out
of a test often waits again: for a thread, for a process, or for the connection that a thread holds.
"""

import signal

import pytest

# Long enough for any clearing up that is not stuck.
REPEAT_SECONDS = 30

SETTINGS = pytest.StashKey()


@pytest.hookimpl(hookwrapper=True)
def pytest_timeout_set_timer(item, settings):
    yield
    item.stash[SETTINGS] = settings
    signal.setitimer(signal.ITIMER_REAL, settings.timeout, min(settings.timeout, REPEAT_SECONDS))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_teardown(item):
    is_stopped = signal.getitimer(signal.ITIMER_REAL)[0] == 0
    if is_stopped and SETTINGS in item.stash:
        item.config.hook.pytest_timeout_set_timer(item=item, settings=item.stash[SETTINGS])
    yield
