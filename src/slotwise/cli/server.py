"""Assembling a server: socket, store, ledger and API."""

import asyncio
import gc
import ipaddress
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import structlog
import uvicorn
import uvloop

from slotwise.api.native.app import application
from slotwise.client import local
from slotwise.control.ledger import Ledger
from slotwise.model.errors import BadInput
from slotwise.store import sqlite
from slotwise.store.store import Store

Companion = Callable[[str, str, threading.Event], None]
"""Runs in a thread beside the server, given its URL, its token and the signal to stop."""

_GRACE_SECONDS = 10

_log = structlog.get_logger()


def run_server(listen: str | None, db: str | None, companion: Companion | None = None) -> None:
    db = db or str(local.state_folder() / "ledger.db")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _bind(listen or local.DEFAULT_LISTEN) as listener, sqlite.connect(db) as connection:
        token, url = local.admin_token(), _url(listener)
        ledger = Ledger(Store(connection))
        gc.freeze()  # what is loaded by now lives on, and need never be scanned again
        token_source = "$SLOTWISE_TOKEN" if local.environment_token() else str(local.state_folder() / "token")
        with local.announced(url), suppress(KeyboardInterrupt):
            _log.info("serving", url=url, db=db, token_from=token_source)
            uvloop.run(_serve(ledger, listener, token, companion))


async def _serve(ledger: Ledger, listener: socket.socket, token: str, companion: Companion | None) -> None:
    config = uvicorn.Config(
        application(ledger, token),
        http="httptools",
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server, stop = uvicorn.Server(config), threading.Event()
    async with ledger.running():
        beside = asyncio.create_task(asyncio.to_thread(companion or _idle, _url(listener), token, stop))
        beside.add_done_callback(lambda _: setattr(server, "should_exit", True))
        try:
            await server.serve([listener])
        finally:
            stop.set()
        await beside  # raises what ended it


def _idle(_url: str, _token: str, stop: threading.Event) -> None:
    stop.wait()


def _bind(listen: str) -> socket.socket:
    host, colon, port = listen.rpartition(":")
    if not (port.isascii() and port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
        raise BadInput(f"--listen: {listen!r} is not HOST:PORT. Write it like {local.DEFAULT_LISTEN}.")
    host = host.strip("[]") if colon and host else "127.0.0.1"
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, int(port)), family=family, backlog=2048)
    except (OSError, TypeError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise BadInput(
            f"--listen: cannot listen on {listen}: {cause}. Pick another address or port."
        ) from None
    if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        _log.warning("listening off loopback in plain HTTP: put a TLS proxy in front, or tokens can be read")
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
