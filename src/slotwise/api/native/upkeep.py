"""Routes about the ledger as a whole."""

import asyncio

from slotwise.api.bodies import read_body
from slotwise.api.native.calls import READERS, Call, Reply, Route
from slotwise.commands.placement import snapshots
from slotwise.control import operations
from slotwise.documents.snapshots import read_snapshot
from slotwise.model import limits
from slotwise.model.answers import Verdict
from slotwise.model.placement import Snapshot


async def export_placement(call: Call) -> Reply:
    """All that the ledger holds, as Placement sees it."""
    return Reply(200, await asyncio.to_thread(snapshots.snapshot, call.ledger.fleet.copy()))


async def import_placement(call: Call) -> Reply:
    """Add all that a Placement service holds, or nothing."""
    copy = await asyncio.to_thread(read_snapshot, await read_body(call.http, limits.IMPORT_BYTES))
    await operations.restore(call.ledger, copy)
    return Reply(204)


async def verify(call: Call) -> Reply:
    """Check the ledger's invariants, and this server's memory against the database."""
    return Reply(200, await call.services.archive.verify())


async def metrics(call: Call) -> Reply:
    """Metrics, in Prometheus's text format."""
    return Reply(200, await call.services.metrics.scrape())


ROUTES = (
    Route("GET", "/v1/placement", export_placement, {200: "The snapshot."}, reply=Snapshot, roles=READERS),
    Route("POST", "/v1/placement", import_placement, {204: "Added.", 409: "`name_taken`"}, Snapshot),
    Route("POST", "/v1/verification", verify, {200: "What was found."}, reply=Verdict),
    Route("GET", "/metrics", metrics, {200: "The metrics."}, roles=READERS, from_memory=True),
)
