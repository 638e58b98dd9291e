"""A deadline expires when it is due, whatever the timer that it has kept was set for."""

import asyncio
import time

import pytest

from slotwise.server.http.deadlines import Deadline


def seconds_until_expiry(*steps):
    """The last step must leave the deadline set."""

    async def scenario():
        deadline, started_at = Deadline((has_expired := asyncio.Event()).set), time.monotonic()
        for method, *arguments in steps:
            getattr(deadline, method)(*arguments)
        await asyncio.wait_for(has_expired.wait(), 30)
        return time.monotonic() - started_at

    return asyncio.run(scenario())


@pytest.mark.parametrize(
    "steps",
    [
        [("start", 0.001), ("cancel",), ("start", 0.03)],
        [("start", 3600), ("cancel",), ("start", 0.03)],
        [("start", 0.001), ("extend", 0.029)],
        [("start", 0.03), ("start", 3600), ("start", 0)],
        [("extend", 3600), ("start", 0.03)],
    ],
)
def test_it_expires_and_never_early(steps):
    assert seconds_until_expiry(*steps) >= 0.03


@pytest.mark.parametrize("call_off", [Deadline.cancel, Deadline.close])
def test_one_that_is_called_off_does_not_expire(call_off):
    async def scenario():
        deadline = Deadline((has_expired := asyncio.Event()).set)
        deadline.start(0)
        call_off(deadline)
        await asyncio.sleep(0.01)
        return has_expired.is_set()

    assert not asyncio.run(scenario())
