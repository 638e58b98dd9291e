"""This handler takes in what another Cyborg service holds. Cyborg has no such route."""

import asyncio
from collections.abc import Callable

from slotwise.model.records.registry import Change
from slotwise.openstack.cyborg.api.request_context import CyborgContext
from slotwise.openstack.cyborg.commands.imports import import_copy
from slotwise.openstack.cyborg.copies import ImportResult, read_copy
from slotwise.server.http.replies import Reply
from slotwise.state.fleet import Fleet


async def import_cyborg(context: CyborgContext) -> Reply:
    now = context.clock.now
    copy = await asyncio.to_thread(lambda: read_copy(context.parse_body(), now))

    def command(fleet: Fleet) -> tuple[Change, Callable[[], ImportResult]]:
        change, result = import_copy(fleet, copy, now)
        return change, lambda: result

    return Reply(200, await context.ledger.write(command))
