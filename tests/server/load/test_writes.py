"""What one request may not do to the others of its batch, or to later ones."""

import asyncio
import json
import signal

import pytest

from slotwise import Client, NotFound
from slotwise.ledger import hosts
from slotwise.model.records.registry import Change
from slotwise.server import operations
from slotwise.server.batch_writer import BatchWriter, Write
from slotwise.server.disconnects import HungUp, caller_presence
from slotwise.server.write_lock_shares import LONG_SECONDS, work_seconds
from slotwise.server.write_path import Ledger
from tests.server.load.services import native_api
from tests.server.load.wire import connect, request
from tests.support.ledgers import running
from tests.support.memory import as_host, host
from tests.support.processes import eventually


def test_the_agents_token_reads_what_another_server_wrote(store, location):
    async def scenario():
        async with running(store) as ledger, native_api(ledger, location, "agents") as http:
            BatchWriter(store).commit(
                [Write("other", lambda fleet: (hosts.report(fleet, as_host(host("h"))), dict))]
            )
            store.is_shared = True
            return (await http.get("/v1/hosts/h")).status_code

    assert asyncio.run(scenario()) == 200


def test_a_reply_that_raises_fails_only_its_own_request(store):
    def refuse():
        raise NotFound("There is no such thing.")

    async def scenario():
        async with running(store) as ledger:
            return await asyncio.gather(
                ledger.write(lambda fleet: (hosts.report(fleet, as_host(host("a"))), refuse)),
                operations.report_host(ledger, as_host(host("b"))),
                return_exceptions=True,
            )

    failure, (status, _) = asyncio.run(scenario())
    assert (failure.status, json.loads(status)["name"]) == (500, "b") and "was carried out" in failure.detail
    assert list(Ledger(store).fleet.host_names) == ["a", "b"]


def test_a_caller_that_leaves_while_its_write_waits_changes_nothing(store):
    callers = ["one"]

    def outlast_the_caller(_):
        deadline = work_seconds() + 2 * LONG_SECONDS
        while work_seconds() < deadline:
            callers.clear()
        return Change()

    async def scenario():
        async with running(store) as ledger:
            before = asyncio.create_task(ledger.change(outlast_the_caller))
            await asyncio.sleep(0)
            caller_presence.set(lambda: bool(callers))
            with pytest.raises(HungUp):
                await operations.report_host(ledger, as_host(host("h")))
            await before

    asyncio.run(scenario())
    assert not Ledger(store).fleet.host_names


def test_a_long_write_is_charged_for_being_stored_too(store, monkeypatch):
    def after_long_work(function):
        def slow(*arguments):
            deadline = work_seconds() + 2 * LONG_SECONDS
            while work_seconds() < deadline:
                pass
            return function(*arguments)

        return slow

    monkeypatch.setattr(store, "write", after_long_work(store.write))
    command = after_long_work(lambda fleet: (hosts.report(fleet, as_host(host("h"))), dict))
    (charged_seconds,) = BatchWriter(store).commit([Write("a", command)]).cpu_seconds
    assert charged_seconds > 3.5 * LONG_SECONDS


def test_a_server_that_wakes_drops_the_writes_that_were_given_up(user):
    with user.serving() as server, Client(user.url, token=user.token) as client:
        assert not list(client.hosts())
        server.send_signal(signal.SIGSTOP)
        with connect(user.url) as link:
            link.sendall(request("PUT", "/v1/hosts/late", user.token, {"name": "late"}))
        server.send_signal(signal.SIGCONT)
        eventually(lambda: "/v1/hosts/late" in server.log.read_text())
        assert not list(client.hosts())
