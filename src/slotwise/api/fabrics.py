"""These routes show, set and import the fleet's fabric."""

from slotwise.api.request_context import NativeContext
from slotwise.api.route_declaration import NativeRoute
from slotwise.formats.fabric_files.layouts import read_fabric_file, read_layout
from slotwise.formats.fabrics import read_fabric
from slotwise.ledger.fabrics import import_layout, set_fabric
from slotwise.model import limits
from slotwise.model.fabric_imports import FabricDiff, FabricFile, Layout
from slotwise.model.fabrics import Fabric
from slotwise.server.http.replies import Reply
from slotwise.server.http.roles import VIEWERS
from slotwise.views.fabric_diffs import diff_layout


async def get_fabric(context: NativeContext) -> Reply:
    """Show the fleet's levels."""
    return Reply(200, Fabric(context.ledger.fleet.hosts.levels))


async def put_fabric(context: NativeContext) -> Reply:
    """Set the fleet's levels, the widest first. New gangs are then compact on them. No claim moves."""
    fabric = await context.parse_body(read_fabric)
    await context.ledger.change(lambda fleet: set_fabric(fleet, fabric))
    return Reply(200, fabric)


async def diff_fabric(context: NativeContext) -> Reply:
    """Show the labels and levels that a file would give the fleet, and change nothing."""
    layout, _ = await _read_layout(context)
    return Reply(200, await context.ledger.search(lambda hosts: diff_layout(hosts, layout), brief=True))


async def import_fabric(context: NativeContext) -> Reply:
    """Set the labels and levels that a file gives: all of them, or none. No claim moves."""
    layout, digest = await _read_layout(context)
    fabric = await context.ledger.change_and_read(
        lambda fleet: import_layout(fleet, layout, digest), lambda fleet: Fabric(fleet.hosts.levels)
    )
    return Reply(200, fabric)


async def _read_layout(context: NativeContext) -> tuple[Layout, str | None]:
    """Return the layout of the body's file, and the digest that its diff must have."""
    file = await context.parse(await context.read_body(limits.IMPORT_BYTES), read_fabric_file)
    return await context.ledger.run_in_worker(lambda: read_layout(file)), file.digest


_PATH = "/v1/fabric"
_IMPORT_STATUSES = {200: "The fabric.", 409: "`refused`: it names none of the hosts.", 412: "`changed`"}

ROUTES = (
    NativeRoute("GET", _PATH, get_fabric, {200: "The fabric."}, None, Fabric, roles=VIEWERS),
    NativeRoute("PUT", _PATH, put_fabric, {200: "The fabric."}, Fabric, Fabric),
    NativeRoute(
        "POST", f"{_PATH}/diff", diff_fabric, {200: "The diff."}, FabricFile, FabricDiff, is_read_only=True
    ),
    NativeRoute("POST", f"{_PATH}/import", import_fabric, _IMPORT_STATUSES, FabricFile, Fabric),
)
