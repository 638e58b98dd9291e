"""Callers that are silent or slow keep nobody out."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import pytest
import uvicorn
import uvloop
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from uvicorn.server import ServerState

from slotwise.model import limits
from slotwise.server.http.connections import HttpConnection

_GET = b"GET / HTTP/1.1\r\n\r\n"


class Site:
    """/slow answers once it is let, and /refuse without reading the body."""

    def __init__(self):
        self.state, self.is_asked, self.may_answer = ServerState(), asyncio.Event(), asyncio.Event()
        self.writers = []

    async def __call__(self, scope, receive, send):
        if scope["path"] != "/refuse":
            with suppress(ClientDisconnect):
                await Request(scope, receive).body()
        if scope["path"] == "/slow":
            self.is_asked.set()
            await self.may_answer.wait()
        await Response(bytes(2**25) if scope["path"] == "/large" else b"done")(scope, receive, send)

    async def connect(self, data=b""):
        reader, writer = await asyncio.open_connection(*self.address)
        writer.write(data)
        self.writers.append(writer)
        return reader, writer


@asynccontextmanager
async def serving(most=100, keep_alive=3600):
    site, protocol = Site(), HttpConnection.limited_to(most)
    config = uvicorn.Config(
        site, ws="none", log_config=None, timeout_keep_alive=keep_alive, proxy_headers=False
    )
    listener = await asyncio.get_running_loop().create_server(
        lambda: protocol(config, site.state, {}), "127.0.0.1", 0
    )
    site.address = listener.sockets[0].getsockname()
    try:
        async with asyncio.timeout(30):
            yield site
    finally:
        for writer in site.writers:
            writer.transport.abort()
        listener.close()
        while site.state.connections:
            await asyncio.sleep(0.001)


async def rest_of(reader):
    """Returns only if the server closes the connection."""
    with suppress(ConnectionResetError):
        return await reader.read()
    return b""


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(limits, "TRANSFER_SECONDS", 0.05)


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"GET / HTTP/1.1\r\n",
        b"PUT / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf",
        b"PUT /refuse HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf",
    ],
)
def test_a_request_that_does_not_arrive_loses_its_connection(impatient, sent):
    async def scenario():
        async with serving() as site:
            reader, _ = await site.connect(sent)
            await rest_of(reader)
            assert not site.state.connections

    uvloop.run(scenario())


def test_a_trickle_of_bytes_earns_no_time(impatient):
    async def scenario():
        async with serving() as site:
            reader, writer = await site.connect(_GET)
            closed = asyncio.create_task(rest_of(reader))
            while not (closed.done() or writer.is_closing()):
                writer.write(b"\r\n")
                await asyncio.sleep(0.005)
            await closed
            assert not site.state.connections

    uvloop.run(scenario())


def test_a_reply_that_is_not_read_loses_its_connection(monkeypatch):
    async def scenario():
        async with serving() as site:
            reader, writer = await site.connect(_GET)
            await reader.readuntil(b"done")
            monkeypatch.setattr(limits, "TRANSFER_SECONDS", 0)
            monkeypatch.setattr(limits, "BYTES_A_SECOND", 2**40)
            writer.write(b"GET /large HTTP/1.1\r\n\r\n")
            while site.state.connections:
                await asyncio.sleep(0.001)
            assert len(await rest_of(reader)) < 2**25

    uvloop.run(scenario())


def test_a_whole_request_may_wait_for_its_reply(monkeypatch):
    async def scenario():
        async with serving() as site:
            reader, writer = await site.connect(_GET)
            await reader.readuntil(b"done")
            monkeypatch.setattr(limits, "TRANSFER_SECONDS", 0)
            writer.write(b"GET /slow HTTP/1.1\r\n\r\n")
            await site.is_asked.wait()
            await rest_of((await site.connect())[0])
            site.may_answer.set()
            assert b" 200 " in await reader.readuntil(b"done")

    uvloop.run(scenario())


def test_a_connection_is_closed_once_it_has_been_idle_but_not_while_it_is_served():
    async def scenario():
        async with serving(keep_alive=0.05) as site:
            busy, _ = await site.connect(_GET + b"GET /slow HTTP/1.1\r\n\r\n")
            idle, _ = await site.connect(_GET)
            assert (await rest_of(idle)).endswith(b"done")
            site.may_answer.set()
            assert (await rest_of(busy)).count(b"done") == 2

    uvloop.run(scenario())


def test_what_no_body_follows_is_not_held_back():
    async def scenario():
        async with serving() as site:
            reader, writer = await site.connect(b"HEAD / HTTP/1.1\r\n\r\n")
            assert b" 200 " in await reader.readuntil(b"\r\n\r\n")
            writer.write(b"PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n")
            assert b" 100 " in await reader.readuntil(b"\r\n\r\n")
            writer.write(b"x")
            assert b" 200 " in await reader.readuntil(b"done")

    uvloop.run(scenario())


def test_a_full_server_closes_silent_connections_and_keeps_those_that_it_serves():
    async def scenario():
        async with serving(most=3) as site:
            poll, _ = await site.connect(b"GET /slow HTTP/1.1\r\n\r\n")
            await site.is_asked.wait()
            silent = [(await site.connect())[0] for _ in range(10)]
            newcomer, _ = await site.connect(_GET)
            site.may_answer.set()
            for reader in (newcomer, poll):
                assert b" 200 " in await reader.readuntil(b"done")
            assert [await rest_of(reader) for reader in silent[:9]] == [b""] * 9

    uvloop.run(scenario())


def test_headers_are_bounded_and_bodies_do_not_count_as_such():
    async def scenario():
        async with serving() as site:
            size = 2 * limits.HEAD_BYTES
            reader, writer = await site.connect(
                b"PUT / HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % size + bytes(size)
            )
            assert b" 200 " in await reader.readuntil(b"done")
            writer.write(b"GET / HTTP/1.1\r\nX: ".ljust(limits.HEAD_BYTES + 1, b"x"))
            assert b"headers are over 256 KiB" in await rest_of(reader)

    uvloop.run(scenario())


def test_the_soft_limit_on_files_is_raised_to_the_hard_one():
    program = """
from resource import RLIMIT_NOFILE, getrlimit, setrlimit
from slotwise.assembly.listeners import raise_open_file_limit
setrlimit(RLIMIT_NOFILE, (256, 1024))
print(raise_open_file_limit(), *getrlimit(RLIMIT_NOFILE))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "896 1024 1024\n"
