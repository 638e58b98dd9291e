"""Serving the queue. Every server does, and the write lock lets only one of them have each turn."""

import asyncio
import time
from contextlib import suppress
from functools import partial

import structlog

from slotwise.commands.queue import take, turns
from slotwise.control.ledger import Ledger
from slotwise.control.operations import now
from slotwise.model.errors import Unavailable

_IDLE_SECONDS = 30  # what the first claim keeps is also reconsidered as time passes
_REST_SECONDS = 0.02

_log = structlog.get_logger()


async def dispatch(ledger: Ledger) -> None:
    while True:
        ledger.watchers.stirred.clear()
        if ledger.fleet.queue:
            began = time.monotonic()
            try:
                await _one_pass(ledger)
            except Unavailable:
                pass  # the write loop has logged it
            except Exception:
                _log.exception("the queue could not be served")
            await asyncio.sleep(
                _REST_SECONDS + time.monotonic() - began
            )  # it leaves half the time to requests
        with suppress(TimeoutError):
            async with asyncio.timeout(_IDLE_SECONDS):
                await ledger.watchers.stirred.wait()


async def _one_pass(ledger: Ledger) -> None:
    outlook, moment = ledger.fleet.outlook(), now()
    for turn in await asyncio.to_thread(lambda: list(turns(outlook, moment))):
        await ledger.change(partial(take, turn=turn, now=now()))
