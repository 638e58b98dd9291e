"""The commands that keep running: the server, the agent, and both in one."""

import signal
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import Annotated

from cyclopts import Parameter, validators

from slotwise.cli.machine import MachineOptions
from slotwise.cli.options import ServeOptions, Server
from slotwise.cli.output import warn

Interval = Annotated[
    float,
    Parameter(
        help="Seconds between looks at the machine. Default: 5", validator=validators.Number(gt=0, lte=86400)
    ),
]


def serve(*, options: ServeOptions = ServeOptions()) -> None:
    """Run the server. $SLOTWISE_TOKEN is the admin token; without it, the first start writes one."""
    from slotwise.cli.server import run_server

    _log_to_stderr()
    run_server(options)


def agent(
    *,
    machine: MachineOptions = MachineOptions(),
    once: Annotated[bool, Parameter(help="Report once, and exit.")] = False,
    interval: Interval = 5,
    server: Server = Server(),
) -> None:
    """Report this machine to a server, and again when it changes. It never writes to the machine."""
    from slotwise.agent.reporter import Reporter

    _log_to_stderr()
    with server.connect() as client:
        reporter = Reporter(machine.observe, client)
        if once:
            reporter.report()
            for warning in reporter.warnings:
                warn(f"warning: {warning}")
            return
        stop = threading.Event()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            reporter.run(interval, stop)


def up(
    *,
    options: ServeOptions = ServeOptions(),
    machine: MachineOptions = MachineOptions(),
    interval: Interval = 5,
    example: Annotated[bool, Parameter(help="Also load a made-up fleet, and place a claim on it.")] = False,
) -> None:
    """Run a server and this machine's agent in one process."""
    from slotwise.cli.server import run_server

    _log_to_stderr()
    machine.observe()  # a bad config stops it before the ledger is touched
    run_server(options, partial(_beside_the_server, machine, interval, example))


def _beside_the_server(
    machine: MachineOptions, interval: float, example: bool, url: str, token: str, stop: threading.Event
) -> None:
    from slotwise.agent.reporter import Reporter
    from slotwise.cli.example import demonstrate
    from slotwise.client.client import Client

    with Client(url, token=token) as client:
        reporter = Reporter(machine.observe, client)
        reporter.report()
        if example:
            demonstrate(client)
        reporter.run(interval, stop)


def _log_to_stderr() -> None:
    import structlog

    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="%Y-%m-%d %H:%M:%S"),
            structlog.dev.ConsoleRenderer(
                colors=sys.stderr.isatty(), pad_event_to=0, exception_formatter=structlog.dev.plain_traceback
            ),
        ],
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
