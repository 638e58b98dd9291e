"""Assembles a server from its sockets, store, ledger and applications, and runs it."""

import asyncio
import gc
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import structlog
import uvicorn
import uvloop
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope

from slotwise.api.app import NativeApi
from slotwise.assembly.listeners import (
    ServerTls,
    bind,
    listen_addresses,
    raise_open_file_limit,
    read_tls,
    url_of,
)
from slotwise.assembly.option_files import read_bytes
from slotwise.assembly.options import ServeOptions, database_location
from slotwise.client import local_files
from slotwise.console.app import Console
from slotwise.console.sessions import Sessions
from slotwise.console.urls import ROOT, url
from slotwise.formats.fields import Field
from slotwise.formats.syntax import decode_text
from slotwise.formats.times import read_duration
from slotwise.model.errors import Unavailable, requiring_extra
from slotwise.openstack.auth.settings import OpenStackSettings
from slotwise.openstack.auth.without_keystone import OwnTokens
from slotwise.openstack.cyborg.api import routes as accelerator_routes
from slotwise.openstack.cyborg.api.app import CyborgApi
from slotwise.openstack.cyborg.binder import Binder
from slotwise.openstack.placement.api import policy as placement_policy
from slotwise.openstack.placement.api.app import PlacementApi
from slotwise.server.authentication import TokenAuthenticator
from slotwise.server.background.outage_check import OutageCheck
from slotwise.server.background.queue_dispatcher import dispatch
from slotwise.server.background.reservation_keeper import ReservationKeeper
from slotwise.server.background.snapshot_keeper import SnapshotKeeper
from slotwise.server.background.watchdog import Watchdog
from slotwise.server.bookmarks import Bookmarks
from slotwise.server.database_reader import DatabaseReader
from slotwise.server.event_followers import EventFollowers
from slotwise.server.http.application import Application
from slotwise.server.http.connections import HttpConnection
from slotwise.server.http.tracing import traced
from slotwise.server.metrics import Metrics
from slotwise.server.services import Services
from slotwise.server.usage_reader import UsageReader
from slotwise.server.write_path import Ledger
from slotwise.store.opening import loggable_location, open_reader, open_store

Companion = Callable[[str, str, str, threading.Event], None]
"""Runs in a thread beside the server, given its URL, its token, a sign-in link and the signal to stop."""

_PLACEMENT_PREFIX, _ACCELERATOR_PREFIX = "/placement", "/accelerator"
# This is longer than clients keep a connection, so that none sends into one that is closing.
_KEEP_ALIVE_SECONDS = 75
_SHUTDOWN_GRACE_SECONDS = 10
# A search makes many objects that die with it, and collecting them sooner is wasted work.
_GC_THRESHOLD = 100_000

_log = structlog.get_logger()


def run_server(options: ServeOptions, companion: Companion | None = None) -> None:
    """Serve until a signal comes, or the companion ends."""
    db, addresses, tls = database_location(options.db), listen_addresses(options), read_tls(options)
    silent_after_seconds = read_duration(Field(options.silent_after, "--silent-after"))
    keep_events = timedelta(seconds=read_duration(Field(options.keep_events, "--keep-events")))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        listeners = [stack.enter_context(bind(address)) for address in addresses]
        urls, admin_token = [url_of(listener, tls) for listener in listeners], local_files.admin_token()
        configured_settings = _read_placement_conf(
            options.placement_config, all(address.is_loopback for address in addresses)
        )
        gc.disable()  # Loading makes millions of objects, and no garbage.
        ledger = Ledger(store := stack.enter_context(open_store(db)))
        archive = stack.enter_context(closing(DatabaseReader(ledger, stack.enter_context(open_reader(db)))))
        watchdog = Watchdog(ledger, silent_after_seconds, keep_events)
        services = Services(
            ledger,
            TokenAuthenticator(ledger, admin_token, local_files.environment_token("SLOTWISE_AGENTS_TOKEN")),
            watchdog,
            archive,
            stack.enter_context(closing(UsageReader(ledger, stack.enter_context(open_reader(db))))),
            Metrics(ledger),
            EventFollowers(ledger, archive),
            Bookmarks(ledger),
            OutageCheck(ledger, watchdog.heartbeat_seconds, store.last_uptime_mark()),
        )
        settings = configured_settings or OpenStackSettings(OwnTokens(services.callers))
        gc.freeze()  # What is loaded by now lives on, and need never be scanned again.
        gc.set_threshold(_GC_THRESHOLD)
        gc.enable()
        stack.enter_context(local_files.announcing_server(urls[0], tls.certificate if tls else None))
        for notice in settings.notices:
            _log.warning(notice)
        token_source = (
            "$SLOTWISE_TOKEN"
            if local_files.environment_token()
            else str(local_files.state_folder() / "token")
        )
        placement_url = urls[1] if options.placement_listen else urls[0] + _PLACEMENT_PREFIX
        _log.info(
            "serving", url=urls[0], placement=placement_url, db=loggable_location(db), token_from=token_source
        )
        sessions = Sessions(services.callers, admin_token)
        sign_in_link = urls[0] + url("sign-in", code=sessions.new_link_code()) if companion else ""
        config = _uvicorn_config(
            _root_application(services, sessions, settings, listeners[0].getsockname()[1]), tls
        )
        binder = Binder(ledger, settings.nova, settings.expiry_seconds)
        with suppress(KeyboardInterrupt):
            uvloop.run(
                _serve(
                    services,
                    binder,
                    config,
                    listeners,
                    partial(companion or _idle, urls[0], admin_token, sign_in_link),
                )
            )


