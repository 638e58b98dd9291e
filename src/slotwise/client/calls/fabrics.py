"""The methods of `Client` about the network between hosts."""

from collections.abc import Iterable

from slotwise.client.calls.base import BaseClient, as_list
from slotwise.model.fabrics import Fabric


class FabricCalls(BaseClient):
    def fabric(self) -> Fabric:
        return self._transport.call(Fabric, "GET", "/v1/fabric")

    def set_levels(self, levels: Iterable[str]) -> Fabric:
        """Set the fleet's levels: attributes of hosts, the widest first. None at all removes them."""
        return self._transport.call(Fabric, "PUT", "/v1/fabric", {"levels": as_list(levels)})
