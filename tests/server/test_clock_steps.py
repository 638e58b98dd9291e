"""A step of the clock ends nothing. tests/suites/system runs the same on PostgreSQL."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from slotwise.ledger import tokens
from slotwise.model.access import NewToken, digest_of
from slotwise.model.records.registry import Change
from slotwise.server import operations
from slotwise.server.authentication import TokenAuthenticator
from slotwise.server.background.watchdog import Watchdog
from tests.support.ledgers import rows, running
from tests.support.memory import GPU, as_request, ask, gpus, host

MINUTE, HOUR, DAY = 60, 3600, 86400
TERMS = {
    "expires_at": {"lease": "1h"},
    "preempt_at": {"preemptible": True, "notice": "1h"},
    "deadline": {"ready_within": "1h"},
}


class Server:
    """A watchdog that is told how much time has passed, and what its clock reads."""

    def __init__(self, ledger, now):
        self.ledger, self.now, self._watchdog = ledger, now, Watchdog(ledger, 60, timedelta(days=1))

    async def serve(self, seconds, step=0):
        self.now += timedelta(seconds=seconds + step)
        self._watchdog._clock += seconds
        await self._watchdog._tick(seconds, self.now)

    async def start_term(self, kind):
        """Gives the claim an hour from now, by this server's clock."""
        await operations.create_claim(self.ledger, "default", "job", as_request(ask(g=GPU) | TERMS[kind]))
        ends = dict.fromkeys(TERMS) | {kind: self.now + timedelta(hours=1)}
        await self.ledger.change(partial(_set_ends, ends=ends))

    def left(self, kind):
        """In minutes, as the claim shows it. None once it has been released or rolled back."""
        claim = self.ledger.fleet.claims.get(("default", "job"))
        return (
            round(
                (getattr(claim.preparation if kind == "deadline" else claim.lifetime, kind) - self.now)
                / timedelta(minutes=1)
            )
            if claim and claim.shares
            else None
        )


def _set_ends(fleet, ends):
    claim = fleet.claims["default", "job"]
    for kind, end in ends.items():
        claim = (
            claim.with_preparation(deadline=end) if kind == "deadline" else claim.with_lifetime(**{kind: end})
        )
    return Change(progressed=(claim,))


@asynccontextmanager
async def serving(store, now=None):
    async with running(store, host("h", *gpus(1), managed=True)) as ledger:
        await (server := Server(ledger, now or datetime.now(UTC))).serve(0)
        yield server


@pytest.mark.parametrize("kind", TERMS)
@pytest.mark.parametrize("step", [50 * MINUTE, 365 * DAY, -2 * HOUR])
@pytest.mark.parametrize("across_a_restart", [False, True])
def test_a_term_runs_its_length_whatever_the_clock_does(store, kind, step, across_a_restart):
    async def scenario():
        async with serving(store) as server:
            await server.start_term(kind)
            await server.serve(0)
            await server.serve(20 * MINUTE)
            if not across_a_restart:
                await server.serve(0, step)
        async with serving(store, server.now + timedelta(seconds=step * across_a_restart)) as server:
            await server.serve(39 * MINUTE)
            assert server.left(kind) == 1
            await server.serve(MINUTE + 1)
            assert server.left(kind) is None

    asyncio.run(scenario())


@pytest.mark.parametrize("kind", TERMS)
def test_a_server_whose_clock_is_ahead_ends_no_term_early(store, kind):
    async def scenario():
        async with serving(store) as server:
            await (ahead := Server(server.ledger, server.now + timedelta(hours=2))).serve(0)
            await server.start_term(kind)
            await ahead.serve(0)
            await ahead.serve(59 * MINUTE)
            assert server.left(kind) == 60
            await ahead.serve(MINUTE)
            assert server.left(kind) is None

    asyncio.run(scenario())


@pytest.mark.parametrize(("step", "left"), [(2 * HOUR, 40), (0, 30)], ids=["both step", "one is cut off"])
def test_two_servers_move_an_end_once_at_most(store, step, left):
    async def scenario():
        async with serving(store) as one:
            await (other := Server(one.ledger, one.now)).serve(0)
            await one.start_term("expires_at")
            for seconds in (0, 20 * MINUTE):
                await one.serve(seconds)
                await other.serve(seconds)
            await one.serve(0 if step else 10 * MINUTE, step)
            await other.serve(0, step or 10 * MINUTE)
            assert other.left("expires_at") == left

    asyncio.run(scenario())


def test_history_ages_by_the_time_served(store):
    async def scenario():
        async with serving(store) as server:
            await server.start_term("expires_at")
            await operations.release_claim(server.ledger, "default", "job", None)
            events = rows(store, "SELECT id FROM events ORDER BY id")
            await server.serve(HOUR, step=365 * DAY)
        async with serving(store, server.now + timedelta(days=365)) as server:
            await server.serve(22 * HOUR)
            assert rows(store, "SELECT id FROM events ORDER BY id") == events
            await server.serve(2 * HOUR)
            assert rows(store, "SELECT id FROM events") == events[-1:] != events

    asyncio.run(scenario())


def test_a_server_whose_clock_is_ahead_ends_no_lease_early_after_a_restart(store):
    async def scenario():
        async with serving(store) as right:
            await (ahead := Server(right.ledger, right.now + timedelta(minutes=50))).serve(0)
            await right.start_term("expires_at")
            for server in (right, ahead):
                await server.serve(11)
            await (again := Server(right.ledger, ahead.now)).serve(0)
            await again.serve(58 * MINUTE)
            assert right.left("expires_at") is not None
            await again.serve(3 * MINUTE)
            assert right.left("expires_at") is None

    asyncio.run(scenario())


@pytest.mark.parametrize("step", [-365 * DAY, 0, 365 * DAY])
def test_a_token_lasts_its_term_whatever_the_clock_does(store, step):
    new_token = NewToken("reader", digest_of("secret"), expires_in=HOUR)

    async def is_usable(server):
        return await TokenAuthenticator(server.ledger, "admin").identify("secret") is not None

    async def scenario():
        async with serving(store) as server:
            await server.ledger.change(lambda fleet: tokens.create(fleet, "t", new_token, server.now))
            await server.serve(0)
            await server.serve(20 * MINUTE, step)
        async with serving(store, server.now) as server:
            await server.serve(39 * MINUTE)
            assert await is_usable(server)
            await server.serve(MINUTE)
            assert not await is_usable(server)  # By the real clock, its date is still an hour away.

    asyncio.run(scenario())
