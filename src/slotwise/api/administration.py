"""These routes deal with the ledger as a whole: imports, verification, restores and metrics."""

import asyncio
from collections.abc import Callable

from slotwise.api.request_context import NativeContext
from slotwise.api.route_declaration import NativeRoute
from slotwise.formats.placement_snapshots import read_snapshot
from slotwise.model import limits
from slotwise.model.answers import Verdict
from slotwise.model.placement import Snapshot
from slotwise.model.records.registry import Change
from slotwise.model.restore_safeguards import Unconfirmed, confirm_restores, confirm_tokens, find_unconfirmed
from slotwise.openstack.placement.commands import snapshots
from slotwise.server import operations
from slotwise.server.http.replies import Reply
from slotwise.server.http.roles import READERS
from slotwise.state.fleet import Fleet

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


async def export_placement(context: NativeContext) -> Reply:
    """All that the ledger holds, as Placement sees it."""
    return Reply(200, await asyncio.to_thread(snapshots.export_snapshot, context.ledger.fleet.copy()))


async def import_placement(context: NativeContext) -> Reply:
    """Add all that a Placement service holds, or nothing."""
    snapshot = await asyncio.to_thread(read_snapshot, await context.read_body(limits.IMPORT_BYTES))
    now = operations.now()
    await context.ledger.change(lambda fleet: snapshots.import_snapshot(fleet, snapshot, now))
    return Reply(204)


async def verify(context: NativeContext) -> Reply:
    """Check the ledger's invariants, and this server's memory against the database."""
    return Reply(200, await context.services.archive.verify())


async def list_unconfirmed(context: NativeContext) -> Reply:
    """The hosts and tokens that are out of use since a restore."""
    return Reply(200, _withheld_since_restore(context.ledger.fleet))


async def confirm_restore(context: NativeContext) -> Reply:
    """Put the hosts and tokens that a restore has withheld back in use."""
    tokens_only = context.query["tokens_only"].boolean()

    def confirm(fleet: Fleet) -> tuple[Change, Callable[[], Unconfirmed]]:
        withheld, credentials = _withheld_since_restore(fleet), fleet.credentials.values()
        if tokens_only:
            return confirm_tokens(credentials), lambda: Unconfirmed((), withheld.tokens)
        return confirm_restores(fleet.providers.values(), credentials, fleet.restores), lambda: withheld

    return Reply(200, await context.ledger.write(confirm, lambda *_: Unconfirmed((), ())))


def _withheld_since_restore(fleet: Fleet) -> Unconfirmed:
    roots = (host.root_provider for host in fleet.hosts.walk(fleet.hosts.all_hosts))
    return find_unconfirmed(roots, fleet.credentials.values())


async def metrics(context: NativeContext) -> Reply:
    """Metrics, in Prometheus's text format."""
    return Reply(200, await context.services.metrics.scrape(), media_type=_PROMETHEUS_TEXT)


ROUTES = (
    NativeRoute(
        "GET", "/v1/placement", export_placement, {200: "The snapshot."}, reply_type=Snapshot, roles=READERS
    ),
    NativeRoute("POST", "/v1/placement", import_placement, {204: "Added.", 409: "`name_taken`"}, Snapshot),
    NativeRoute(
        "POST", "/v1/verification", verify, {200: "What was found."}, reply_type=Verdict, is_read_only=True
    ),
    NativeRoute("GET", "/v1/restore", list_unconfirmed, {200: "What is withheld."}, reply_type=Unconfirmed),
    NativeRoute(
        "POST",
        "/v1/restore/confirmation",
        confirm_restore,
        {200: "What is back in use."},
        reply_type=Unconfirmed,
        query={"tokens_only": "`true` leaves the hosts withheld."},
    ),
    NativeRoute("GET", "/metrics", metrics, {200: "The metrics."}, roles=READERS, answers_from_memory=True),
)
