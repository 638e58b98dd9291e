"""Sets the fleet's fabric."""

from slotwise.model.fabrics import FLEET_FABRIC, Fabric
from slotwise.model.records.registry import Change
from slotwise.state.fleet import Fleet


def set_fabric(fleet: Fleet, fabric: Fabric) -> Change:
    """Set the fleet's levels, or remove them if there are none. No claim moves."""
    if fabric.levels == fleet.hosts.levels:
        return Change()
    return Change(fabrics={FLEET_FABRIC: fabric if fabric.levels else None})
