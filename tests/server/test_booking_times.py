"""A step of the clock ends no reservation or window, and brings no notice forward."""

import asyncio

import pytest

from slotwise.ledger import claims
from slotwise.ledger.scheduling import make_solve
from slotwise.model.events import Stamp
from slotwise.model.records.registry import Change
from tests.server.test_claim_ends import serving
from tests.server.test_clock_steps import DAY, MINUTE
from tests.support.memory import GPU, NOW, Memory, as_request, ask, gpus, host, hour


async def book(ledger):
    """Reserves the GPU for the second hour, closes its host for the third, and adds a preemptible claim."""
    memory = Memory(host("h", *gpus(1)))
    memory.reserve(ask(g=GPU), 1, 2)
    memory.close("h", 2, 3)
    await ledger.change(
        lambda _: Change(reservations=memory.fleet.reservations, windows=memory.fleet.windows)
    )
    request = as_request(ask(g=GPU) | {"preemptible": True, "notice": "10m"})
    await ledger.change(
        lambda fleet: claims.grant(fleet, claims.NewClaim("default", "spot", request, "u", NOW), make_solve())
    )


def what_is_left(fleet):
    return fleet.claims["default", "spot"].lifetime.preempt_at, len(fleet.reservations), len(fleet.windows)


@pytest.fixture(autouse=True)
def stamped_now(monkeypatch):
    monkeypatch.setattr("slotwise.server.batch_writer.Stamp", lambda _, *rest: Stamp(NOW, *rest))


def test_each_comes_at_its_time(store):
    async def scenario():
        async with serving(store) as server:
            await book(server.ledger)
            seen = []
            for minutes in (49, 1, 69, 1, 59, 1):
                await server.serve(minutes * MINUTE)
                seen.append(what_is_left(server.ledger.fleet))
            noticed = [(hour(1), *counts) for counts in ((1, 1), (1, 1), (0, 1), (0, 1), (0, 0))]
            assert seen == [(None, 1, 1), *noticed]

    asyncio.run(scenario())


def test_none_comes_with_a_step_of_the_clock(store):
    async def scenario():
        async with serving(store) as server:
            await book(server.ledger)
            await server.serve(MINUTE)
            await server.serve(MINUTE, step=365 * DAY)
            assert what_is_left(server.ledger.fleet) == (None, 1, 1)

    asyncio.run(scenario())
