"""Through these routes, a host checks a replica before it runs it, and releases it afterwards."""

from slotwise.api.request_context import NativeContext
from slotwise.api.route_declaration import HOST_PATH, NativeRoute
from slotwise.formats.names import read_name
from slotwise.ledger import hosted_replicas
from slotwise.model import limits
from slotwise.model.hosted_replicas import HostedReplica
from slotwise.server import operations
from slotwise.server.http.replies import Reply
from slotwise.server.http.roles import HOST_REPORTERS
from slotwise.views.hosted_replicas import hosted_replica_view


async def get_hosted_replica(context: NativeContext) -> Reply:
    """What a replica holds on this host, and how its claim stands."""
    fleet, host, (uuid, replica_id) = context.ledger.fleet, context.host_name, _read_query(context)
    claim, share = hosted_replicas.find_replica(fleet, host, uuid, replica_id)
    return Reply(200, hosted_replica_view(fleet.hosts[host], claim, share, replica_id))


async def release_hosted_replica(context: NativeContext) -> Reply:
    """Release a replica that is on this host, and its claim if that has no other."""
    host, (uuid, replica_id), now = context.host_name, _read_query(context), operations.now()
    await context.ledger.change(
        lambda fleet: hosted_replicas.release_replica(fleet, host, uuid, replica_id, now)
    )
    return Reply(204)


def _read_query(context: NativeContext) -> tuple[str, int]:
    """Return the claim's uuid and the replica's id."""
    return read_name(context.query["claim"]).lower(), context.query["id"].integer(0, limits.AMOUNT)


_PATH = f"{HOST_PATH}/replica"
_QUERY = {"claim": "The claim's uuid.", "id": "The id of the replica, or of a move's destination."}
_NOT_FOUND = {404: "There is no such replica on this host."}

ROUTES = (
    NativeRoute(
        "GET",
        _PATH,
        get_hosted_replica,
        {200: "The replica."} | _NOT_FOUND,
        reply_type=HostedReplica,
        query=_QUERY,
        roles=HOST_REPORTERS,
    ),
    NativeRoute(
        "DELETE",
        _PATH,
        release_hosted_replica,
        {204: "Released.", 409: "`refused`"} | _NOT_FOUND,
        query=_QUERY,
        roles=HOST_REPORTERS,
    ),
)
