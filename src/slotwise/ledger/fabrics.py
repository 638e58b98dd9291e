"""Sets the fleet's levels, and imports its fabric."""

from msgspec.structs import replace

from slotwise.ledger.hosts import label
from slotwise.model.errors import Changed, Refused
from slotwise.model.fabric_imports import Layout
from slotwise.model.fabrics import FLEET_FABRIC, Fabric
from slotwise.model.hosts import LabelChange
from slotwise.model.records.registry import Change
from slotwise.state.fleet import Fleet
from slotwise.views.fabric_diffs import diff_layout


def set_fabric(fleet: Fleet, fabric: Fabric) -> Change:
    """Set the fleet's levels, or remove them if there are none. No claim moves."""
    if fabric.levels == fleet.hosts.levels:
        return Change()
    return Change(fabrics={FLEET_FABRIC: fabric if fabric.levels else None})


def import_layout(fleet: Fleet, layout: Layout, digest: str | None = None) -> Change:
    """Make the changes of a layout's diff. If a `digest` is given, that diff must have it."""
    diff = diff_layout(fleet.hosts, layout)
    if digest not in (None, diff.digest):
        raise Changed("The file or the fleet has changed since that diff was made. Look at a new diff.")
    if not diff.matched_hosts:
        raise Refused("The file names none of the fleet's hosts. Compare its names with `slotwise hosts`.")
    providers = {
        uuid: provider
        for change in diff.changes
        for uuid, provider in label(fleet, change.host, LabelChange(change.labels)).providers.items()
    }
    return replace(set_fabric(fleet, Fabric(diff.levels)), providers=providers)
