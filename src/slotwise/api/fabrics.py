"""These routes show and set the fleet's fabric."""

from slotwise.api.request_context import NativeContext
from slotwise.api.route_declaration import NativeRoute
from slotwise.formats.fabrics import read_fabric
from slotwise.ledger.fabrics import set_fabric
from slotwise.model.fabrics import Fabric
from slotwise.server.http.replies import Reply
from slotwise.server.http.roles import VIEWERS


async def get_fabric(context: NativeContext) -> Reply:
    """Show the fleet's levels."""
    return Reply(200, Fabric(context.ledger.fleet.hosts.levels))


async def put_fabric(context: NativeContext) -> Reply:
    """Set the fleet's levels, the widest first. New gangs are then compact on them. No claim moves."""
    fabric = await context.parse_body(read_fabric)
    await context.ledger.change(lambda fleet: set_fabric(fleet, fabric))
    return Reply(200, fabric)


_PATH = "/v1/fabric"

ROUTES = (
    NativeRoute("GET", _PATH, get_fabric, {200: "The fabric."}, None, Fabric, roles=VIEWERS),
    NativeRoute("PUT", _PATH, put_fabric, {200: "The fabric."}, Fabric, Fabric),
)
