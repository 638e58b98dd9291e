"""Assembling a server: socket, store, ledger and API."""

import asyncio
import gc
import ipaddress
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import structlog
import uvicorn
import uvloop
from starlette.types import ASGIApp, Receive, Scope, Send

from slotwise.api.native.app import application
from slotwise.api.placement.app import Placement
from slotwise.api.placement.gates import AdminToken
from slotwise.api.placement.settings import Settings
from slotwise.cli.options import ServeOptions, database, read_bytes
from slotwise.client import local
from slotwise.control.ledger import Ledger
from slotwise.documents.syntax import decode
from slotwise.model.errors import BadInput, extra
from slotwise.store.opening import open_store, without_secrets

Companion = Callable[[str, str, threading.Event], None]
"""Runs in a thread beside the server, given its URL, its token and the signal to stop."""

_PLACEMENT = "/placement"
_GRACE_SECONDS = 10
_YOUNG_OBJECTS = 100_000  # a search makes many that die with it, and collecting them sooner is wasted

_log = structlog.get_logger()


def run_server(options: ServeOptions, companion: Companion | None = None) -> None:
    db = database(options.db)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        listeners = [stack.enter_context(_bind("--listen", options.listen or local.DEFAULT_LISTEN))]
        if options.placement_listen:
            listeners.append(stack.enter_context(_bind("--placement-listen", options.placement_listen)))
        ports = [listener.getsockname()[1] for listener in listeners]
        if len(set(ports)) < len(ports):
            raise BadInput("--placement-listen needs a port of its own. Pick another.")
        token, url = local.admin_token(), _url(listeners[0])
        settings = _placement_settings(options.placement_config, token, all(map(_is_loopback, listeners)))
        ledger = Ledger(stack.enter_context(open_store(db)))
        gc.freeze()  # what is loaded by now lives on, and need never be scanned again
        gc.set_threshold(_YOUNG_OBJECTS)
        stack.enter_context(local.announced(url))
        for notice in settings.notices:
            _log.warning(notice)
        if not all(map(_is_loopback, listeners)):
            _log.warning(
                "listening off loopback in plain HTTP: put a TLS proxy in front, or tokens can be read"
            )
        token_source = "$SLOTWISE_TOKEN" if local.environment_token() else str(local.state_folder() / "token")
        placement = _url(listeners[1]) if options.placement_listen else url + _PLACEMENT
        _log.info("serving", url=url, placement=placement, db=without_secrets(db), token_from=token_source)
        with suppress(KeyboardInterrupt):
            uvloop.run(_serve(ledger, _doors(ledger, token, settings, ports[0]), listeners, token, companion))


def _placement_settings(path: Path | None, token: str, on_loopback: bool) -> Settings:
    if path is None:
        return Settings(AdminToken(token))
    with extra("openstack", "--placement-config"):
        from slotwise.api.placement.config import read_settings
    return read_settings(path, decode(read_bytes(path), str(path)), on_loopback=on_loopback)


def _doors(ledger: Ledger, token: str, settings: Settings, main_port: int) -> ASGIApp:
    native = application(ledger, token)
    below, apart = Placement(ledger, settings, _PLACEMENT), Placement(ledger, settings, "")

    async def doors(scope: Scope, receive: Receive, send: Send) -> None:
        door = below if f"{scope['path']}/".startswith(f"{_PLACEMENT}/") else native
        await (door if scope["server"][1] == main_port else apart)(scope, receive, send)

    return doors


async def _serve(
    ledger: Ledger, doors: ASGIApp, listeners: list[socket.socket], token: str, companion: Companion | None
) -> None:
    config = uvicorn.Config(
        doors,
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
        beside = asyncio.create_task(asyncio.to_thread(companion or _idle, _url(listeners[0]), token, stop))
        beside.add_done_callback(lambda _: setattr(server, "should_exit", True))
        try:
            await server.serve(listeners)
        finally:
            stop.set()
        await beside  # raises what ended it


def _idle(_url: str, _token: str, stop: threading.Event) -> None:
    stop.wait()


def _bind(flag: str, listen: str) -> socket.socket:
    host, colon, port = listen.rpartition(":")
    if not (port.isascii() and port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
        raise BadInput(f"{flag}: {listen!r} is not HOST:PORT. Write it like {local.DEFAULT_LISTEN}.")
    host = host.strip("[]") if colon and host else "127.0.0.1"
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, int(port)), family=family, backlog=2048)
    except (OSError, TypeError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise BadInput(f"{flag}: cannot listen on {listen}: {cause}. Pick another address or port.") from None


def _is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