def _read_placement_conf(path: Path | None, on_loopback: bool) -> OpenStackSettings | None:
    if path is None:
        return None
    with requiring_extra("openstack", "--placement-config"):
        from slotwise.openstack.auth.placement_conf import read_settings
    rules = placement_policy.RULES | accelerator_routes.RULES
    return read_settings(path, decode_text(read_bytes(path), str(path)), rules, on_loopback=on_loopback)


def _root_application(
    services: Services, sessions: Sessions, settings: OpenStackSettings, main_port: int
) -> ASGIApp:
    """Send each request to one application, by its port and then by the first segment of its path."""
    ledger = services.ledger
    native_api, console = NativeApi(services), Console(services, sessions)
    placement_on_own_port = PlacementApi(ledger, settings, "")
    by_first_segment: dict[str, Application[Any]] = {
        _PLACEMENT_PREFIX: PlacementApi(ledger, settings, _PLACEMENT_PREFIX),
        _ACCELERATOR_PREFIX: CyborgApi(ledger, settings, _ACCELERATOR_PREFIX),
        ROOT: console,
        "/": console,
    }

    async def forward(scope: Scope, receive: Receive) -> Response:
        application: Application[Any] = placement_on_own_port
        if scope["server"][1] == main_port:
            first_segment = "/" + scope["path"].removeprefix("/").partition("/")[0]
            application = by_first_segment.get(first_segment, native_api)
        try:
            if application is not native_api:  # That one lets agents through.
                await services.outage_check.wait()
        except Unavailable as error:
            return PlainTextResponse(error.detail, error.status, {"Retry-After": "1"})
        return await application.respond(application.new_context(scope, receive))

    return traced(forward, services.metrics)


def _uvicorn_config(application: ASGIApp, tls: ServerTls | None) -> uvicorn.Config:
    config = uvicorn.Config(
        application,
        http=HttpConnection.limited_to(raise_open_file_limit()),
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_GRACE_SECONDS,
    )
    config.load()
    config.ssl = tls.context if tls else None
    return config


class _StoppableServer(uvicorn.Server):
    """Ends the companion and the requests that wait first, so that they do not hold up a shutdown."""

    def __init__(self, config: uvicorn.Config, services: Services, stop: threading.Event) -> None:
        super().__init__(config)
        self._services, self._stop = services, stop

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._stop.set()
        self._services.ledger.long_polls.close()
        self._services.outage_check.close()
        await super().shutdown(sockets)


async def _serve(
    services: Services,
    binder: Binder,
    config: uvicorn.Config,
    listeners: list[socket.socket],
    companion: Callable[[threading.Event], None],
) -> None:
    server = _StoppableServer(config, services, stop := threading.Event())
    async with services.ledger.running():
        background_work = asyncio.create_task(_run_background_work(services, binder))
        companion_task = asyncio.create_task(asyncio.to_thread(companion, stop))
        companion_task.add_done_callback(lambda _: setattr(server, "should_exit", True))
        try:
            await server.serve(listeners)
        finally:
            stop.set()
            background_work.cancel()
        await companion_task  # This raises the exception that ended it, if one did.


async def _run_background_work(services: Services, binder: Binder) -> None:
    await services.outage_check.run()
    await asyncio.gather(
        services.watchdog.run(),
        dispatch(services.ledger),
        ReservationKeeper(services.ledger).run(),
        SnapshotKeeper(services.ledger).run(),
        binder.run(),
    )


def _idle(_url: str, _token: str, _link: str, stop: threading.Event) -> None:
    stop.wait()
