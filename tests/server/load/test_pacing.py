"""The share of the write lock that long changes get."""

import asyncio
import gc
import time
from contextlib import suppress
from contextvars import Context

import pytest

from slotwise import NoFit, NotFound, SlotwiseError
from slotwise.model.access import AGENTS
from slotwise.model.records.registry import Change
from slotwise.server import operations, write_lock_shares
from slotwise.server.fair_queue import SERVER_PARTY, current_party
from slotwise.server.http.tracing import act_for
from slotwise.server.write_lock_shares import LONG_SECONDS, WritePacing
from tests.support.ledgers import running
from tests.support.memory import GPU, as_request, ask, gpus, host


@pytest.mark.parametrize(("cpu_seconds", "rest"), [(LONG_SECONDS, 0), (LONG_SECONDS + 0.1, 4.9), (60, 10)])
def test_a_project_rests_in_proportion_while_another_writes(cpu_seconds, rest):
    paced = WritePacing()
    paced.record("lab", cpu_seconds, 0)
    allowed = []
    for tenths in range(200):
        paced.record("other", 0.001, now := tenths / 10 + 0.01)
        assert paced.may_write("other", now)
        allowed += [now] * paced.may_write("lab", now)
    assert allowed[0] == pytest.approx(rest + 0.01)
    assert (paced.is_heavy("lab", 20), paced.is_heavy("lab", 31)) == (bool(rest), False)


def test_nobody_rests_for_the_server_or_for_a_project_that_has_stopped():
    paced = WritePacing()
    paced.record("other", 0, 0)
    paced.record("lab", 60, 1)
    assert not paced.may_write("lab", 1.5)
    paced.record(SERVER_PARTY, 60, 3)
    assert paced.may_write("lab", 3) and paced.may_write(SERVER_PARTY, 3)


def test_a_collection_is_charged_to_nobody(monkeypatch):
    readings = iter([1.0, 1.5, 7.5, 8.0])
    gc.disable()
    try:
        with monkeypatch.context() as patch:
            patch.setattr(write_lock_shares.time, "thread_time", lambda: next(readings))
            began = write_lock_shares.work_seconds()
            gc.collect(0)
            assert write_lock_shares.work_seconds() - began == pytest.approx(1)
    finally:
        gc.enable()


def test_others_pass_a_resting_project_which_then_gets_its_turn(store, monkeypatch):
    spent, order = [0.0], []
    monkeypatch.setattr(write_lock_shares, "work_seconds", lambda: spent[0])
    monkeypatch.setattr(write_lock_shares, "_ACTIVE_SECONDS", 600)
    monkeypatch.setattr(write_lock_shares, "_LONGEST_REST_SECONDS", 600)

    async def write(ledger, whose, cpu_seconds=0):
        def decide(_):
            spent[0] += cpu_seconds
            time.sleep(2 * LONG_SECONDS if cpu_seconds else 0)
            order.append(whose)
            return Change()

        current_party.set(whose)
        await ledger.change(decide)

    async def scenario():
        async with running(store) as ledger:
            await write(ledger, "other")
            await write(ledger, "lab", 60)
            resting = asyncio.create_task(write(ledger, "lab"))
            for _ in range(3):
                await write(ledger, "other")
            assert ledger.is_heavy("lab") and not ledger.is_heavy("other")
            monkeypatch.setattr(write_lock_shares, "_ACTIVE_SECONDS", 0)
            await resting

    asyncio.run(scenario())
    assert order == ["other", "lab", *["other"] * 3, "lab"]


def test_agents_that_share_a_token_do_not_rest_for_each_other():
    def party_of(host):
        act_for(AGENTS, "any", host)
        return current_party.get()

    assert len({Context().run(party_of, host) for host in ("a", "b", "a")}) == 2


def test_refusals_leave_nothing_for_the_collector(store):
    async def scenario():
        async with running(store, host("h", *gpus(1))) as ledger:
            gc.collect()
            gc.set_debug(gc.DEBUG_SAVEALL)
            for _ in range(5):
                with suppress(NotFound):
                    await operations.release_claim(ledger, "default", "absent", None)
                with suppress(NoFit):
                    await operations.create_claim(
                        ledger, "default", "large", as_request(ask(g=GPU | {"count": 2}))
                    )
            gc.collect()
            return [found for found in gc.garbage if isinstance(found, SlotwiseError)]

    try:
        assert asyncio.run(scenario()) == []
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
