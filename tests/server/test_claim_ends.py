"""A step of the clock brings no claim's end forward, and an outage puts none off."""

import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta
from uuid import uuid4

import pytest

from slotwise.ledger import claims
from slotwise.ledger.scheduling import make_solve
from tests.server.test_clock_steps import DAY, HOUR, MINUTE, Server
from tests.support.ledgers import running
from tests.support.memory import GPU, NOW, as_request, ask, gpus, host

END = NOW + timedelta(hours=1)


class SteadyServer(Server):
    """A server that also has a steady count of seconds, which goes on while it cannot serve."""

    steady_seconds = 0

    async def serve(self, seconds, step=0, cut_off=0):
        self.steady_seconds += seconds + cut_off
        self.now += timedelta(seconds=seconds + step + cut_off)
        self._watchdog._clock += seconds
        await self._watchdog._end_claims(self.steady_seconds, self.now)
        await self._watchdog._tick(seconds, self.now)

    async def claim_for_an_hour(self):
        new = claims.NewClaim("default", "job", as_request(ask(g=GPU) | {"until": "+1h"}), str(uuid4()), NOW)
        await self.ledger.change(lambda fleet: claims.grant(fleet, new, make_solve()))

    @property
    def live_end(self):
        """The claim's end, or None once it has lapsed."""
        lifetime = self.ledger.fleet.claims["default", "job"].lifetime
        return None if lifetime.lapsed else lifetime.until


@asynccontextmanager
async def serving(store, now=NOW):
    async with running(store, host("h", *gpus(1))) as ledger:
        await (server := SteadyServer(ledger, now)).serve(0)
        yield server


@pytest.mark.parametrize(
    ("step", "cut_off", "minutes_left"),
    [(50 * MINUTE, 0, 40), (365 * DAY, 0, 40), (-HOUR, 0, 100), (0, 30 * MINUTE, 10)],
)
def test_an_end_comes_when_both_the_clock_and_the_time_that_passed_say_so(store, step, cut_off, minutes_left):
    async def scenario():
        async with serving(store) as server:
            await server.claim_for_an_hour()
            await server.serve(20 * MINUTE)
            await server.serve(0, step, cut_off)
            await server.serve((minutes_left - 1) * MINUTE)
            assert server.live_end == END
            await server.serve(MINUTE)
            assert server.live_end is None

    asyncio.run(scenario())


@pytest.mark.parametrize(("gap", "minutes_left"), [(30 * MINUTE, 10), (2 * DAY, 1), (365 * DAY, 60)])
def test_an_outage_counts_towards_an_end_unless_it_is_too_long_to_believe(store, gap, minutes_left):
    async def scenario():
        async with serving(store) as server:
            await server.claim_for_an_hour()
            await server.serve(20 * MINUTE)
        async with serving(store, server.now + timedelta(seconds=gap)) as server:
            await server.serve(minutes_left * MINUTE - 5)
            assert server.live_end == END
            await server.serve(5)
            assert server.live_end is None

    asyncio.run(scenario())


@pytest.mark.parametrize("starts_later", [False, True])
def test_a_server_whose_clock_is_ahead_brings_no_end_forward(store, starts_later):
    async def scenario():
        async with serving(store) as right:
            ahead = SteadyServer(right.ledger, NOW + timedelta(hours=2))
            if not starts_later:
                await ahead.serve(0)
            await right.claim_for_an_hour()
            for _ in range(20):
                await ahead.serve(10)
                await right.serve(10)
            assert right.live_end == END
            await right.serve(HOUR - 200)
            assert right.live_end is None

    asyncio.run(scenario())
